// Streams, events and graphs. Work runs as it is queued, unless it is captured.
#include <algorithm>
#include <chrono>
#include <deque>
#include <memory>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "emulator.h"

using namespace emulator;
using Nodes = std::vector<cudaGraphNode_t>;

struct CUgraphNode_st {
  size_t number;
  std::vector<size_t> dependencies;
  Work work;
};

struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};

struct CUgraphExec_st : CUgraph_st {
  unsigned launches = 0;
};

struct Capture {
  cudaGraph_t graph;  // Null once the capture has ended.
  cudaStream_t origin;
  bool is_invalid = false;
};

// Where a stream or an event is in a capture: what follows it depends on `last`.
struct Position {
  std::shared_ptr<Capture> capture;
  Nodes last;

  bool is_captured() const { return capture && capture->graph; }
  void follow(const Nodes& nodes) {
    for (cudaGraphNode_t node : nodes)
      if (!std::count(last.begin(), last.end(), node)) last.push_back(node);
  }
};

struct CUstream_st : Position {};

struct CUevent_st : Position {
  bool is_timed, is_recorded = false;
  std::chrono::steady_clock::time_point time = {};
};

namespace {

CUstream_st& resolved(cudaStream_t stream) {
  static CUstream_st default_stream;
  return uintptr_t(stream) <= uintptr_t(cudaStreamPerThread) ? default_stream : *stream;
}

cudaError_t wait_on_host(const Position& position) {
  const Lock lock;
  if (!position.is_captured()) return cudaSuccess;
  position.capture->is_invalid = true;
  return refuse(cudaErrorStreamCaptureUnsupported,
                "operation not permitted when stream is capturing");
}

// Appends a node to `order`, after what it depends on and nothing else.
void visit(const CUgraph_st& graph, size_t number, std::vector<bool>& seen,
           std::vector<size_t>& order) {
  if (seen[number]) return;
  seen[number] = true;
  for (size_t dependency : graph.nodes[number].dependencies) visit(graph, dependency, seen, order);
  order.push_back(number);
}

// An order that exposes missing dependencies: late nodes as early as can be, then random ones.
std::vector<size_t> hostile_order(const CUgraphExec_st& graph) {
  std::vector<size_t> wanted(graph.nodes.size()), order;
  std::iota(wanted.rbegin(), wanted.rend(), 0);
  if (graph.launches) std::shuffle(wanted.begin(), wanted.end(), std::mt19937(graph.launches));
  std::vector<bool> seen(wanted.size());
  for (size_t number : wanted) visit(graph, number, seen, order);
  return order;
}

}  // namespace

cudaError_t emulator::enqueue(cudaStream_t given, Work work) {
  const Lock lock;
  CUstream_st& stream = resolved(given);
  if (!stream.is_captured()) return work();
  auto& nodes = stream.capture->graph->nodes;
  std::set<size_t> before;
  for (cudaGraphNode_t node : stream.last) before.insert(node->number);
  nodes.push_back({nodes.size(), {before.rbegin(), before.rend()}, std::move(work)});
  stream.last = {&nodes.back()};
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return *stream = new CUstream_st, cudaSuccess;
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return cudaStreamCreate(stream);
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return cudaStreamCreate(stream);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return wait_on_host(resolved(stream)); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return wait_on_host(resolved(stream)); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return *event = new CUevent_st{{}, !(flags & cudaEventDisableTiming)}, cudaSuccess;
}
cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return wait_on_host(*event); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return wait_on_host(*event); }

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  const Lock lock;
  if (resolved(stream).is_captured() && flags != cudaEventRecordExternal) {
    event->capture = stream->capture, event->last = stream->last, event->is_recorded = false;
    return cudaSuccess;
  }
  return enqueue(stream, [=] {
    event->capture = nullptr, event->is_recorded = true;
    return event->time = std::chrono::steady_clock::now(), cudaSuccess;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, 0);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->is_timed || !end->is_timed || !start->is_recorded || !end->is_recorded)
    return refuse(cudaErrorInvalidResourceHandle, "an event has no time");
  *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t given, cudaEvent_t event, unsigned) {
  const Lock lock;
  CUstream_st& stream = resolved(given);
  if (!stream.is_captured() && event->is_captured()) stream = {{event->capture}};
  if (!stream.is_captured() || (!event->capture && !event->is_recorded)) return cudaSuccess;
  if (stream.capture == event->capture) return stream.follow(event->last), cudaSuccess;
  stream.capture->is_invalid = true;
  return refuse(cudaErrorStreamCaptureIsolation, "dependency created on uncaptured work");
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  const Lock lock;
  if (&resolved(stream) != stream || stream->is_captured())
    return refuse(cudaErrorIllegalState, "this stream cannot begin a capture");
  *stream = {{std::make_shared<Capture>(Capture{new CUgraph_st, stream})}};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* result) {
  const Lock lock;
  *result = nullptr;
  if (!resolved(stream).is_captured() || stream->capture->origin != stream)
    return refuse(cudaErrorIllegalState, "this stream began no capture");
  Capture& capture = *stream->capture;
  std::unique_ptr<CUgraph_st> graph(capture.graph);
  capture.graph = nullptr;
  if (capture.is_invalid)
    return refuse(cudaErrorStreamCaptureInvalidated,
                  "operation failed due to a previous error during capture");
  std::vector<bool> is_joined(graph->nodes.size());
  std::vector<size_t> joined;
  for (cudaGraphNode_t node : stream->last) visit(*graph, node->number, is_joined, joined);
  if (joined.size() < graph->nodes.size())
    return refuse(cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work");
  return *result = graph.release(), cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t given, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** last, const cudaGraphEdgeData** edges,
                                     size_t* count) {
  const Lock lock;
  const CUstream_st& stream = resolved(given);
  if (!stream.is_captured()) return *status = cudaStreamCaptureStatusNone, cudaSuccess;
  *status = stream.capture->is_invalid ? cudaStreamCaptureStatusInvalidated
                                       : cudaStreamCaptureStatusActive;
  if (id) *id = uintptr_t(stream.capture.get());
  if (graph) *graph = stream.capture->graph;
  if (last) *last = stream.last.data();
  if (edges) *edges = nullptr;
  if (count) *count = stream.last.size();
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t* nodes,
                                                const cudaGraphEdgeData*, size_t count,
                                                unsigned flags) {
  const Lock lock;
  if (!resolved(stream).is_captured()) return refuse(cudaErrorIllegalState, "not capturing");
  const Nodes given(nodes, nodes + count);
  if (flags == cudaStreamSetCaptureDependencies) stream->last.clear();
  return stream->follow(given), cudaSuccess;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  *count = nodes ? std::min(*count, graph->nodes.size()) : graph->nodes.size();
  for (size_t number = 0; nodes && number < *count; number++) nodes[number] = &graph->nodes[number];
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* result, cudaGraph_t graph, unsigned long long) {
  return *result = new CUgraphExec_st{*graph}, cudaSuccess;
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return delete graph, cudaSuccess; }
cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }

cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t graph, cudaGraphNode_t node,
                                             const cudaKernelNodeParams* launch) {
  return prepare_launch(*launch, graph->nodes.at(node->number).work);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  const Lock lock;
  if (const auto status = wait_on_host(resolved(stream))) return status;
  const std::vector<size_t> order = hostile_order(*graph);
  graph->launches++;
  for (size_t number : order)
    if (const auto status = graph->nodes[number].work()) return status;
  return cudaSuccess;
}

// A CUDA graph with branches, captured from one stream.
#pragma once

#include "cuda_launches.h"

namespace sg {

class Graph {
 public:
  // Calls `queue(i)` for each part i, whose work on `stream` then waits only for the earlier parts
  // `after[i]`.
  template <class Queue>
  Graph(cudaStream_t stream, const std::vector<std::vector<int>>& after, Queue queue) {
    // Relaxed, because libraries load their kernels on first use.
    SG_REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    cudaGraph_t graph = nullptr;
    try {
      std::vector<Nodes> ends(after.size());
      for (size_t part = 0; part < after.size(); part++) {
        continue_from(stream, after[part], ends);
        queue(part);
        ends[part] = last_nodes(stream);
      }
      continue_from(stream, unawaited(after), ends);
    } catch (...) {
      if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
      cudaGetLastError();
      throw;
    }
    require(cudaStreamEndCapture(stream, &graph),
            "capturing the step (a capturable op may only queue work on sg::stream())");
    graph_.reset(graph);
    SG_REQUIRE(cudaGraphInstantiate(&executable_, graph, 0));
  }
  ~Graph() { cudaGraphExecDestroy(executable_); }

  cudaGraphExec_t executable() const { return executable_; }

 private:
  using Nodes = std::vector<cudaGraphNode_t>;

  static std::vector<int> unawaited(const std::vector<std::vector<int>>& after) {
    std::vector<int> waiting(after.size()), parts;
    for (const std::vector<int>& awaited : after)
      for (int part : awaited) waiting[part]++;
    for (size_t part = 0; part < after.size(); part++)
      if (!waiting[part]) parts.push_back(part);
    return parts;
  }

  static void continue_from(cudaStream_t stream, const std::vector<int>& parts,
                            const std::vector<Nodes>& ends) {
    Nodes nodes;  // A part that queued nothing ends where it began, so some may recur.
    for (int part : parts)
      for (cudaGraphNode_t node : ends[part])
        if (std::find(nodes.begin(), nodes.end(), node) == nodes.end()) nodes.push_back(node);
    SG_REQUIRE(cudaStreamUpdateCaptureDependencies(stream, nodes.data(), nullptr, nodes.size(),
                                                   cudaStreamSetCaptureDependencies));
  }

  // Patching names the nodes of the original.
  std::unique_ptr<CUgraph_st, cudaError_t (*)(cudaGraph_t)> graph_{nullptr, cudaGraphDestroy};
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace sg

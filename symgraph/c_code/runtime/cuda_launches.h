// A module's kernels. A launch is queued, captured, or patched into a graph that was captured.
#pragma once

#include "cuda_code.h"

namespace sg {

// The nodes that the next work on a capturing stream would wait for.
inline std::vector<cudaGraphNode_t> last_nodes(cudaStream_t stream) {
  cudaStreamCaptureStatus status;
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  SG_REQUIRE(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count));
  return {nodes, nodes + count};
}

class Launches {
 public:
  struct Node {
    cudaKernel_t kernel;
    cudaGraphNode_t node;
  };

  Launches(const std::string& folder, cudaStream_t stream) : code_(folder), mode_{stream} {}

  cudaStream_t stream() const { return mode_.stream; }

  void launch(const char* name, const Grid& grid, void** arguments) {
    const dim3 blocks(grid.blocks.x, grid.blocks.y, grid.blocks.z);
    const dim3 threads(grid.threads.x, grid.threads.y, grid.threads.z);
    if (!blocks.x || !blocks.y || !blocks.z) return;
    const cudaKernel_t kernel = code_.kernel_named(name);
    allow_shared_memory(kernel, grid.shared_bytes);
    if (mode_.patched)
      return patch({kernel, blocks, threads, unsigned(grid.shared_bytes), arguments, nullptr});
    require(cudaLaunchKernel(kernel, blocks, threads, arguments, grid.shared_bytes, mode_.stream),
            name);
    if (!mode_.nodes) return;
    const std::vector<cudaGraphNode_t> last = last_nodes(mode_.stream);
    if (last.size() != 1) throw Error{RuntimeError, "a captured kernel did not become one node"};
    mode_.nodes->push_back({kernel, last[0]});
  }

  // How many blocks of a kernel the GPU runs at a time. Its blocks must always have one size.
  int resident_blocks(const char* name, int threads) {
    int& blocks = resident_blocks_[name];
    if (blocks) return blocks;
    int device, processors, each;
    SG_REQUIRE(cudaGetDevice(&device));
    SG_REQUIRE(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
    SG_REQUIRE(
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, code_.kernel_named(name), threads, 0));
    return blocks = processors * std::max(each, 1);
  }

  // Does `work` on a capturing stream, and returns the nodes that its launches became.
  template <class Work> std::vector<Node> capturing(cudaStream_t stream, Work work) {
    std::vector<Node> nodes;
    const Scope scope(mode_, {stream, &nodes});
    work();
    return nodes;
  }

  // Does `work` again, and gives `nodes` the new arguments of its launches. Returns false if it
  // launches other kernels than before.
  template <class Work> bool patching(cudaGraphExec_t graph, std::vector<Node>& nodes, Work work) {
    const Scope scope(mode_, {mode_.stream, &nodes, graph});
    work();
    return mode_.launches == nodes.size() && !mode_.differs;
  }

 private:
  struct Mode {
    cudaStream_t stream;
    std::vector<Node>* nodes = nullptr;
    cudaGraphExec_t patched = nullptr;
    size_t launches = 0;
    bool differs = false;
  };
  struct Scope {
    Scope(Mode& mode, const Mode& inner) : mode(mode), outer(mode) { mode = inner; }
    ~Scope() { mode = outer; }
    Mode &mode, outer;
  };

  // A kernel must ask for more than 48 KiB. The allowance never shrinks, as graphs rely on it.
  void allow_shared_memory(cudaKernel_t kernel, size_t bytes) {
    if (bytes <= 48 << 10 || bytes <= allowances_[kernel]) return;
    SG_REQUIRE(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
    allowances_[kernel] = bytes;
  }

  void patch(const cudaKernelNodeParams& parameters) {
    const size_t position = mode_.launches++;
    const std::vector<Node>& nodes = *mode_.nodes;
    mode_.differs |= position >= nodes.size() || nodes[position].kernel != parameters.func;
    if (!mode_.differs)
      SG_REQUIRE(
          cudaGraphExecKernelNodeSetParams(mode_.patched, nodes[position].node, &parameters));
  }

  DeviceCode code_;
  std::unordered_map<cudaKernel_t, size_t> allowances_;  // Of shared memory.
  Mode mode_;
  std::unordered_map<const char*, int> resident_blocks_;  // By the address of the name.
};

}  // namespace sg

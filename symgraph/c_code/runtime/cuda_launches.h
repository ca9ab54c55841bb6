// A module's kernels. A launch is queued, captured, or patched into a graph that was captured.
#pragma once

#include "cuda_memory.h"
#include "instance.h"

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

  Launches(const std::string& file, cudaStream_t stream) : code_(read_file(file)), mode_{stream} {
    SG_REQUIRE(
        cudaLibraryLoadData(&library_, code_.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  }
  ~Launches() { cudaLibraryUnload(library_); }

  cudaStream_t stream() const { return mode_.stream; }

  void launch(const char* name, const Grid& grid, void** arguments) {
    const dim3 blocks(grid.blocks.x, grid.blocks.y, grid.blocks.z);
    const dim3 threads(grid.threads.x, grid.threads.y, grid.threads.z);
    if (!blocks.x || !blocks.y || !blocks.z) return;
    const cudaKernel_t kernel = kernel_named(name);
    if (mode_.patched)
      return patch({kernel, blocks, threads, unsigned(grid.shared_bytes), arguments, nullptr});
    require(cudaLaunchKernel(kernel, blocks, threads, arguments, grid.shared_bytes, mode_.stream),
            name);
    if (!mode_.nodes) return;
    const std::vector<cudaGraphNode_t> last = last_nodes(mode_.stream);
    if (last.size() != 1) throw Error{RuntimeError, "a captured kernel did not become one node"};
    mode_.nodes->push_back({kernel, last[0]});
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

  cudaKernel_t kernel_named(const char* name) {
    cudaKernel_t& kernel = kernels_[name];
    if (!kernel) require(cudaLibraryGetKernel(&kernel, library_, name), name);
    return kernel;
  }

  void patch(const cudaKernelNodeParams& parameters) {
    const size_t position = mode_.launches++;
    const std::vector<Node>& nodes = *mode_.nodes;
    mode_.differs |= position >= nodes.size() || nodes[position].kernel != parameters.func;
    if (!mode_.differs)
      SG_REQUIRE(
          cudaGraphExecKernelNodeSetParams(mode_.patched, nodes[position].node, &parameters));
  }

  const std::string code_;  // The driver may load it lazily.
  cudaLibrary_t library_ = nullptr;
  std::unordered_map<const char*, cudaKernel_t> kernels_;  // By the address of the name.
  Mode mode_;
};

}  // namespace sg

// A module's device code. It is compiled in parts: kernels0.cubin, kernels1.cubin, and so on.
#pragma once

#include <unistd.h>

#include <cstring>

#include "cuda_memory.h"
#include "instance.h"

namespace sg {

class DeviceCode {
 public:
  explicit DeviceCode(const std::string& folder) {
    const auto next = [&] {
      return folder + "/kernels" + std::to_string(parts_.size()) + ".cubin";
    };
    do parts_.push_back({read_file(next())});
    while (access(next().c_str(), F_OK) == 0);
  }
  DeviceCode(const DeviceCode&) = delete;
  ~DeviceCode() {
    for (Part& part : parts_)
      if (part.library) cudaLibraryUnload(part.library);
  }

  cudaKernel_t kernel_named(const char* name) {
    cudaKernel_t& kernel = kernels_[name];
    return kernel ? kernel : kernel = find(name);
  }

 private:
  struct Part {
    std::string code;  // The driver may read it long after loading.
    cudaLibrary_t library = nullptr;
  };

  cudaKernel_t find(const char* name) {
    for (Part& part : parts_) {
      // Asking the wrong part would work too, but compute-sanitizer reports each failed call.
      if (!memmem(part.code.data(), part.code.size(), name, strlen(name) + 1)) continue;
      if (!part.library)
        SG_REQUIRE(cudaLibraryLoadData(&part.library, part.code.data(), nullptr, nullptr, 0,
                                       nullptr, nullptr, 0));
      cudaKernel_t kernel;
      const cudaError_t status = cudaLibraryGetKernel(&kernel, part.library, name);
      if (status != cudaErrorSymbolNotFound) return require(status, name), kernel;
      cudaGetLastError();
    }
    throw Error{RuntimeError, std::string("the module has no kernel ") + name};
  }

  std::vector<Part> parts_;
  std::unordered_map<const char*, cudaKernel_t> kernels_;  // By the address of the name.
};

}  // namespace sg

// The CUDA runtime's device, errors, memory and kernels. streams.cpp has the rest.
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "emulator.h"

using namespace emulator;

struct CUkern_st {
  std::string name;
  const Entry* entry;
  size_t most_dynamic_bytes = 0;  // 0 until it is set.
};

struct CUlib_st {
  void* handle;
  std::map<std::string, CUkern_st> kernels;
};

namespace {

constexpr size_t capacity = size_t(4) << 30, alignment = 256, guard_bytes = 1 << 16;
constexpr int multiprocessors = 132;

thread_local cudaError_t last_error;
thread_local char last_message[1024];
auto& allocations = *new std::map<char*, size_t>;  // Outlives all who free memory at exit.
size_t allocated_bytes;

size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

bool is_on_device(const void* data, size_t bytes) {
  if (is_mapped(data, bytes)) return true;
  auto found = allocations.upper_bound((char*)data);
  return found != allocations.begin() &&
         (--found, (char*)data + bytes <= found->first + found->second);
}

}  // namespace

cudaError_t emulator::refuse(cudaError_t status, const std::string& message) {
  snprintf(last_message, sizeof last_message, "%s", message.c_str());
  return last_error = status;
}

bool emulator::find_overrun() {
  for (const auto [data, bytes] : allocations) {
    char *begin = data + bytes, *end = data + round_up(bytes, alignment);
    if (std::count(begin, end, char(poison)) < end - begin)
      return std::fill(begin, end, poison), true;
  }
  return false;
}

cudaError_t emulator::prepare_launch(const cudaKernelNodeParams& given, Work& work) {
  const CUkern_st& kernel = *static_cast<cudaKernel_t>(given.func);
  const dim3 blocks = given.gridDim, threads = given.blockDim;
  const size_t size = size_t(threads.x) * threads.y * threads.z, opted = kernel.most_dynamic_bytes;
  if (size == 0 || size > std::min(1024u, kernel.entry->most_threads) || threads.z > 64)
    return refuse(cudaErrorInvalidValue, kernel.name + ": too many or no threads in a block");
  if (blocks.x - 1 >= INT32_MAX || blocks.y - 1 >= 65535 || blocks.z - 1 >= 65535)
    return refuse(cudaErrorInvalidValue, kernel.name + ": too many or no blocks");
  if (given.sharedMemBytes > (opted ? opted : default_shared_bytes))
    return refuse(cudaErrorInvalidValue, kernel.name + ": too much dynamic shared memory");

  const Launch launch = {kernel.entry, blocks, threads, given.sharedMemBytes,
                         opted ? most_shared_bytes : default_shared_bytes};
  std::vector<std::vector<char>> values;
  for (int i = 0; const unsigned bytes = kernel.entry->parameter_bytes[i]; i++)
    values.emplace_back((char*)given.kernelParams[i], (char*)given.kernelParams[i] + bytes);
  work = [launch, values, name = kernel.name]() mutable {
    std::vector<void*> arguments;
    for (auto& value : values) arguments.push_back(value.data());
    const std::string failure = run_blocks(launch, arguments.data());
    return failure.empty() ? cudaSuccess : refuse(cudaErrorLaunchFailure, name + ": " + failure);
  };
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorString(cudaError_t) { return last_message; }

cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }

// The least, so that small arrays have more blocks than run at a time.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  return *blocks = 1, cudaSuccess;
}

// An H100's.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  static const std::map<cudaDeviceAttr, int> known = {
      {cudaDevAttrComputeCapabilityMajor, 9},
      {cudaDevAttrComputeCapabilityMinor, 0},
      {cudaDevAttrMultiProcessorCount, multiprocessors},
      {cudaDevAttrWarpSize, 32},
      {cudaDevAttrMaxThreadsPerBlock, 1024},
      {cudaDevAttrMaxThreadsPerMultiProcessor, 2048},
      {cudaDevAttrMaxSharedMemoryPerBlock, default_shared_bytes},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, most_shared_bytes},
      {cudaDevAttrL2CacheSize, 50 << 20}};
  if (!known.count(attribute)) return refuse(cudaErrorInvalidValue, "not an emulated attribute");
  return *value = known.at(attribute), cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {"Emulator"};
  properties->major = 9, properties->multiProcessorCount = multiprocessors;
  return cudaSuccess;
}

// An allocation ends at a guard page, as nearly as its alignment allows.
cudaError_t cudaMalloc(void** data, size_t bytes) {
  const Lock lock;
  if (bytes > capacity - allocated_bytes) return refuse(cudaErrorMemoryAllocation, "out of memory");
  const size_t usable = round_up(bytes, getpagesize());
  void* pages = mmap(nullptr, usable + guard_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED || mprotect(pages, usable, PROT_READ | PROT_WRITE))
    return refuse(cudaErrorMemoryAllocation, "out of memory");
  *data = (char*)memset(pages, poison, usable) + usable - round_up(bytes, alignment);
  allocated_bytes += allocations[(char*)*data] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFree(void* data) {
  const Lock lock;
  const auto freed = allocations.extract((char*)data);
  if (!freed) return data ? refuse(cudaErrorInvalidValue, "not an allocation") : cudaSuccess;
  allocated_bytes -= freed.mapped();
  munmap((char*)data - uintptr_t(data) % getpagesize(),
         round_up(freed.mapped(), getpagesize()) + guard_bytes);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  return *available = capacity - allocated_bytes, *total = capacity, cudaSuccess;
}

cudaError_t cudaMallocHost(void** data, size_t bytes) {
  return posix_memalign(data, alignment, bytes) ? refuse(cudaErrorMemoryAllocation, "out of memory")
                                                : cudaSuccess;
}
cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned) {
  return cudaMallocHost(data, bytes);
}
cudaError_t cudaFreeHost(void* data) { return free(data), cudaSuccess; }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  return enqueue(stream, [=] {
    const bool is_within = kind == cudaMemcpyDeviceToDevice;
    if (((is_within || kind == cudaMemcpyHostToDevice) && !is_on_device(to, bytes)) ||
        ((is_within || kind == cudaMemcpyDeviceToHost) && !is_on_device(from, bytes)))
      return refuse(cudaErrorInvalidValue, "a copy goes beyond an allocation");
    return memmove(to, from, bytes), cudaSuccess;
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, bytes, kind, nullptr);
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  return enqueue(stream, [=] {
    if (is_on_device(data, bytes)) return memset(data, value, bytes), cudaSuccess;
    return refuse(cudaErrorInvalidValue, "a memset goes beyond an allocation");
  });
}

// `code` is a shared library, whose section table comes last.
cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption*, void**,
                                unsigned, cudaLibraryOption*, void**, unsigned) {
  const Lock lock;
  const auto& header = *static_cast<const Elf64_Ehdr*>(code);
  const ssize_t bytes = header.e_shoff + header.e_shnum * header.e_shentsize;
  char path[] = P_tmpdir "/emulated-kernels-XXXXXX";
  const int file = mkstemp(path);
  void* handle = write(file, code, bytes) == bytes ? dlopen(path, RTLD_NOW) : nullptr;
  close(file), unlink(path);
  if (handle) return *library = new CUlib_st{handle}, cudaSuccess;
  const char* reason = dlerror();
  return refuse(cudaErrorInvalidKernelImage, reason ? reason : "cannot write a temporary file");
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  if (library) dlclose(library->handle), delete library;
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  const Lock lock;
  const auto entry = (const Entry*)dlsym(library->handle, ("entry_" + std::string(name)).c_str());
  if (!entry) return refuse(cudaErrorSymbolNotFound, "named symbol not found");
  *kernel = &library->kernels.try_emplace(name, CUkern_st{name, entry}).first->second;
  return cudaSuccess;
}

cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t kernel, cudaFuncAttribute attribute,
                                            int value, int) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (size_t(value) > most_shared_bytes)
    return refuse(cudaErrorInvalidValue, "too much dynamic shared memory");
  return kernel->most_dynamic_bytes = value, cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  return cudaKernelSetAttributeForDevice(cudaKernel_t(kernel), attribute, value, 0);
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  Work work;
  const auto status =
      prepare_launch({(void*)kernel, blocks, threads, unsigned(shared_bytes), arguments}, work);
  return status ? status : enqueue(stream, work);
}

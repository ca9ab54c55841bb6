// The driver's calls that reserve addresses and map memory to them.
#include <cuda.h>
#include <sys/mman.h>

#include <cstring>
#include <map>

#include "emulator.h"

using namespace emulator;

namespace {

constexpr size_t granule = 2 << 20;
auto& pieces = *new std::map<CUdeviceptr, size_t>;

CUresult valid_if(bool is_valid) { return is_valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }

void* without_access(CUdeviceptr address, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
  return mmap((void*)address, bytes, PROT_NONE, flags, -1, 0);
}

CUresult get_granule(size_t* bytes, const CUmemAllocationProp*, int) {
  return *bytes = granule, CUDA_SUCCESS;
}

CUresult reserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
  *address = CUdeviceptr(without_access(0, bytes));
  return valid_if((void*)*address != MAP_FAILED && bytes % granule == 0);
}
CUresult free_addresses(CUdeviceptr address, size_t bytes) {
  return valid_if(!munmap((void*)address, bytes));
}

// A handle is just its size.
CUresult create(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp*,
                unsigned long long) {
  size_t available, total;
  cudaMemGetInfo(&available, &total);
  return (*handle = bytes) > available ? CUDA_ERROR_OUT_OF_MEMORY : valid_if(bytes % granule == 0);
}
CUresult release(CUmemGenericAllocationHandle) { return CUDA_SUCCESS; }

CUresult map(CUdeviceptr address, size_t bytes, size_t, CUmemGenericAllocationHandle handle,
             unsigned long long) {
  const Lock lock;
  return valid_if(bytes == handle && pieces.emplace(address, bytes).second);
}

CUresult set_access(CUdeviceptr address, size_t bytes, const CUmemAccessDesc*, size_t) {
  return valid_if(is_mapped((void*)address, bytes) &&
                  !mprotect((void*)address, bytes, PROT_READ | PROT_WRITE) &&
                  memset((void*)address, poison, bytes));
}

CUresult unmap(CUdeviceptr address, size_t bytes) {
  const Lock lock;
  const auto piece = pieces.extract(address);
  return valid_if(piece && piece.mapped() == bytes && without_access(address, bytes) != MAP_FAILED);
}

}  // namespace

bool emulator::is_mapped(const void* data, size_t bytes) {
  const Lock lock;
  CUdeviceptr reached = CUdeviceptr(data);
  for (const auto [address, size] : pieces)
    if (address <= reached && reached < address + size) reached = address + size;
  return reached >= CUdeviceptr(data) + bytes;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult*) {
  static const std::map<std::string, void*> known = {
      {"cuMemGetAllocationGranularity", (void*)get_granule},
      {"cuMemAddressReserve", (void*)reserve},
      {"cuMemAddressFree", (void*)free_addresses},
      {"cuMemCreate", (void*)create},
      {"cuMemRelease", (void*)release},
      {"cuMemMap", (void*)map},
      {"cuMemSetAccess", (void*)set_access},
      {"cuMemUnmap", (void*)unmap}};
  return *function = known.count(name) ? known.at(name) : nullptr, cudaSuccess;
}

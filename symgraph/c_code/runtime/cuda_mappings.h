// GPU memory that grows in place: a wide range of addresses, backed as far as it is needed.
#pragma once

#include <cuda.h>

#include "cuda_memory.h"

namespace sg {

class Mappings {
 public:
  Mappings(int ordinal, MemoryPool& pool) : pool_(pool) {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  }

  // Returns null if there is no room, or the driver cannot map memory.
  void* allocate(size_t bytes) {
    if (!granule_ && !load_driver()) return nullptr;
    const size_t reach = rounded(bytes) * most_growth;
    CUdeviceptr base;
    if (reserve_(&base, reach, 0, 0, 0)) return nullptr;
    void* data = reinterpret_cast<void*>(base);
    ranges_[data] = {reach, 0, {}};
    if (extend(data, bytes)) return data;
    release(data);
    return nullptr;
  }

  // These two return false for memory from elsewhere.
  bool extend(void* data, size_t bytes) {
    const auto found = ranges_.find(data);
    if (found == ranges_.end() || bytes > found->second.reach) return false;
    Range& range = found->second;
    if (bytes <= range.mapped) return true;
    const size_t piece = rounded(bytes) - range.mapped;
    if (!back(CUdeviceptr(data) + range.mapped, piece)) return false;
    range.mapped += piece, range.pieces.push_back(piece);
    pool_.count(piece);
    return true;
  }

  bool release(void* data) {
    const auto found = ranges_.find(data);
    if (found == ranges_.end()) return false;
    CUdeviceptr address = CUdeviceptr(data);
    for (size_t piece : found->second.pieces) unmap_(address, piece), address += piece;
    free_(CUdeviceptr(data), found->second.reach);
    pool_.count(-int64_t(found->second.mapped));
    ranges_.erase(found);
    return true;
  }

 private:
  static constexpr size_t most_growth = 64;

  struct Range {
    size_t reach, mapped;
    std::vector<size_t> pieces;
  };

  // We do not link against the driver, which a machine that only builds does not have.
  template <class Function> static bool load(Function& function, const char* name) {
    void* found = nullptr;
    if (cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault))
      cudaGetLastError();
    return (function = reinterpret_cast<Function>(found));
  }

  bool load_driver() {
    decltype(&cuMemGetAllocationGranularity) get_granule;
    return load(reserve_, "cuMemAddressReserve") && load(free_, "cuMemAddressFree") &&
           load(create_, "cuMemCreate") && load(drop_, "cuMemRelease") && load(map_, "cuMemMap") &&
           load(unmap_, "cuMemUnmap") && load(allow_, "cuMemSetAccess") &&
           load(get_granule, "cuMemGetAllocationGranularity") &&
           !get_granule(&granule_, &properties_, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
  }

  size_t rounded(size_t bytes) const { return (bytes + granule_ - 1) / granule_ * granule_; }

  bool back(CUdeviceptr address, size_t bytes) {
    CUmemGenericAllocationHandle memory;
    if (create_(&memory, bytes, &properties_, 0)) return false;
    const bool is_mapped = !map_(address, bytes, 0, memory, 0);
    drop_(memory);  // It lives until it is unmapped.
    const CUmemAccessDesc access = {properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (is_mapped && !allow_(address, bytes, &access, 1)) return true;
    if (is_mapped) unmap_(address, bytes);
    return false;
  }

  MemoryPool& pool_;
  CUmemAllocationProp properties_ = {};
  size_t granule_ = 0;
  std::unordered_map<void*, Range> ranges_;
  decltype(&cuMemAddressReserve) reserve_;
  decltype(&cuMemAddressFree) free_;
  decltype(&cuMemCreate) create_;
  decltype(&cuMemRelease) drop_;
  decltype(&cuMemMap) map_;
  decltype(&cuMemUnmap) unmap_;
  decltype(&cuMemSetAccess) allow_;
};

}  // namespace sg

// cuDNN's graph API: descriptors that free themselves, graphs of operations, the engines that can
// run one, and plans that equal nodes share.
//
// Nothing sets an error until a plan runs. A descriptor that cuDNN refuses is false, and so is all
// that is built on it, which ends in no engine or no plan. CUDNN_LOGLEVEL_DBG=2 shows the reason.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "symgraph_cudnn.h"

namespace sg::dnn {

using Sizes = std::vector<int64_t>;

// Copies refer to the same descriptor. It keeps alive those that were set as its attributes.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  Descriptor() = default;
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    if (cudnnBackendCreateDescriptor(type, &made) == CUDNN_STATUS_SUCCESS)
      owner_.reset(new Owner{made, {}});
  }

  explicit operator bool() const { return bool(owner_); }
  cudnnBackendDescriptor_t raw() const { return owner_ ? owner_->raw : nullptr; }

  Descriptor& set(Name name, Type type, int64_t count, const void* values) {
    return owner_ ? unless_refused(cudnnBackendSetAttribute(raw(), name, type, count, values))
                  : *this;
  }
  template <class T> Descriptor& set(Name name, Type type, const T& value) {
    return set(name, type, 1, &value);
  }
  Descriptor& set(Name name, int64_t value) { return set(name, CUDNN_TYPE_INT64, value); }
  Descriptor& set(Name name, cudnnDataType_t type) { return set(name, CUDNN_TYPE_DATA_TYPE, type); }
  Descriptor& set(Name name, const Sizes& sizes) {
    return set(name, CUDNN_TYPE_INT64, sizes.size(), sizes.data());
  }
  Descriptor& set(Name name, const Descriptor& part) { return set_all(name, {part}); }
  Descriptor& set_all(Name name, const std::vector<Descriptor>& parts) {
    std::vector<cudnnBackendDescriptor_t> raws;
    for (const Descriptor& part : parts) {
      if (!part || !owner_) return *this = {};
      owner_->parts.push_back(part);
      raws.push_back(part.raw());
    }
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws.size(), raws.data());
  }
  Descriptor& finalize() { return owner_ ? unless_refused(cudnnBackendFinalize(raw())) : *this; }

  // Reads at most `most` values, and returns how many there are.
  int64_t get(Name name, Type type, int64_t most, void* values) const {
    int64_t count = 0;
    const bool is_read = owner_ && cudnnBackendGetAttribute(raw(), name, type, most, &count,
                                                            values) == CUDNN_STATUS_SUCCESS;
    return is_read ? count : 0;
  }
  int64_t integer(Name name) const {
    int64_t value = 0;
    get(name, CUDNN_TYPE_INT64, 1, &value);
    return value;
  }
  // Reads at most `most` descriptors. They keep this one alive.
  std::vector<Descriptor> parts(Name name, cudnnBackendDescriptorType_t type, int64_t most) const {
    std::vector<Descriptor> found;
    std::vector<cudnnBackendDescriptor_t> raws;
    for (int64_t i = 0; i < most; i++) {
      if (!found.emplace_back(type)) return {};
      found.back().owner_->parts.push_back(*this);
      raws.push_back(found.back().raw());
    }
    const int64_t count = most ? get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, raws.data()) : 0;
    found.resize(count < most ? count : most);
    return found;
  }

 private:
  struct Owner {
    cudnnBackendDescriptor_t raw;
    std::vector<Descriptor> parts;
    ~Owner() { cudnnBackendDestroyDescriptor(raw); }
  };
  std::shared_ptr<Owner> owner_;

  Descriptor& unless_refused(cudnnStatus_t status) {
    if (status != CUDNN_STATUS_SUCCESS) owner_.reset();
    return *this;
  }
};

struct Tensor : Descriptor {
  Sizes sizes, strides;
};

inline Sizes dense_strides(const Sizes& sizes) {
  Sizes strides(sizes.size(), 1);
  for (size_t axis = sizes.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * sizes[axis];
  return strides;
}

// An engine with its settings, as the heuristics propose it.
class Engine {
 public:
  explicit Engine(const Descriptor& configuration) : configuration_(configuration) {
    for (const Descriptor& engine :
         configuration.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)) {
      number_ = engine.integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
      numerical_notes_ = notes(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                               CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
      behavior_notes_ = notes(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                              CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
    }
  }

  const Descriptor& configuration() const { return configuration_; }
  int64_t number() const { return number_; }
  bool has(cudnnBackendNumericalNote_t note) const { return numerical_notes_ >> note & 1; }
  bool has(cudnnBackendBehaviorNote_t note) const { return behavior_notes_ >> note & 1; }

 private:
  Descriptor configuration_;
  int64_t number_ = -1;
  uint64_t numerical_notes_ = 0, behavior_notes_ = 0;

  static uint64_t notes(const Descriptor& engine, Descriptor::Name name, Descriptor::Type type,
                        int most) {
    std::vector<int> values(most);
    const int64_t count = engine.get(name, type, most, values.data());
    uint64_t bits = 0;
    for (int i = 0; i < count && i < most; i++) bits |= uint64_t(1) << values[i];
    return bits;
  }
};

// A graph while it is built.
class Graph {
 public:
  // In the device's memory. `Plan::run` takes its address under `id`, which must be below 1000.
  Tensor array(int64_t id, cudnnDataType_t type, const Sizes& sizes, const Sizes& strides,
               int64_t alignment = 16) const {
    return {tensor(id, type, sizes, strides, alignment).finalize(), sizes, strides};
  }
  // One number, whose address is in the host's memory.
  Tensor scalar(int64_t id, cudnnDataType_t type, int rank) const {
    const Sizes ones(rank, 1);
    Descriptor made = tensor(id, type, ones, ones, 16);
    made.set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true);
    return {made.finalize(), ones, ones};
  }
  // A value between two operations, which never reaches memory.
  Tensor intermediate(cudnnDataType_t type, const Sizes& sizes, const Sizes& strides) {
    Descriptor made = tensor(next_id_++, type, sizes, strides, 16);
    made.set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, true);
    return {made.finalize(), sizes, strides};
  }

  void add(Descriptor operation) { operations_.push_back(operation.finalize()); }

  Descriptor finished(cudnnHandle_t handle) const {
    return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        .set_all(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_)
        .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
        .finalize();
  }

 private:
  std::vector<Descriptor> operations_;
  int64_t next_id_ = 1000;

  static Descriptor tensor(int64_t id, cudnnDataType_t type, const Sizes& sizes,
                           const Sizes& strides, int64_t alignment) {
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, type)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes)
        .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment);
  }
};

// What the heuristics propose for a finished graph, the most promising first.
inline std::vector<Engine> engines(const Descriptor& graph,
                                   cudnnBackendHeurMode_t mode = CUDNN_HEUR_MODE_A) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
      .finalize();
  const auto results = CUDNN_ATTR_ENGINEHEUR_RESULTS;
  const int64_t count = heuristics.get(results, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  const auto found = heuristics.parts(results, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count);
  return std::vector<Engine>(found.begin(), found.end());
}

struct Address {
  int64_t id;
  const void* data;
};

// An engine that is ready to run. Making it may compile kernels.
class Plan {
 public:
  Plan() = default;
  Plan(cudnnHandle_t handle, const Engine& engine)
      : plan_(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    plan_.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
        .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine.configuration());
    workspace_bytes_ = plan_.finalize().integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
  }

  explicit operator bool() const { return bool(plan_); }
  size_t workspace_bytes() const { return workspace_bytes_; }

  // Queues the work on the handle's stream.
  cudnnStatus_t run(cudnnHandle_t handle, const std::vector<Address>& addresses,
                    void* scratch) const {
    Sizes ids;
    std::vector<const void*> data;
    for (const Address& address : addresses)
      ids.push_back(address.id), data.push_back(address.data);
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, data.size(), data.data())
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, scratch)
        .finalize();
    return pack ? cudnnBackendExecute(handle, plan_.raw(), pack.raw()) : CUDNN_STATUS_BAD_PARAM;
  }

 private:
  Descriptor plan_;
  size_t workspace_bytes_ = 0;
};

template <class T> struct Shelf {
  std::mutex mutex;
  std::map<std::pair<cudnnHandle_t, std::string>, std::weak_ptr<T>> values;
};
template <class T> inline Shelf<T> shelf;

// What `make()` returns, made once for all in this module who ask for a T with the same handle and
// `key`. It lives while one of them holds it.
template <class T, class Make>
std::shared_ptr<T> shared(cudnnHandle_t handle, const std::string& key, Make make) {
  const std::lock_guard<std::mutex> lock(shelf<T>.mutex);
  auto& values = shelf<T>.values;
  if (auto found = values[{handle, key}].lock()) return found;
  for (auto entry = values.begin(); entry != values.end();)
    entry = entry->second.expired() ? values.erase(entry) : std::next(entry);
  const auto made = std::make_shared<T>(make());
  values[{handle, key}] = made;
  return made;
}

}  // namespace sg::dnn

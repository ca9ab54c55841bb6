// cuDNN's graph API, for graphs of one convolution. It runs them through the legacy calls.
#include <cudnn.h>

#include <cstring>
#include <map>
#include <memory>
#include <vector>

namespace {

using Name = cudnnBackendAttributeName_t;
using Numbers = std::vector<int64_t>;
constexpr auto success = CUDNN_STATUS_SUCCESS;

struct Descriptor {
  cudnnBackendDescriptorType_t type;
  std::map<Name, Numbers> numbers = {};  // Each value, whatever its type, is padded to 64 bits.
  std::map<Name, std::vector<Descriptor>> parts = {};

  int64_t number(Name name) const { return numbers.at(name).at(0); }
  const Descriptor& part(Name name) const { return parts.at(name).at(0); }
  std::vector<int> ints(Name name) const {
    return {numbers.at(name).begin(), numbers.at(name).end()};
  }
};

size_t size_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return 1;
  const bool is_pointer = type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR;
  return is_pointer || type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE ? 8 : 4;
}

struct Pass {
  Name image, filter, output, windows;
};
#define PASS(OPERATION, PREFIX, IMAGE, FILTER, OUTPUT)              \
  {                                                                 \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##OPERATION##_DESCRIPTOR, { \
      CUDNN_ATTR_OPERATION_CONVOLUTION_##PREFIX##_##IMAGE,          \
          CUDNN_ATTR_OPERATION_CONVOLUTION_##PREFIX##_##FILTER,     \
          CUDNN_ATTR_OPERATION_CONVOLUTION_##PREFIX##_##OUTPUT,     \
          CUDNN_ATTR_OPERATION_CONVOLUTION_##PREFIX##_CONV_DESC     \
    }                                                               \
  }
const std::map<cudnnBackendDescriptorType_t, Pass> passes = {
    PASS(FORWARD, FORWARD, X, W, Y), PASS(BACKWARD_DATA, BWD_DATA, DX, W, DY),
    PASS(BACKWARD_FILTER, BWD_FILTER, X, DW, DY)};

// Engines 0 and 1 are those legacy algorithms. Engine 2 works by FFT, so running it is an error.
std::vector<Descriptor> configurations_for(const Descriptor& graph) {
  std::vector<Descriptor> found;
  for (int64_t number : {2, 1, 0}) {
    const int64_t note = number == 2 ? CUDNN_NUMERICAL_NOTE_FFT : CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    Descriptor engine = {CUDNN_BACKEND_ENGINE_DESCRIPTOR};
    engine.numbers = {{CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {number}},
                      {CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, {note}}};
    engine.parts[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] = {graph};
    found.push_back({CUDNN_BACKEND_ENGINECFG_DESCRIPTOR});
    found.back().parts[CUDNN_ATTR_ENGINECFG_ENGINE] = {engine};
  }
  return found;
}

const Descriptor& engine_of(const Descriptor& plan) {
  return plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).part(CUDNN_ATTR_ENGINECFG_ENGINE);
}

template <class T> auto made(cudnnStatus_t (*create)(T**), cudnnStatus_t (*destroy)(T*)) {
  T* created;
  create(&created);
  return std::shared_ptr<T>(created, destroy);
}

// A filter's descriptor has the form of a tensor's.
auto legacy_tensor(const Descriptor& tensor) {
  const auto legacy = made(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  const std::vector<int> sizes = tensor.ints(CUDNN_ATTR_TENSOR_DIMENSIONS);
  cudnnSetTensorNdDescriptor(
      legacy.get(), cudnnDataType_t(tensor.number(CUDNN_ATTR_TENSOR_DATA_TYPE)), sizes.size(),
      sizes.data(), tensor.ints(CUDNN_ATTR_TENSOR_STRIDES).data());
  return legacy;
}

auto legacy_windows(const Descriptor& windows, int groups) {
  const auto legacy = made(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  cudnnSetConvolutionNdDescriptor(legacy.get(), windows.number(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS),
                                  windows.ints(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS).data(),
                                  windows.ints(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES).data(),
                                  windows.ints(CUDNN_ATTR_CONVOLUTION_DILATIONS).data(),
                                  CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
  cudnnSetConvolutionGroupCount(legacy.get(), groups);
  return legacy;
}

// Null if the pack has none that is aligned as promised.
void* address_of(const Descriptor& tensor, const Descriptor& pack) {
  const Numbers& ids = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  for (size_t i = 0; i < ids.size(); i++) {
    const int64_t address = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(i);
    if (ids[i] == tensor.number(CUDNN_ATTR_TENSOR_UNIQUE_ID) &&
        address % tensor.number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0)
      return (void*)address;
  }
  return nullptr;
}

}  // namespace

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, void** made) {
  return *made = new Descriptor{type}, success;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(void* descriptor) {
  return delete (Descriptor*)descriptor, success;
}

cudnnStatus_t cudnnBackendSetAttribute(void* descriptor, Name name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  Descriptor& to = *(Descriptor*)descriptor;
  for (int64_t i = 0; i < count; i++)
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) to.parts[name].push_back(*((Descriptor**)values)[i]);
    else memcpy(&to.numbers[name].emplace_back(), (char*)values + i * size_of(type), size_of(type));
  return success;
}

cudnnStatus_t cudnnBackendGetAttribute(void* descriptor, Name name,
                                       cudnnBackendAttributeType_t type, int64_t most,
                                       int64_t* count, void* values) {
  Descriptor& from = *(Descriptor*)descriptor;
  const bool are_parts = type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  *count = are_parts ? from.parts[name].size() : from.numbers[name].size();
  for (int64_t i = 0; i < *count && i < most; i++)
    if (are_parts) *((Descriptor**)values)[i] = from.parts[name][i];
    else memcpy((char*)values + i * size_of(type), &from.numbers[name][i], size_of(type));
  return success;
}

cudnnStatus_t cudnnBackendFinalize(void* descriptor) {
  Descriptor& d = *(Descriptor*)descriptor;
  if (d.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
    const std::vector<Descriptor>& operations = d.parts[CUDNN_ATTR_OPERATIONGRAPH_OPS];
    if (operations.size() != 1 || !passes.count(operations[0].type))
      return CUDNN_STATUS_NOT_SUPPORTED;
  } else if (d.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    d.parts[CUDNN_ATTR_ENGINEHEUR_RESULTS] =
        configurations_for(d.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
  } else if (d.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    const int64_t number = engine_of(d).number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
    d.numbers[CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE] = {number * 4096};
  }
  return success;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, void* execution_plan, void* variant_pack) {
  const Descriptor &plan = *(Descriptor*)execution_plan, &pack = *(Descriptor*)variant_pack;
  const Descriptor& operation =
      engine_of(plan).part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH).part(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  const Pass& pass = passes.at(operation.type);
  const Descriptor &image = operation.part(pass.image), &filter = operation.part(pass.filter);
  const Descriptor& output = operation.part(pass.output);
  const auto channels = [](const Descriptor& t) { return t.ints(CUDNN_ATTR_TENSOR_DIMENSIONS)[1]; };
  const auto conv =
      legacy_windows(operation.part(pass.windows), channels(image) / channels(filter));
  const auto x = legacy_tensor(image), weights = legacy_tensor(filter), y = legacy_tensor(output);
  const auto w = (cudnnFilterDescriptor_t)weights.get();
  void *x_data = address_of(image, pack), *w_data = address_of(filter, pack);
  void* y_data = address_of(output, pack);
  void* workspace = (void*)pack.number(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  const size_t bytes = plan.number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
  const int engine = engine_of(plan).number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  if (!x_data || !w_data || !y_data || engine == 2) return CUDNN_STATUS_BAD_PARAM;

  const float one = 1, zero = 0;
  if (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
    return cudnnConvolutionForward(handle, &one, x.get(), x_data, w, w_data, conv.get(),
                                   cudnnConvolutionFwdAlgo_t(engine), workspace, bytes, &zero,
                                   y.get(), y_data);
  if (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
    return cudnnConvolutionBackwardData(handle, &one, w, w_data, y.get(), y_data, conv.get(),
                                        cudnnConvolutionBwdDataAlgo_t(engine), workspace, bytes,
                                        &zero, x.get(), x_data);
  return cudnnConvolutionBackwardFilter(handle, &one, x.get(), x_data, y.get(), y_data, conv.get(),
                                        cudnnConvolutionBwdFilterAlgo_t(engine), workspace, bytes,
                                        &zero, w, w_data);
}

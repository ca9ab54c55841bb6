// cuBLASLt's product of column-major matrices, by its definition.
#include <cublasLt.h>

#include <cstring>
#include <map>

#include "emulator.h"
#include "symgraph_common.h"

namespace {

constexpr auto success = CUBLAS_STATUS_SUCCESS;

// Every kind of descriptor.
struct Attributes : std::map<int, int64_t> {
  int64_t get(int name, int64_t otherwise = 0) const { return count(name) ? at(name) : otherwise; }
};

Attributes& attributes(const void* descriptor) { return *(Attributes*)descriptor; }

template <class Handle> cublasStatus_t create(Handle* made, std::map<int, int64_t> values = {}) {
  return *made = Handle(new Attributes{values}), success;
}

struct Matrix {
  int64_t rows, columns, row_stride, column_stride, batch_stride;

  Matrix(cublasLtMatrixLayout_t descriptor, bool is_transposed = false) {
    const Attributes& layout = attributes(descriptor);
    rows = layout.get(CUBLASLT_MATRIX_LAYOUT_ROWS), row_stride = 1;
    columns = layout.get(CUBLASLT_MATRIX_LAYOUT_COLS);
    column_stride = layout.get(CUBLASLT_MATRIX_LAYOUT_LD);
    batch_stride = layout.get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    if (is_transposed) std::swap(rows, columns), std::swap(row_stride, column_stride);
  }
  int64_t at(int64_t item, int64_t row, int64_t column) const {
    return item * batch_stride + row * row_stride + column * column_stride;
  }
};

bool is_supported(cublasLtMatmulDesc_t product) {
  const int64_t epilogue = attributes(product).get(CUBLASLT_MATMUL_DESC_EPILOGUE);
  return epilogue <= CUBLASLT_EPILOGUE_RELU_BIAS;
}

template <class T> emulator::Work multiply(const Attributes& product, int64_t batch,
                                           const void* alpha, const void* beta, const void* a,
                                           Matrix in_a, const void* b, Matrix in_b, const void* c,
                                           Matrix in_c, void* d, Matrix in_d) {
  const int64_t epilogue = product.get(CUBLASLT_MATMUL_DESC_EPILOGUE);
  const auto bias = (const T*)product.get(CUBLASLT_MATMUL_DESC_BIAS_POINTER);
  const int64_t bias_stride = product.get(CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE);
  using Scale = decltype(T() * 1.0f);
  return [=, alpha = *(const Scale*)alpha, beta = *(const Scale*)beta] {
    for (int64_t item = 0; item < batch; item++)
      for (int64_t column = 0; column < in_d.columns; column++)
        for (int64_t row = 0; row < in_d.rows; row++) {
          double sum = 0;
          for (int64_t k = 0; k < in_a.columns; k++)
            sum += double(((T*)a)[in_a.at(item, row, k)]) * ((T*)b)[in_b.at(item, k, column)];
          sum = alpha * sum + (beta ? beta * ((T*)c)[in_c.at(item, row, column)] : 0);
          if (epilogue & CUBLASLT_EPILOGUE_BIAS) sum += bias[item * bias_stride + row];
          if (epilogue & CUBLASLT_EPILOGUE_RELU) sum = sum > 0 ? sum : 0;
          ((T*)d)[in_d.at(item, row, column)] = Scale(sum);
        }
    return cudaSuccess;
  };
}

const std::map<int64_t, decltype(&multiply<float>)> multipliers = {
    {CUDA_R_16F, multiply<sg::float16>},
    {CUDA_R_16BF, multiply<sg::bfloat16>},
    {CUDA_R_32F, multiply<float>},
    {CUDA_R_64F, multiply<double>}};

}  // namespace

#define DESCRIPTOR(Kind, Name)                                                             \
  cublasStatus_t Kind##Destroy(Kind##_t descriptor) {                                      \
    return delete &attributes(descriptor), success;                                        \
  }                                                                                        \
  cublasStatus_t Kind##SetAttribute(Kind##_t descriptor, Name name, const void* value,     \
                                    size_t bytes) {                                        \
    return memcpy(&(attributes(descriptor)[name] = 0), value, std::min(bytes, size_t(8))), \
           success;                                                                        \
  }
DESCRIPTOR(cublasLtMatmulDesc, cublasLtMatmulDescAttributes_t)
DESCRIPTOR(cublasLtMatrixLayout, cublasLtMatrixLayoutAttribute_t)
DESCRIPTOR(cublasLtMatmulPreference, cublasLtMatmulPreferenceAttributes_t)

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
const char* cublasLtGetStatusString(cublasStatus_t) { return "the emulated cuBLASLt refuses this"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* made) { return create(made); }
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* made) {
  return create(made);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* made, cublasComputeType_t,
                                        cudaDataType_t) {
  return create(made);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* made, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  if (!multipliers.count(type)) return CUBLAS_STATUS_NOT_SUPPORTED;
  return create(made, {{CUBLASLT_MATRIX_LAYOUT_TYPE, type},
                       {CUBLASLT_MATRIX_LAYOUT_ROWS, rows},
                       {CUBLASLT_MATRIX_LAYOUT_COLS, columns},
                       {CUBLASLT_MATRIX_LAYOUT_LD, leading}});
}

// Offers two algorithms, which do the same, so that callers have a choice to make.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  *found = is_supported(product) ? std::min(wanted, 2) : 0;
  for (int i = 0; i < *found; i++) results[i] = {{{uint64_t(i)}}};
  return *found ? success : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t descriptor, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*, void*,
                              size_t, cudaStream_t stream) {
  if (!is_supported(descriptor)) return CUBLAS_STATUS_NOT_SUPPORTED;
  const Attributes &product = attributes(descriptor), &result = attributes(d_layout);
  const Matrix in_a(a_layout, product.get(CUBLASLT_MATMUL_DESC_TRANSA));
  const Matrix in_b(b_layout, product.get(CUBLASLT_MATMUL_DESC_TRANSB)), in_d(d_layout);
  if (in_a.columns != in_b.rows || in_a.rows != in_d.rows || in_b.columns != in_d.columns)
    return CUBLAS_STATUS_INVALID_VALUE;
  const auto multiply = multipliers.at(result.get(CUBLASLT_MATRIX_LAYOUT_TYPE));
  const int64_t batch = result.get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1);
  emulator::enqueue(stream,
                    multiply(product, batch, alpha, beta, a, in_a, b, in_b, c, c_layout, d, in_d));
  return success;
}

// Matrix products through cuBLASLt. It counts in columns, so it is asked for c.T = b.T @ a.T.

#section support_code

#include <stdio.h>

namespace sg {
inline int check(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_SUCCESS) return 0;
  return error(status == CUBLAS_STATUS_ALLOC_FAILED ? MemoryError : RuntimeError, "%s failed: %s",
               what, cublasLtGetStatusString(status));
}
}  // namespace sg

namespace cublas_matmul {

inline cublasLtHandle_t handle() {
  return static_cast<cublasLtHandle_t>(sg::resource("cublasLt", []() -> void* {
    cublasLtHandle_t made;
    return sg::check(cublasLtCreate(&made), "cublasLtCreate") ? nullptr : made;
  }));
}

// How cuBLASLt names an element type, and the type that it adds and scales in.
template <class T> constexpr cudaDataType_t data_type = sizeof(T) == 8 ? CUDA_R_64F : CUDA_R_32F;
template <> constexpr cudaDataType_t data_type<sg::float16> = CUDA_R_16F;
template <> constexpr cudaDataType_t data_type<sg::bfloat16> = CUDA_R_16BF;
template <class T> using Scale = decltype(T() * 1.0f);

struct Plan {
  cublasLtMatmulDesc_t product;
  cublasLtMatrixLayout_t layouts[3];  // Of a, b and c.
  cublasLtMatmulPreference_t preference;
  cublasLtMatmulHeuristicResult_t choice;
  int64_t strides[3];  // From one matrix of the batch to the next, in elements.
  int64_t batch;       // 0 if there is nothing to multiply.
  int32_t chunk;       // How many matrices one call takes.

  template <class T> int init(const sg::Array& a, const sg::Array& b, const sg::Array& c,
                              bool transpose_a, bool transpose_b, bool has_bias) {
    if (a.size() == 0 || b.size() == 0) return 0;
    batch = c.size() / (c.shape[c.rank - 2] * c.shape[c.rank - 1]);
    chunk = batch < 65535 ? batch : 65535;  // Its kernels count the batch along a grid's z axis.

    const bool is_tf32 = sizeof(T) == 4 && sg::options().allow_tf32;
    const auto single = is_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    SG_CHECK(cublasLtMatmulDescCreate(&product, sizeof(T) == 8 ? CUBLAS_COMPUTE_64F : single,
                                      data_type<Scale<T>>));
    const cublasOperation_t first = transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cublasOperation_t second = transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N;
    SG_CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA, &first, 4));
    SG_CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSB, &second, 4));
    const cublasLtEpilogue_t ending = has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    SG_CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_EPILOGUE, &ending, 4));

    SG_CHECK(cublasLtMatmulPreferenceCreate(&preference));
    const uint64_t limit = sg::options().workspace_limit, plenty = 32 << 20;
    SG_CHECK(cublasLtMatmulPreferenceSetAttribute(preference,
                                                  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                  limit < plenty ? &limit : &plenty, 8));
    if (sizeof(T) == 2) {  // The parts of a long sum would otherwise be rounded one by one.
      const uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
      SG_CHECK(cublasLtMatmulPreferenceSetAttribute(
          preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes, 4));
    }

    const sg::Array* arrays[] = {&a, &b, &c};
    for (int i = 0; i < 3; i++)
      if (describe(i, *arrays[i], data_type<T>)) return 1;
    if (batch > chunk && expect_alignment(sizeof(T))) return 1;

    constexpr int most = 6;
    cublasLtMatmulHeuristicResult_t ranked[most];
    int found = 0;
    if (!handle()) return 1;
    SG_CHECK(cublasLtMatmulAlgoGetHeuristic(handle(), product, layouts[1], layouts[0], layouts[2],
                                            layouts[2], preference, most, ranked, &found));
    if (!found) return sg::error(sg::RuntimeError, "cuBLASLt has no algorithm for these sizes");
    char problem[80];
    snprintf(problem, sizeof problem,
             "matmul: cuBLASLt %zu, ranks %d %d, transposed %d %d, bias %d", cublasLtGetVersion(),
             a.rank, b.rank, transpose_a, transpose_b, has_bias);
    // A place in the ranking means nothing for other sizes.
    return sg::prepare_fastest(problem, found, /*carries_over=*/false, [&](int place) {
             choice = ranked[place];
             sg::request_workspace(choice.workspaceSize);
             return sg::Preparation::ready;
           }) == sg::Preparation::failed;
  }

  int describe(int i, const sg::Array& array, cudaDataType_t type) {
    const int64_t rows = array.shape[array.rank - 2], columns = array.shape[array.rank - 1];
    strides[i] = array.rank > 2 ? rows * columns : 0;
    SG_CHECK(cublasLtMatrixLayoutCreate(&layouts[i], type, columns, rows, columns));
    if (batch == 1) return 0;
    SG_CHECK(cublasLtMatrixLayoutSetAttribute(layouts[i], CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                              &chunk, 4));
    SG_CHECK(cublasLtMatrixLayoutSetAttribute(
        layouts[i], CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &strides[i], 8));
    return 0;
  }

  // Buffers are aligned to 256 bytes, as cuBLASLt assumes, but later chunks of a batch are not.
  int expect_alignment(uint32_t bytes) {
    for (auto operand :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      SG_CHECK(cublasLtMatmulPreferenceSetAttribute(preference, operand, &bytes, 4));
    return 0;
  }

  template <class T>
  int run(const T* a, const T* b, const void* bias, const sg::Array& c, Scale<T> scale) {
    if (batch && bias)
      SG_CHECK(
          cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, 8));
    if (batch == 0 && c.size() > 0)
      SG_CHECK(cudaMemsetAsync(c.data, 0, c.size() * sizeof(T), sg::stream()));
    const Scale<T> zero = 0;
    for (int64_t done = 0; done < batch; done += chunk) {
      const int64_t first = done + chunk <= batch ? done : batch - chunk;  // The last overlaps.
      T* result = c.as<T>() + first * strides[2];
      SG_CHECK(cublasLtMatmul(handle(), product, &scale, b + first * strides[1], layouts[1],
                              a + first * strides[0], layouts[0], &zero, result, layouts[2], result,
                              layouts[2], &choice.algo, sg::workspace(), choice.workspaceSize,
                              sg::stream()));
    }
    return 0;
  }

  void cleanup() {
    if (preference) cublasLtMatmulPreferenceDestroy(preference);
    for (auto layout : layouts)
      if (layout) cublasLtMatrixLayoutDestroy(layout);
    if (product) cublasLtMatmulDescDestroy(product);
  }
};

}  // namespace cublas_matmul

#section support_code_plan

cublas_matmul::Plan matmul;

#section init_code_plan

#ifdef DTYPE_INPUT_2
const bool has_bias = true;
#else
const bool has_bias = false;
#endif
if (PLAN->matmul.init<DTYPE_OUTPUT_0>(INPUT_0, INPUT_1, OUTPUT_0, PARAMS->transpose_a,
                                      PARAMS->transpose_b, has_bias))
  FAIL;

#section cleanup_code_plan

PLAN->matmul.cleanup();

#section code

#ifdef DTYPE_INPUT_2
const void* bias = INPUT_2.data;
#else
const void* bias = nullptr;
#endif
if (PLAN->matmul.run<DTYPE_OUTPUT_0>(INPUT_0.as<DTYPE_INPUT_0>(), INPUT_1.as<DTYPE_INPUT_1>(), bias,
                                     OUTPUT_0, PARAMS->scale))
  FAIL;

// Attention and its gradient as graphs for cuDNN. Its fused engines match a graph by its shape, so
// even the steps that change no value have to be here, in this order.
#pragma once

#include <math.h>

#include <type_traits>

#include "attention.h"
#include "dnn_graph.h"

namespace sg::nn {

// A graph on arrays of (samples, heads, rows, columns), which computes in float32.
class MatrixGraph : public dnn::Graph {
 protected:
  using Descriptor = dnn::Descriptor;
  using Tensor = dnn::Tensor;
  static constexpr auto wide = CUDNN_DATA_FLOAT;

  Tensor dense(const dnn::Sizes& sizes, cudnnDataType_t type = wide) {
    return intermediate(type, sizes, dnn::dense_strides(sizes));
  }

  static Descriptor function(cudnnPointwiseMode_t mode, cudnnDataType_t type = wide) {
    return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
        .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, type);
  }
  Tensor apply(Descriptor function, const std::vector<Tensor>& operands, const Tensor& result) {
    constexpr Descriptor::Name names[] = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                          CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                          CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
    Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize());
    for (size_t i = 0; i < operands.size(); i++) operation.set(names[i], operands[i]);
    add(operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result));
    return result;
  }
  Tensor apply(cudnnPointwiseMode_t mode, const std::vector<Tensor>& operands) {
    return apply(function(mode), operands, dense(operands[0].sizes));
  }
  Tensor positions(const Tensor& x, int64_t axis) {
    return apply(function(CUDNN_POINTWISE_GEN_INDEX).set(CUDNN_ATTR_POINTWISE_AXIS, axis), {x},
                 dense(x.sizes, CUDNN_DATA_INT32));
  }

  Tensor product(const Tensor& a, const Tensor& b, const Tensor& result) {
    Descriptor settings(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    add(Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATION_MATMUL_DESC,
                 settings.set(CUDNN_ATTR_MATMUL_COMP_TYPE, wide).finalize())
            .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a)
            .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b)
            .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result));
    return result;
  }
  Tensor product(const Tensor& a, const Tensor& b) {
    return product(a, b, dense({a.sizes[0], a.sizes[1], a.sizes[2], b.sizes[3]}));
  }

  Tensor reduce_rows(cudnnReduceTensorOp_t how, const Tensor& x) {
    Descriptor settings(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    settings.set(CUDNN_ATTR_REDUCTION_COMP_TYPE, wide)
        .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, how);
    const Tensor result = dense({x.sizes[0], x.sizes[1], x.sizes[2], 1});
    add(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, settings.finalize())
            .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x)
            .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result));
    return result;
  }

  static dnn::Sizes swapped(const dnn::Sizes& x) { return {x[0], x[1], x[3], x[2]}; }
  Tensor transposed(const Tensor& x, cudnnDataType_t type) {
    const Tensor result = intermediate(type, swapped(x.sizes), swapped(x.strides));
    add(Descriptor(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x)
            .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result));
    return result;
  }
};

enum class AttentionArray {
  q,
  k,
  v,
  bias,
  output,
  log_totals,
  seed,
  by_q,
  by_k,
  by_v,
  means,
  sums_by_q,
  scale,
  hidden,
  one,  // Scalars.
};

inline int64_t id(AttentionArray array) { return int64_t(array) + 1; }

template <class T> class AttentionGraph : public MatrixGraph {
  using Array = AttentionArray;

 public:
  explicit AttentionGraph(const Attention<T>& attention) : a_(attention) {
    const Tensor scores = causally(scores_of(heads(Array::q, a_.q), columns(Array::k, a_.k)));
    const Tensor peak = reduce_rows(CUDNN_REDUCE_TENSOR_MAX, scores);
    const Tensor shares = apply(CUDNN_POINTWISE_EXP, {apply(CUDNN_POINTWISE_SUB, {scores, peak})});
    const Tensor total = reduce_rows(CUDNN_REDUCE_TENSOR_ADD, shares);
    apply(function(CUDNN_POINTWISE_ADD), {peak, apply(CUDNN_POINTWISE_LOG, {total})},
          per_query(Array::log_totals, 1));
    const Tensor weights =
        apply(function(CUDNN_POINTWISE_DIV), {shares, total}, dense(shares.sizes, narrow));
    product(weights, heads(Array::v, a_.v), heads(Array::output, a_.output));
  }

  // With `sums_in_memory`, blocks add up their shares of the gradient by q, in any order. Otherwise
  // cuDNN stores the gradient by the scores, for a product of its own.
  AttentionGraph(const Attention<T>& attention, const AttentionGradient<T>& g, bool sums_in_memory)
      : a_(attention) {
    const Tensor q = heads(Array::q, a_.q), k = columns(Array::k, a_.k);
    const Tensor seed = heads(Array::seed, g.seed);
    const Tensor terms = apply(CUDNN_POINTWISE_MUL, {seed, heads(Array::output, a_.output)});
    const Tensor means = apply(function(CUDNN_POINTWISE_MUL),
                               {reduce_rows(CUDNN_REDUCE_TENSOR_ADD, terms), number(Array::one)},
                               per_query(Array::means, 1));

    const Tensor shifted =
        apply(CUDNN_POINTWISE_SUB, {scores_of(q, k), per_query(Array::log_totals, 1)});
    const Tensor weights = apply(CUDNN_POINTWISE_EXP, {causally(shifted)});
    product(transposed(weights, narrow), seed, heads(Array::by_v, g.by.v));

    const Tensor centred =
        apply(CUDNN_POINTWISE_SUB, {product(seed, columns(Array::v, a_.v)), means});
    const Tensor by_scores = apply(CUDNN_POINTWISE_MUL, {centred, weights});
    const Tensor by_product = apply(CUDNN_POINTWISE_MUL, {by_scores, scale_});
    product(transposed(by_product, narrow), q, heads(Array::by_k, g.by.k));

    const Tensor by_q = heads(Array::by_q, g.by.q);
    const Tensor sums = sums_in_memory ? per_query(Array::sums_by_q, a_.q.width) : by_q;
    product(by_product, transposed(k, wide), sums);
    if (sums_in_memory) apply(function(CUDNN_POINTWISE_IDENTITY), {sums}, by_q);
  }

 private:
  static constexpr auto narrow = std::is_same_v<T, float16> ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  const Attention<T>& a_;
  const Tensor scale_ = number(Array::scale);

  Tensor number(Array name) const { return scalar(id(name), wide, 4); }

  dnn::Sizes sizes_of(const Heads<T>& x) const { return {a_.samples, a_.heads, x.length, x.width}; }
  static dnn::Sizes strides_of(const Heads<T>& x) {
    return {x.length * x.stored_heads * x.width, x.width, x.stored_heads * x.width, 1};
  }
  Tensor heads(Array name, const Heads<T>& x) const {
    return array(id(name), narrow, sizes_of(x), strides_of(x));
  }
  Tensor columns(Array name, const Heads<T>& x) const {
    return array(id(name), narrow, swapped(sizes_of(x)), swapped(strides_of(x)));
  }
  Tensor per_query(Array name, int64_t width) const {
    const dnn::Sizes sizes = {a_.samples, a_.heads, a_.queries(), width};
    return array(id(name), wide, sizes, dnn::dense_strides(sizes));
  }

  Tensor scores_of(const Tensor& q, const Tensor& k) {
    const Tensor scores = apply(CUDNN_POINTWISE_MUL, {product(q, k), scale_});
    if (!a_.bias.exists()) return scores;
    const dnn::Sizes sizes = {a_.bias.samples, a_.bias.heads, a_.queries(), a_.keys()};
    return apply(CUDNN_POINTWISE_ADD,
                 {scores, array(id(Array::bias), narrow, sizes, dnn::dense_strides(sizes))});
  }

  Tensor causally(const Tensor& scores) {
    if (!a_.is_causal) return scores;
    const Tensor is_seen = apply(function(CUDNN_POINTWISE_CMP_GE, CUDNN_DATA_BOOLEAN),
                                 {positions(scores, 2), positions(scores, 3)},
                                 dense(scores.sizes, CUDNN_DATA_BOOLEAN));
    return apply(CUDNN_POINTWISE_BINARY_SELECT, {scores, number(Array::hidden), is_seen});
  }
};

}  // namespace sg::nn

// Winograd's transforms, by which four windows of 3 or 5 taps take 6 or 8 multiplications.
//
// Read four outputs and the taps as polynomials. Their product is known from its values at so many
// points, and the image's cells weigh its coefficients. So `sum(conv(image, filter) * output)` is
// a sum over the points of three factors, one from each array. To compute an array, spread the
// other two to the points, multiply them there, and gather by the transpose of its own matrix.
#pragma once

#include "conv.h"
#include "cpu_matrices.h"

namespace sg::products {
using nn::ConvOperand;

constexpr int winograd_windows = 4;

// A row for each point: pairs of opposite numbers, then zero and infinity.
template <int Points, ConvOperand Operand> struct WinogradMatrix {
  static constexpr int size = Operand == ConvOperand::image    ? Points
                              : Operand == ConvOperand::output ? winograd_windows
                                                               : Points - winograd_windows + 1;
  float at[Points][size] = {};

  static constexpr double point(int p) {
    constexpr double magnitudes[] = {1, 0.5, 2};
    return p == Points - 2 ? 0 : p % 2 ? -magnitudes[p / 2] : magnitudes[p / 2];
  }

  constexpr WinogradMatrix() {
    for (int p = 0; p < Points; p++) {
      // The polynomial whose roots are the other finite points, and its value at this one.
      double others[Points] = {1}, value = 1;
      for (int q = 0; q < Points - 1; q++) {
        if (q == p) continue;
        for (int j = Points - 1; j >= 0; j--)
          others[j] = (j ? others[j - 1] : 0) - point(q) * others[j];
        if (p < Points - 1) value *= point(p) - point(q);
      }
      double power = Operand == ConvOperand::filter ? 1 / value : 1;
      for (int j = 0; j < size; j++) {
        if (Operand == ConvOperand::image) at[p][j] = others[j];
        else if (p == Points - 1) at[p][j] = j == size - 1;
        else at[p][j] = power, power *= point(p);
      }
    }
  }
};

// Where the values of transforms lie. Each value is a run of whole vectors.
struct Values {
  float* data;
  int64_t step, next;  // Between the values of one transform, and from it to the next.
};

// Opposite points share the even terms, and differ in the sign of the odd ones. Sums begin at -0,
// which the compiler may leave out.
template <int Points, ConvOperand Operand>
SG_AS_WRITTEN void spread(int64_t count, int64_t length, Values from, Values to) {
  SG_FUSE
  static constexpr WinogradMatrix<Points, Operand> matrix;
  for (; count > 0; count--, from.data += from.next, to.data += to.next)
    for (int64_t i = 0; i < length; i += vector_lanes<float>) {
      Vector<float> cells[matrix.size];
      SG_UNROLL for (int j = 0; j < matrix.size; j++) {
        cells[j] = load_vector(from.data + j * from.step + i);
      }
      SG_UNROLL for (int p = 0; p < Points; p += 2) {
        const bool is_pair = p < Points - 2;
        Vector<float> halves[2] = {-Vector<float>{}, -Vector<float>{}};
        SG_UNROLL for (int j = 0; j < matrix.size; j++) {
          if (matrix.at[p][j] != 0) halves[is_pair && j % 2] += matrix.at[p][j] * cells[j];
          if (!is_pair && matrix.at[p + 1][j] != 0) halves[1] += matrix.at[p + 1][j] * cells[j];
        }
        store_vector(to.data + p * to.step + i, is_pair ? halves[0] + halves[1] : halves[0]);
        store_vector(to.data + (p + 1) * to.step + i, is_pair ? halves[0] - halves[1] : halves[1]);
      }
    }
}

template <int Points, ConvOperand Operand>
SG_AS_WRITTEN void gather(int64_t count, int64_t length, Values from, Values to, bool accumulate) {
  SG_FUSE
  static constexpr WinogradMatrix<Points, Operand> matrix;
  for (; count > 0; count--, from.data += from.next, to.data += to.next)
    for (int64_t i = 0; i < length; i += vector_lanes<float>) {
      Vector<float> cells[matrix.size];
      SG_UNROLL for (int j = 0; j < matrix.size; j++) cells[j] = -Vector<float>{};
      SG_UNROLL for (int p = 0; p < Points; p += 2) {
        const bool is_pair = p < Points - 2;
        const Vector<float> first = load_vector(from.data + p * from.step + i);
        const Vector<float> second = load_vector(from.data + (p + 1) * from.step + i);
        SG_UNROLL for (int j = 0; j < matrix.size; j++) {
          if (matrix.at[p][j] != 0)
            cells[j] += matrix.at[p][j] * (!is_pair ? first
                                           : j % 2  ? first - second
                                                    : first + second);
          if (!is_pair && matrix.at[p + 1][j] != 0) cells[j] += matrix.at[p + 1][j] * second;
        }
      }
      if (accumulate) {
        SG_UNROLL for (int j = 0; j < matrix.size; j++) {
          cells[j] += load_vector(to.data + j * to.step + i);
        }
      }
      SG_UNROLL for (int j = 0; j < matrix.size; j++) {
        store_vector(to.data + j * to.step + i, cells[j]);
      }
    }
}

// An axis cut into tiles. A plain one has a window in each, and its taps serve as the points.
struct WinogradAxis {
  int64_t taps, windows, points, tiles;

  SG_INLINE static WinogradAxis of(const nn::WindowAxis<int64_t>& axis) {
    const bool is_plain = (axis.window != 3 && axis.window != 5) || axis.out <= 2;
    const int64_t windows = is_plain ? 1 : winograd_windows;
    return {axis.window, windows, axis.window + windows - 1, ceil_ratio(axis.out, windows)};
  }
  SG_INLINE bool is_plain() const { return windows == 1; }

  // How many cells of an array lie under so many tiles.
  SG_INLINE int64_t cells(ConvOperand operand, int64_t count = 1) const {
    return operand == ConvOperand::filter
               ? taps
               : count * windows + (operand == ConvOperand::image ? taps - 1 : 0);
  }

  template <ConvOperand Operand>
  SG_INLINE void spread(int64_t count, int64_t length, Values from, Values to) const {
    (points == 6 ? products::spread<6, Operand> : products::spread<8, Operand>)(count, length, from,
                                                                                to);
  }
  template <ConvOperand Operand> SG_INLINE void gather(int64_t count, int64_t length, Values from,
                                                       Values to, bool accumulate) const {
    (points == 6 ? products::gather<6, Operand> : products::gather<8, Operand>)(count, length, from,
                                                                                to, accumulate);
  }
};

}  // namespace sg::products

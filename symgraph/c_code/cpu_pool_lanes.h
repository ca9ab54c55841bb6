// Vectors whose lanes are neighbouring windows of a row, and their way to and from memory.
//
// Rows are taken in whole vectors, however short they are. Lanes past the end of a row read the
// next one, and write what the next one then overwrites. Only an array's ends need care.
#pragma once

#include <type_traits>
#include <utility>

#include "cpu_vectors.h"
#include "windows.h"

namespace sg::nn {

// Narrow integers get lanes of `int`, in which coordinates fit as well.
template <class T> using Lane = decltype(+T());

template <class T, class = std::make_integer_sequence<int, vector_lanes<Lane<T>>>> struct Lanes;
template <class T, int... lane> struct Lanes<T, std::integer_sequence<int, lane...>> {
  static constexpr int count = sizeof...(lane);
  template <class U> using Of = Vector<U, count * sizeof(U)>;
  using Values = Of<Lane<T>>;
  using Int = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;
  using Ints = Of<Int>;

  static SG_INLINE Ints counting(int64_t first, int64_t step = 1) {
    return Ints{lane...} * Int(step) + Int(first);
  }
  static SG_INLINE Ints is_within(Ints indices, int64_t size) {
    return (indices >= 0) & (indices < Int(size));
  }

  // The elements `first + lane * step` of an array of `size`, with 0 for those outside it.
  template <class To, class From>
  static SG_INLINE Of<To> load(const From* array, int64_t size, int64_t first, int64_t step = 1) {
    const int64_t starts = greatest<int64_t>(size - count * step + 1, 0);
    if (uint64_t(first) >= uint64_t(starts)) return load_at_end<To>(array, size, first, step);
    const From* from = array + first;
    if constexpr (std::is_same_v<From, To>)
      if (step == 2) return even_lanes(load_vector(from), load_vector(from + count));
    return Of<To>{To(from[lane * step])...};
  }

  // Writes the elements from `first` on, as far as they lie before `end`.
  template <class To, class From>
  static SG_INLINE void store(To* array, int64_t end, int64_t first, From values) {
    if (first > end - count) return store_at_end(array, end, first, values);
    const auto elements = converted<std::conditional_t<std::is_same_v<To, bool>, char, To>>(values);
    __builtin_memcpy(array + first, &elements, sizeof elements);
  }

  // One of the vectors that result if `Ways` others give a lane each in turn.
  template <int Ways> static SG_INLINE Values interleaved(const Values (&ways)[Ways], int part) {
    return Values{ways[(part * count + lane) % Ways][(part * count + lane) / Ways]...};
  }

  // Sums in double, since a window can be as large as the image. g++ would keep one vector of that
  // length in memory.
  struct Sums {
    Vector<double> parts[sizeof(Of<double>) / vector_bytes];

    SG_INLINE void add(Values values) {
      const Of<double> terms = __builtin_convertvector(values, Of<double>);
      const Sums split = __builtin_bit_cast(Sums, terms);
      for (size_t i = 0; i < sizeof parts / vector_bytes; i++) parts[i] += split.parts[i];
    }
    SG_INLINE Values rounded() const {
      return __builtin_convertvector(__builtin_bit_cast(Of<double>, *this), Values);
    }
  };

 private:
  template <int... index, class V> static SG_INLINE V shuffled(V low, V high) {
#ifdef __clang__
    return __builtin_shufflevector(low, high, index...);
#else
    return __builtin_shuffle(low, high, decltype(low < high){index...});
#endif
  }

  template <class V> static SG_INLINE V even_lanes(V low, V high) {
    // Between the halves of its vectors, AVX moves only pairs quickly.
    if constexpr (vector_bytes == 32 && count == 8) {
      const auto pairs = Vector<double>(shuffled<0, 2, 8, 10, 4, 6, 12, 14>(low, high));
      return V(shuffled<0, 2, 1, 3>(pairs, pairs));
    } else {
      return shuffled<2 * lane...>(low, high);
    }
  }

  // g++ narrows lane by lane unless it goes by halves.
  template <class To, class From> static SG_INLINE Of<To> converted(From values) {
    using Half = std::conditional_t<sizeof values[0] == 8, uint32_t, uint16_t>;
    if constexpr (sizeof values[0] > 2 * sizeof(To))
      return converted<To>(__builtin_convertvector(values, Of<Half>));
    else return __builtin_convertvector(values, Of<To>);
  }

  template <class To, class From>
  __attribute__((cold, noinline, pure)) static Of<To> load_at_end(const From* array, int64_t size,
                                                                  int64_t index, int64_t step) {
    Of<To> values = {};
    for (int i = 0; i < count; i++, index += step)
      if (index >= 0 && index < size) values[i] = array[index];
    return values;
  }

  template <class To, class From>
  __attribute__((cold, noinline)) static void store_at_end(To* array, int64_t end, int64_t first,
                                                           From values) {
    for (int i = 0; first + i < end; i++) array[first + i] = values[i];
  }
};

}  // namespace sg::nn

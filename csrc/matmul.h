// The small matrix product, blocked for registers, that does nearly all of the kernels' arithmetic.
#pragma once

#include "simd.h"

namespace partwhole {

// A strided matrix. A left factor's columns are scalars; any other matrix's are runs of whole vectors.
template <class T>
struct Strided {
  T* data;
  Index row, column;

  Strided at(Index r, Index c) const { return {data + r * row + c * column, row, column}; }
  Strided transposed() const { return {data, column, row}; }
  operator Strided<const T>() const { return {data, row, column}; }
};
using Factor = Strided<const float>;
using Product = Strided<float>;

enum class Write { kSet, kAdd, kStream, kStreamRectified };

// A depth that is known to be large, so that its loop is worth unrolling.
struct Deep {
  Index steps;
};

// What multiply does between two register blocks: by default, nothing.
struct Idle {
  void operator()() const {}
};

template <Write kWrite>
[[gnu::always_inline]] inline void write_vector(float* to, Vec value) {
  if constexpr (kWrite == Write::kStream)
    stream(to, value);
  else if constexpr (kWrite == Write::kStreamRectified)
    stream(to, maximum(Vec{}, value));
  else
    store(to, kWrite == Write::kAdd ? load(to) + value : value);
}

// The product's next kRows rows, whose sums stay in registers.
template <Write kWrite, int kVectors, int kRows, class Depth, class Between>
[[gnu::always_inline]] inline void multiply_rows(Index columns, Depth depth, Factor left, Factor right, Product out, Between& between) {
  for (Index column = 0; column < columns; ++column) {
    between();
    Vec sums[kRows][kVectors];
    const float *scalars = left.data, *vectors = right.at(0, column).data;
#pragma GCC unroll 12
    for (int r = 0; r < kRows; ++r)
      for (int v = 0; v < kVectors; ++v) sums[r][v] = scalars[r * left.row] * load(vectors + v * kLanes);
    const auto step = [&]() __attribute__((always_inline)) {
      scalars += left.column, vectors += right.row;
#pragma GCC unroll 12
      for (int r = 0; r < kRows; ++r)
        for (int v = 0; v < kVectors; ++v) sums[r][v] += scalars[r * left.row] * load(vectors + v * kLanes);
    };
    if constexpr (std::is_same_v<Depth, Deep>) {
#pragma GCC unroll 4
      for (Index k = depth.steps - 1; k; --k) step();
    } else if constexpr (std::is_integral_v<Depth>) {
      for (Index k = depth - 1; k; --k) step();
    } else {
#pragma GCC unroll 16
      for (Index k = 1; k < Depth::value; ++k) step();
    }
#pragma GCC unroll 12
    for (int r = 0; r < kRows; ++r)
      for (int v = 0; v < kVectors; ++v) write_vector<kWrite>(out.at(r, column).data + v * kLanes, sums[r][v]);
  }
}

constexpr int most_rows(int vectors) { return vectors == 1 || kLanes == 16 ? 10 : 6; }

// out (rows x columns) = or += left (rows x depth) times right (depth x columns), for depth >= 1.
template <Write kWrite, int kVectors = 2, int kRows = most_rows(kVectors), class Depth, class Between = Idle>
[[gnu::always_inline]] inline void multiply(Index rows, Index columns, Depth depth, Factor left, Factor right,
                                            Product out, Between&& between = {}) {
  // The last two groups share what is left, since a thin one cannot hide the multiplier's latency.
  for (; rows == kRows || rows >= 2 * kRows - 1; rows -= kRows) {
    multiply_rows<kWrite, kVectors, kRows>(columns, depth, left, right, out, between);
    left = left.at(kRows, 0), out = out.at(kRows, 0);
  }
  if constexpr (kRows > 1)
    if (rows) multiply<kWrite, kVectors, kRows - 1>(rows, columns, depth, left, right, out, between);
}

}  // namespace partwhole

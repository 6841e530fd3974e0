// The small matrix product, register-blocked, that does nearly all of the kernels' arithmetic.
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

// An inner dimension that is known to be large, so that its loop is worth unrolling.
struct LargeDepth {
  Index steps;
};

// The default callback between register blocks. Callers pass one that prefetches instead.
struct NoOp {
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

// The sums for kRows rows of one column, which stay in registers.
template <int kRows, int kVectors>
struct Sums {
  Vec values[kRows][kVectors];

  template <class Visitor>
  [[gnu::always_inline]] void each(Visitor visit) {
#pragma GCC unroll 12
    for (int r = 0; r < kRows; ++r)
      for (int v = 0; v < kVectors; ++v) visit(values[r][v], r, v);
  }

  template <bool kFirst>
  [[gnu::always_inline]] void step(Factor& left, Factor& right) {
    each([&](Vec& sum, int r, int v) {
      const Vec product = left.data[r * left.row] * load(right.data + v * kLanes);
      sum = kFirst ? product : sum + product;
    });
    left.data += left.column, right.data += right.row;
  }

  [[gnu::always_inline]] void multiply(Index depth, Factor left, Factor right) {
    step<true>(left, right);
    while (--depth) step<false>(left, right);
  }

  template <Index kDepth>
  [[gnu::always_inline]] void multiply(std::integral_constant<Index, kDepth>, Factor left, Factor right) {
    step<true>(left, right);
#pragma GCC unroll 16
    for (Index k = 1; k < kDepth; ++k) step<false>(left, right);
  }

  // Summing in short runs keeps the rounding error from growing with the depth.
  [[gnu::always_inline]] void multiply(LargeDepth depth, Factor left, Factor right) {
    constexpr Index kRun = 64;
    Vec earlier[kRows][kVectors];
    for (Index done = 0;; done += kRun) {
      step<true>(left, right);
#pragma GCC unroll 4
      for (Index k = std::min(kRun, depth.steps - done) - 1; k; --k) step<false>(left, right);
      if (done) each([&](Vec& sum, int r, int v) { sum += earlier[r][v]; });
      if (done + kRun >= depth.steps) return;
      each([&](Vec& sum, int r, int v) { earlier[r][v] = sum; });
      asm volatile("" : "+m"(earlier));  // keeps them in memory, and out of the loop's registers
    }
  }
};

template <Write kWrite, int kVectors, int kRows, class Depth, class Callback>
[[gnu::always_inline]] inline void multiply_rows(Index columns, Depth depth, Factor left, Factor right, Product out,
                                                 Callback& callback) {
  for (Index column = 0; column < columns; ++column) {
    callback();
    Sums<kRows, kVectors> sums;
    sums.multiply(depth, left, right.at(0, column));
    sums.each([&](Vec& sum, int r, int v) { write_vector<kWrite>(out.at(r, column).data + v * kLanes, sum); });
  }
}

constexpr int max_rows(int vectors) { return vectors == 1 || kLanes == 16 ? 10 : 6; }

// out (rows x columns) = or += left (rows x depth) times right (depth x columns), for depth >= 1.
template <Write kWrite, int kVectors = 2, int kRows = max_rows(kVectors), class Depth, class Callback = NoOp>
[[gnu::always_inline]] inline void multiply(Index rows, Index columns, Depth depth, Factor left, Factor right,
                                            Product out, Callback&& callback = {}) {
  // The last two blocks split the remaining rows evenly, since a block of few rows cannot hide multiply-add latency.
  for (; rows == kRows || rows >= 2 * kRows - 1; rows -= kRows) {
    multiply_rows<kWrite, kVectors, kRows>(columns, depth, left, right, out, callback);
    left = left.at(kRows, 0), out = out.at(kRows, 0);
  }
  if constexpr (kRows > 1)
    if (rows) multiply<kWrite, kVectors, kRows - 1>(rows, columns, depth, left, right, out, callback);
}

}  // namespace partwhole

// The register-blocked product of scattered rows and packed filters, for inference.
#pragma once

#include "runtime.h"

namespace partwhole {

// As many sums as leave registers for the operands.
constexpr int block_rows(int vectors) { return kLanes == 16 ? (vectors == 3 ? 8 : 12) : 12 / vectors; }

// Grows only, and is private to the thread.
inline float* scratch(Index size) {
  thread_local Buffer<float> buffer;
  if (buffer.size() < size) buffer = Buffer<float>(size);
  return buffer.data();
}

// The inputs of one output: `runs` stretches of `length` numbers, `stride` apart.
struct Patch {
  Index runs, length, stride;
};

// sums[row] = or += the patch at sources[row] times the filters.
template <int kVectors, int kRows>
[[gnu::noinline]] void dot_block(const float* const* sources, Patch patch, const float* filters, bool adding,
                                 Vec* sums) {
  Vec totals[kRows][kVectors];
  const float* from[kRows];
#pragma GCC unroll 12
  for (int r = 0; r < kRows; ++r) {
    from[r] = sources[r];
    for (int v = 0; v < kVectors; ++v) totals[r][v] = adding ? sums[r * kVectors + v] : Vec{};
  }
  for (Index start = 0, runs = patch.runs; runs; --runs, start += patch.stride)
    for (Index k = start, end = start + patch.length; k != end; ++k, filters += kVectors * kLanes) {
      Vec weights[kVectors];
      for (int v = 0; v < kVectors; ++v) weights[v] = load(filters + v * kLanes);
#pragma GCC unroll 12
      for (int r = 0; r < kRows; ++r)
        for (int v = 0; v < kVectors; ++v) totals[r][v] += from[r][k] * weights[v];
    }
#pragma GCC unroll 12
  for (int r = 0; r < kRows; ++r)
    for (int v = 0; v < kVectors; ++v) sums[r * kVectors + v] = totals[r][v];
}

// The last two blocks share the remaining rows, since a block of few rows cannot hide multiply-add latency.
template <int kVectors, int kRows = block_rows(kVectors)>
inline void dot_rows(Index rows, const float* const* sources, Patch patch, const float* filters, bool adding,
                     Vec* sums) {
  for (; rows == kRows || rows >= 2 * kRows - 1; rows -= kRows, sources += kRows, sums += kRows * kVectors)
    dot_block<kVectors, kRows>(sources, patch, filters, adding, sums);
  if constexpr (kRows > 1)
    if (rows) dot_rows<kVectors, kRows - 1>(rows, sources, patch, filters, adding, sums);
}

}  // namespace partwhole

// The Toom-Cook transform of one tile, between its pixels and its points. Every entry is a strip of channels.
#pragma once

#include <functional>

#include "convolution.h"

namespace partwhole {

// Along one axis. The points are p and -p for each of `pairs` values, and then up to two single ones. The row of -p is
// that of p with every odd column negated, so one set of products serves both.
struct Transform {
  Factor entries;  // (points, pixels)
  Index points, pixels, pairs;
  Index first_even;  // 1 if an odd number of columns was dropped from the front
};

// Transforms each of `lines` columns of `in` into that column of `out`.
template <Write kWrite, int kPairs, int kSingles>
struct AlongAxis {
  static constexpr int kRows = kPairs + kSingles;
  using Values = Sums<kRows, Strip::kVectors>;
  using Weights = float[kMaxPoints][kRows];

  static constexpr int point_of(int row) { return row < kPairs ? row : row + kPairs; }

  [[gnu::always_inline]] static void gather(const Transform& t, Weights& weights) {
#pragma GCC unroll 1
    for (Index pixel = 0; pixel < t.pixels; ++pixel)
      for (int r = 0; r < kRows; ++r) weights[pixel][r] = *t.entries.at(point_of(r), pixel).data;
  }

  // A nonzero `ahead` is a prefetch distance from each pixel.
  static void to_points(const Transform t, Index lines, Factor in, Product out, Index ahead) {
    Weights weights;
    gather(t, weights);
    for (; lines; --lines, in.data += in.column, out.data += out.column) {
      const auto add_alternate = [&](Index first, Values& sums) __attribute__((always_inline)) {
        sums.each([](Vec& sum, int, int) { sum = Vec{}; });
#pragma GCC unroll 1
        for (Index pixel = first; pixel < t.pixels; pixel += 2) {
          const float* from = in.data + pixel * in.row;
          __builtin_prefetch(from + ahead, 0, 2);
          sums.each([&](Vec& sum, int r, int v) { sum += weights[pixel][r] * load(from + v * kLanes); });
        }
      };
      Values even, odd;
      add_alternate(t.first_even, even);
      add_alternate(1 - t.first_even, odd);
      odd.each([&](Vec sum, int r, int v) {
        float* to = out.data + v * kLanes;
        write_vector<kWrite>(to + point_of(r) * out.row, even.values[r][v] + sum);
      });
      odd.each([&](Vec sum, int r, int v) {
        float* to = out.data + v * kLanes;
        if (r < kPairs) write_vector<kWrite>(to + (kPairs + r) * out.row, even.values[r][v] - sum);
      });
    }
  }

  // The adjoint.
  static void to_pixels(const Transform t, Index lines, Factor in, Product out, Index) {
    Weights weights;
    gather(t, weights);
    for (; lines; --lines, in.data += in.column, out.data += out.column) {
      const auto write_alternate = [&](Index first, auto combine) __attribute__((always_inline)) {
        Values points;
        points.each([&](Vec& value, int r, int v) {
          const float* from = in.data + v * kLanes;
          value = load(from + point_of(r) * in.row);
          if (r < kPairs) value = combine(value, load(from + (kPairs + r) * in.row));
        });
#pragma GCC unroll 1
        for (Index pixel = first; pixel < t.pixels; pixel += 2) {
          Vec sums[Strip::kVectors];
          points.each([&](Vec value, int r, int v) {
            sums[v] = r ? sums[v] + weights[pixel][r] * value : weights[pixel][r] * value;
          });
          for (int v = 0; v < Strip::kVectors; ++v)
            write_vector<kWrite>(out.data + pixel * out.row + v * kLanes, sums[v]);
        }
      };
      write_alternate(t.first_even, std::plus{});
      write_alternate(1 - t.first_even, std::minus{});
    }
  }
};

// Finds the instance of AlongAxis for the transform's counts.
template <bool kToPoints, Write kWrite, int kPairs = (kMaxPoints - 1) / 2, int kSingles = 2>
[[gnu::always_inline]] inline auto along_axis(const Transform& t) {
  using Found = AlongAxis<kWrite, kPairs, kSingles>;
  if constexpr (kPairs > 0 && kSingles == 2)
    if (t.pairs < kPairs) return along_axis<kToPoints, kWrite, kPairs - 1>(t);
  if constexpr (kSingles > 0 && kPairs + kSingles > 1)
    if (t.points < 2 * kPairs + kSingles) return along_axis<kToPoints, kWrite, kPairs, kSingles - 1>(t);
  if constexpr (kToPoints)
    return &Found::to_points;
  else
    return &Found::to_pixels;
}

template <bool kToPoints, Write kWrite>
[[gnu::noinline]] void transform(const Transform& y, const Transform& x, Factor in, Product out, Index ahead = 0) {
  alignas(64) float buffer[kMaxPoints * kMaxPoints * kStrip];
  const Product half{buffer, kMaxPoints * kStrip, kStrip};
  along_axis<kToPoints, Write::kSet>(y)(y, kToPoints ? x.pixels : x.points, in, half, ahead);
  along_axis<kToPoints, kWrite>(x)(x, kToPoints ? y.points : y.pixels, half.transposed(), out.transposed(), 0);
}

}  // namespace partwhole

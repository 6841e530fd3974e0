// One layer of a frozen network, directly or by Winograd tiles, with its pooling and activation fused.
#pragma once

#include "dot_products.h"
#include "frozen.h"

namespace partwhole {

// A task is this many pixels, or tiles. It is a multiple of every register block and pooling window.
constexpr Index kTaskRows = 48, kTaskTiles = 24;

// Scales, shifts and rectifies one vector of channels, and stores it in a pixel of the layer's output.
class Activation {
 public:
  Activation(const Layer& l, float* work, Index channel)
      : scale_(load(&l.affine[channel])),
        shift_(load(&l.affine[l.out.pixel + channel])),
        floor_(splat(l.rectify ? 0 : -__builtin_inff())),
        first_(work + l.out.offset + l.out.origin + channel),
        row_(l.out.row),
        pixel_(l.out.pixel) {}

  void operator()(Index y, Index x, Vec value) const {
    store(first_ + y * row_ + x * pixel_, maximum(floor_, value * scale_ + shift_));
  }

 private:
  const Vec scale_, shift_, floor_;
  float* const first_;
  const Index row_, pixel_;
};

// Computes `count` pooled pixels from `first`, for the blocks of channels in [block, end).
template <int kVectors>
void convolve_directly(const Layer& l, float* work, Index first, Index count, Index block, Index end) {
  const Index window = l.pool.y * l.pool.x, length = l.kernel.x * l.in.pixel, width = kVectors * kLanes;
  const float *sources[kTaskRows], *input = work + l.in.offset;
  Pair2 places[kTaskRows], place{first / l.out.width, first % l.out.width};
  for (Index n = 0, row = 0; n < count; ++n) {
    places[n] = place;
    // A window that overhangs the edge repeats its last pixel.
    for (Index y = place.y * l.pool.y; y < (place.y + 1) * l.pool.y; ++y)
      for (Index x = place.x * l.pool.x; x < (place.x + 1) * l.pool.x; ++x)
        sources[row++] = input + std::min(y, l.size.y - 1) * l.stride.y * l.in.row +
                         std::min(x, l.size.x - 1) * l.stride.x * l.in.pixel;
    if (++place.x == l.out.width) place = {place.y + 1, 0};
  }
  // Large filters go a row at a time, so that each stays in the cache for all the task's pixels.
  const Index runs = length * width > 16384 ? 1 : l.kernel.y;
  alignas(64) Vec sums[kTaskRows * kVectors];
  for (; block < end; ++block) {
    for (Index y = 0; y < l.kernel.y; y += runs) {
      const float* moved[kTaskRows];
      for (Index row = 0; y && row < count * window; ++row) moved[row] = sources[row] + y * l.in.row;
      dot_rows<kVectors>(count * window, y ? moved : sources, {runs, length, l.in.row},
                         &l.packed[(block * l.kernel.y + y) * length * width], y > 0, sums);
    }
    for (int v = 0; v < kVectors; ++v) {
      const Activation activate(l, work, block * width + v * kLanes);
      for (Index n = 0; n < count; ++n) {
        Vec value = sums[n * window * kVectors + v];
        for (Index k = 1; k < window; ++k) value = maximum(value, sums[(n * window + k) * kVectors + v]);
        activate(places[n].y, places[n].x, value);
      }
    }
  }
}

// The transforms along one axis (Lavin and Gray 2016). partwhole/_kernels/frozen.py has the filters'.
template <int kTile>
[[gnu::always_inline]] inline void transform_input(const Vec* d, Index from, Vec* t, Index to) {
  const Vec d0 = d[0], d1 = d[from], d2 = d[2 * from], d3 = d[3 * from];
  if constexpr (kTile == 2) {
    t[0] = d0 - d2, t[to] = d1 + d2, t[2 * to] = d2 - d1, t[3 * to] = d1 - d3;
  } else {
    const Vec d4 = d[4 * from], a = d4 - 4 * d2, b = d3 - 4 * d1, c = d4 - d2, e = 2 * (d3 - d1);
    t[0] = 4 * d0 - 5 * d2 + d4, t[to] = a + b, t[2 * to] = a - b, t[3 * to] = c + e, t[4 * to] = c - e;
    t[5 * to] = 4 * d1 - 5 * d3 + d[5 * from];
  }
}

template <int kTile>
[[gnu::always_inline]] inline void transform_output(const Vec* m, Index from, Vec* y, Index to) {
  const Vec sum = m[from] + m[2 * from], difference = m[from] - m[2 * from];
  if constexpr (kTile == 2) {
    y[0] = m[0] + sum, y[to] = difference - m[3 * from];
  } else {
    const Vec far_sum = m[3 * from] + m[4 * from], far_difference = m[3 * from] - m[4 * from];
    y[0] = m[0] + sum + far_sum, y[to] = difference + 2 * far_difference, y[2 * to] = sum + 4 * far_sum;
    y[3 * to] = difference + 8 * far_difference + m[5 * from];
  }
}

// Pools and stores one tile of results, whose first pixel is `corner`.
template <int kTile>
[[gnu::always_inline]] inline void store_tile(const Layer& l, const Vec (&tile)[kTile][kTile], Pair2 corner,
                                              const Activation& activate) {
  const Index rows = std::min<Index>(kTile, l.size.y - corner.y), columns = std::min<Index>(kTile, l.size.x - corner.x);
  if (l.pool.y * l.pool.x == 1) {
    for (Index y = 0; y < rows; ++y)
      for (Index x = 0; x < columns; ++x) activate(corner.y + y, corner.x + x, tile[y][x]);
    return;
  }
  const Index down = l.pool.y - 1, right = l.pool.x - 1;  // each 0 or 1
  for (Index y = 0; y < rows; y += l.pool.y)
    for (Index x = 0; x < columns; x += l.pool.x) {
      const Index y1 = std::min(y + down, rows - 1), x1 = std::min(x + right, columns - 1);
      activate((corner.y + y) >> down, (corner.x + x) >> right,
               maximum(maximum(tile[y][x], tile[y][x1]), maximum(tile[y1][x], tile[y1][x1])));
    }
}

// Computes `count` tiles from `first`, for the blocks of channels in [block, end).
template <int kVectors, int kTile>
void convolve_tiles(const Layer& l, float* work, Index first, Index count, Index block, Index end) {
  constexpr int kSide = kTile + 2, kPoints = kSide * kSide;
  // Odd distances between the points spread them over the cache's sets.
  const Index depth = l.in.pixel / kLanes, in_step = (count * depth) | 1, out_step = (count * kVectors) | 1;
  Vec* const inputs = reinterpret_cast<Vec*>(scratch(kPoints * (in_step + out_step) * kLanes));
  Vec* const products = inputs + kPoints * in_step;

  Pair2 corners[kTaskTiles];
  const Index across = ceil_div(l.size.x, kTile), row = l.in.row / kLanes;
  for (Index n = 0; n < count; ++n) {
    corners[n] = {(first + n) / across * kTile, (first + n) % across * kTile};
    const Vec* pixels = reinterpret_cast<Vec*>(work + l.in.offset) + corners[n].y * row + corners[n].x * depth;
    for (Index c = 0; c < depth; ++c) {
      Vec half[kSide][kSide];
      for (int x = 0; x < kSide; ++x) transform_input<kTile>(pixels + x * depth + c, row, &half[0][x], kSide);
      for (int y = 0; y < kSide; ++y)
        transform_input<kTile>(half[y], 1, inputs + y * kSide * in_step + n * depth + c, in_step);
    }
  }
  for (; block < end; ++block) {
    for (Index point = 0; point < kPoints; ++point) {
      const float* sources[kTaskTiles];
      for (Index n = 0; n < count; ++n) sources[n] = reinterpret_cast<float*>(inputs + point * in_step + n * depth);
      dot_rows<kVectors>(count, sources, {1, l.in.pixel, 0},
                         &l.packed[(block * kPoints + point) * l.in.pixel * kVectors * kLanes], false,
                         products + point * out_step);
    }
    for (int v = 0; v < kVectors; ++v) {
      const Activation activate(l, work, (block * kVectors + v) * kLanes);
      for (Index n = 0; n < count; ++n) {
        Vec half[kTile][kSide], tile[kTile][kTile];
        for (int x = 0; x < kSide; ++x)
          transform_output<kTile>(products + x * out_step + n * kVectors + v, kSide * out_step, &half[0][x], kSide);
        for (int y = 0; y < kTile; ++y) transform_output<kTile>(half[y], 1, tile[y], 1);
        store_tile(l, tile, corners[n], activate);
      }
    }
  }
}

}  // namespace partwhole

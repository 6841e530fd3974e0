// Workspace for a convolution's transformed tensors, and the matrix product between them.
#pragma once

#include "convolution.h"
#include "runtime.h"

namespace partwhole {

enum class Order { kRows, kStrips, kGrids };  // which of a Points' entries are contiguous

// One matrix for each point of a tile's grid. Its columns are strips.
class Points {
 public:
  static constexpr Index kCachedFloats = 3 << 18;

  // The memory is kept between calls, one buffer for each slot: allocating it again would cost more than the
  // transforms. An odd number of strips between rows and between points spreads them over the cache's sets.
  Points(int slot, const Convolution& c, Index rows, Index columns, Order order) : per_row_(c.x.output.columns) {
    thread_local Buffer<float> buffers[4];
    const Index points = c.y.output.columns * per_row_, strips = columns / kStrip, row = (strips | 1) * kStrip;
    stride_ = order == Order::kRows ? (rows | 1) * row : ((rows * strips) | 1) * kStrip;
    large_ = points * stride_ > kCachedFloats;
    if (buffers[slot].size() < points * stride_) {
      buffers[slot] = Buffer<float>();  // free the old buffer first, to lower the peak memory
      buffers[slot] = Buffer<float>(points * stride_);
    }
    float* data = buffers[slot].data();
    if (order == Order::kGrids && large_)
      first_ = {data, strips * points * kStrip, points * kStrip}, stride_ = kStrip;
    else
      first_ = order == Order::kRows ? Product{data, row, kStrip} : Product{data, kStrip, rows * kStrip};
  }

  // Whether it is too large to stay in cache. If so, it is written with non-temporal stores and prefetched.
  bool large() const { return large_; }
  Index stride() const { return stride_; }

  Product matrix(Index point) const { return {first_.data + point * stride_, first_.row, first_.column}; }
  Factor scalars(Index point) const { return {matrix(point).data, first_.row, 1}; }  // needs Order::kRows
  Product grid(Index row, Index strip) const { return {first_.at(row, strip).data, per_row_ * stride_, stride_}; }

 private:
  Product first_;
  Index stride_, per_row_;
  bool large_;
};

// Prefetches the next point's matrices a few cache lines at a time, while this point's are multiplied.
class Prefetcher {
 public:
  Prefetcher(Index point, std::initializer_list<const Points*> operands) {
    for (const Points* operand : operands)
      if (operand->large()) spans_[count_++] = {operand->matrix(point + 1).data, operand->stride() / kLine};
  }

  void spread_over(Index calls) {
    for (const Span& span : spans_) lines_per_call_ += span.lines;
    lines_per_call_ = ceil_div(lines_per_call_, calls);
  }

  void operator()() {
    if (!count_) return;
    Span& span = spans_[count_ - 1];
    const Index lines = std::min(lines_per_call_, span.lines);
    for (Index line = 0; line < lines; ++line) __builtin_prefetch(span.next + line * kLine, 0, 2);
    span.next += lines * kLine, span.lines -= lines;
    if (!span.lines) --count_;
  }

 private:
  static constexpr Index kLine = 16;  // floats in a cache line
  struct Span {
    const float* next;
    Index lines;
  } spans_[3] = {};
  Index count_ = 0, lines_per_call_ = 0;
};

// `left` is in Order::kRows, or the transpose of that, and `right` in Order::kStrips.
template <Write kWrite>
[[gnu::noinline]] void multiply_prefetching(Index rows, Index strips, Index depth, Factor left, Factor right,
                                            Product out, Prefetcher prefetcher) {
  prefetcher.spread_over(ceil_div(rows, max_rows(2)) * strips);
  // Compile-time strides become immediate offsets, which saves two instructions per step.
  right.row = kStrip;
  if (left.column == 1)
    multiply<kWrite>(rows, strips, LargeDepth{depth}, {left.data, left.row, 1}, right, out, prefetcher);
  else
    multiply<kWrite>(rows, strips, LargeDepth{depth}, {left.data, 1, left.column}, right, out, prefetcher);
}

inline auto multiplier(bool adding, bool streaming) {
  return adding      ? multiply_prefetching<Write::kAdd>
         : streaming ? multiply_prefetching<Write::kStream>
                     : multiply_prefetching<Write::kSet>;
}

}  // namespace partwhole

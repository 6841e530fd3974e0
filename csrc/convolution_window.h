// Moving one tile between a tensor's pixels and its grid of Toom-Cook points.
#pragma once

#include "convolution.h"

namespace partwhole {

// out[i][j] = the sum over a and b of y[i][a] x[j][b] in[a][b], where each entry is a strip.
// A nonzero `ahead` is a prefetch distance from each entry of `in`.
template <Write kWrite>
[[gnu::noinline]] void transform(const Matrix& y, const Matrix& x, Factor in, Product out, Index ahead) {
  alignas(64) float buffer[kMaxPoints * kMaxPoints * kStrip];
  const Product half{buffer, kMaxPoints * kStrip, kStrip};
  multiply<Write::kSet>(y.rows, x.columns, y.columns, y.entries, in, half, [&, row = ahead ? 0 : y.columns]() mutable {
    if (row == y.columns) return;
    for (Index column = 0; column < x.columns; ++column) __builtin_prefetch(in.at(row, column).data + ahead, 0, 2);
    ++row;
  });
  multiply<kWrite>(x.rows, y.rows, x.columns, x.entries, half.transposed(), out.transposed());
}

// Evenly spaced pixels of one item of a tensor, with a strip of channels in the lanes. It may overhang the
// tensor on any side, and reads zeros there.
class Window {
 public:
  struct Along {
    Index first, step;
    Matrix transform;  // (points, pixels)
  };

  Window(const Tensor& tensor, Index item, Index channel, const Along& y, const Along& x)
      : y_(y.transform),
        x_(x.transform),
        rows_(inside(y, tensor.size[2])),
        columns_(inside(x, tensor.size[3])),
        lanes_(std::min<Index>(kStrip, tensor.size[1] - channel)),
        lane_stride_(tensor.stride[1]),
        empty_(item >= tensor.size[0] || rows_.count <= 0 || columns_.count <= 0) {
    if (empty_) return;
    // Pixels outside contribute nothing, so their columns of the transforms are dropped.
    y_ = {y_.entries.at(0, rows_.first), y_.rows, rows_.count};
    x_ = {x_.entries.at(0, columns_.first), x_.rows, columns_.count};
    const Index* stride = tensor.stride;
    pixels_ = {tensor.data + item * stride[0] + channel * stride[1] + (y.first + rows_.first * y.step) * stride[2] +
                   (x.first + columns_.first * x.step) * stride[3],
               y.step * stride[2], x.step * stride[3]};
  }

  // `ahead` is the distance to the same pixels of the next window to be read, or zero.
  void read(Product points, bool streaming, Index ahead) {
    Factor pixels = pixels_;
    if (empty_) {
      y_.columns = x_.columns = 1, copy_[0][0] = Strip{}, pixels = copied();
    } else if (!has_whole_strips()) {
      if (lanes_ < kStrip) std::fill_n(copy_[0], y_.columns * kMaxPoints, Strip{});
      for_values([](float& copy, float pixel) { copy = pixel; });
      pixels = copied();
    }
    (streaming ? transform<Write::kStream> : transform<Write::kSet>)(y_, x_, pixels, points,
                                                                     has_whole_strips() ? ahead : 0);
  }

  // The adjoint of read.
  void write(Factor points, bool adding) {
    if (empty_) return;
    if (has_whole_strips())
      return (adding ? transform<Write::kAdd> : transform<Write::kSet>)(y_.transposed(), x_.transposed(), points,
                                                                        pixels_, 0);
    transform<Write::kSet>(y_.transposed(), x_.transposed(), points, copied(), 0);
    if (adding)
      for_values([](float copy, float& pixel) { pixel += copy; });
    else
      for_values([](float copy, float& pixel) { pixel = copy; });
  }

 private:
  static Range inside(const Along& along, Index size) {
    const Index first = ceil_div(std::max<Index>(-along.first, 0), along.step);
    return {first, std::min(along.transform.columns, ceil_div(size - along.first, along.step)) - first};
  }

  bool has_whole_strips() const { return lanes_ == kStrip && lane_stride_ == 1; }
  Product copied() { return {copy_[0][0].lanes(), kMaxPoints * kStrip, kStrip}; }

  template <class Visitor>
  void for_values(Visitor visit) {
    const auto visit_lanes = [&](auto lanes) {
      for (Index a = 0; a < y_.columns; ++a)
        for (Index b = 0; b < x_.columns; ++b) {
          float *copy = copy_[a][b].lanes(), *pixel = pixels_.at(a, b).data;
          for (Index lane = 0; lane < lanes; ++lane) visit(copy[lane], pixel[lane * lane_stride_]);
        }
    };
    lanes_ == kStrip ? visit_lanes(std::integral_constant<Index, kStrip>{}) : visit_lanes(lanes_);
  }

  Matrix y_, x_;
  const Range rows_, columns_;
  const Index lanes_, lane_stride_;
  const bool empty_;
  Product pixels_{};
  alignas(64) Strip copy_[kMaxPoints][kMaxPoints];
};

}  // namespace partwhole

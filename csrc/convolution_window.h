// Moving one tile between a tensor's pixels and its grid of Toom-Cook points.
#pragma once

#include "convolution_transform.h"

namespace partwhole {

// Evenly spaced pixels of one item of a tensor, with a strip of channels in the lanes. It may overhang the
// tensor on any side, and reads zeros there.
class Window {
 public:
  struct Along {
    Index first, step;
    Matrix transform;  // (points, pixels)
  };

  Window(const Tensor& tensor, Index item, Index channel, const Along& y, const Along& x)
      : rows_(inside(y, tensor.size[2])),
        columns_(inside(x, tensor.size[3])),
        lanes_(std::min<Index>(kStrip, tensor.size[1] - channel)),
        lane_stride_(tensor.stride[1]),
        empty_(item >= tensor.size[0] || rows_.count <= 0 || columns_.count <= 0) {
    y_ = cropped(y.transform, empty_ ? Range{0, 1} : rows_), x_ = cropped(x.transform, empty_ ? Range{0, 1} : columns_);
    if (empty_) return;
    const Index* stride = tensor.stride;
    pixels_ = {tensor.data + item * stride[0] + channel * stride[1] + (y.first + rows_.first * y.step) * stride[2] +
                   (x.first + columns_.first * x.step) * stride[3],
               y.step * stride[2], x.step * stride[3]};
  }

  // `ahead` is the distance to the same pixels of the next window to be read, or zero.
  void read(Product points, bool streaming, Index ahead) {
    Factor pixels = pixels_;
    if (empty_) {
      copy_[0][0] = Strip{}, pixels = copied();
    } else if (!has_whole_strips()) {
      if (lanes_ < kStrip) std::fill_n(copy_[0], y_.pixels * kMaxPoints, Strip{});
      for_values([](float& copy, float pixel) { copy = pixel; });
      pixels = copied();
    }
    (streaming ? transform<true, Write::kStream> : transform<true, Write::kSet>)(y_, x_, pixels, points,
                                                                                 has_whole_strips() ? ahead : 0);
  }

  // The adjoint of read.
  void write(Factor points, bool adding) {
    if (empty_) return;
    if (has_whole_strips())
      return (adding ? transform<false, Write::kAdd> : transform<false, Write::kSet>)(y_, x_, points, pixels_, 0);
    transform<false, Write::kSet>(y_, x_, points, copied(), 0);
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

  // Pixels outside the tensor contribute nothing, so their columns are dropped.
  static Transform cropped(const Matrix& matrix, Range pixels) {
    return {matrix.entries.at(0, pixels.first), matrix.rows, pixels.count, matrix.pairs, pixels.first % 2};
  }

  bool has_whole_strips() const { return lanes_ == kStrip && lane_stride_ == 1; }
  Product copied() { return {copy_[0][0].lanes(), kMaxPoints * kStrip, kStrip}; }

  template <class Visitor>
  void for_values(Visitor visit) {
    const auto visit_lanes = [&](auto lanes) {
      for (Index a = 0; a < y_.pixels; ++a)
        for (Index b = 0; b < x_.pixels; ++b) {
          float *copy = copy_[a][b].lanes(), *pixel = pixels_.at(a, b).data;
          for (Index lane = 0; lane < lanes; ++lane) visit(copy[lane], pixel[lane * lane_stride_]);
        }
    };
    lanes_ == kStrip ? visit_lanes(std::integral_constant<Index, kStrip>{}) : visit_lanes(lanes_);
  }

  Transform y_, x_;
  const Range rows_, columns_;
  const Index lanes_, lane_stride_;
  const bool empty_;
  Product pixels_{};
  alignas(64) Strip copy_[kMaxPoints][kMaxPoints];
};

}  // namespace partwhole

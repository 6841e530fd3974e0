// Two-dimensional convolution by Toom-Cook (Winograd) tiles, for any stride.
#pragma once

#include <vector>

#include "matmul.h"

namespace partwhole {

constexpr Index kMaxPoints = 10;  // interpolation points per axis; more lose too much float32 precision

struct Range {
  Index first, count;
};

struct Matrix {
  Factor entries;
  Index rows, columns;
  Index pairs;  // of interpolation points that are each other's negatives

  Matrix transposed() const { return {entries.transposed(), columns, rows, pairs}; }
};

// Along one axis, a convolution of stride s is the sum of s convolutions of stride one, its phases.
// A tile of results is output * (sum over phases of (filter * taps) . (data * pixels)).
struct Axis {
  std::vector<Matrix> data, filter;  // for each phase: (points, points) and (points, taps)
  Matrix output;                     // (tile size, the first phase's points); later ones may have one fewer
  Index padding;
};

// (items, channels, height, width), with any strides.
struct Tensor {
  float* data;
  Index size[4], stride[4];
};

struct Convolution {
  Axis y, x;
  Tensor images, filters, results;
};

void convolve(const Convolution& convolution, Index threads);

// Reads the output's gradient from `results`. A gradient without data is not computed.
// The filters' gradient may have its axes in any order, but no gaps.
void convolve_backward(const Convolution& convolution, const Tensor& images_grad, const Tensor& filters_grad,
                       Index threads);

}  // namespace partwhole

// A network's first convolution, whose input has too few channels for Toom-Cook tiles to help. Writing its large
// output is the bottleneck, so the bias and the ReLU are fused into that write.
#pragma once

#include "simd.h"

namespace partwhole {

// All arrays are contiguous. A patch is (channels, kernel height, kernel width) pixels, then a 1 for the
// bias.
struct FirstLayer {
  const float* images;  // (batch, channels, height, width), already padded
  Index batch, channels, height, width, kernel_height, kernel_width, y_stride, x_stride;
  float* results;  // (batch, rows, columns, outputs), aligned, where outputs is a multiple of kStrip
  Index rows, columns, outputs;
  bool rectify;

  Index patch() const { return channels * kernel_height * kernel_width + 1; }
};

// filters is (patch, outputs).
void first_layer(const FirstLayer& layer, const float* filters);

// Adds to partial, (groups, patch, outputs), whose sum over groups is the filters' gradient.
// Reads layer.results only for the ReLU's mask.
void first_layer_backward(const FirstLayer& layer, const float* results_grad, float* partial, Index groups);

}  // namespace partwhole

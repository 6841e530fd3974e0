// Max pooling, batch normalisation by the batch's own statistics, and a ReLU, as one layer.
#pragma once

#include "simd.h"

namespace partwhole {

// Tensors are dense and channels last, and the channels fill whole vectors.
struct BatchNorm {
  const float* images;
  Index batch, height, width, channels;
  Index pool_height, pool_width;  // 1 or 2; a window may overhang the bottom and the right
  float* pooled;                  // the images themselves if the window is one pixel
  const float *weight, *bias;
  float *mean, *variance;  // the biased variance
  float epsilon;
};

// Writes `pooled`, `mean` and `variance` too, which the backward pass reads.
void batch_norm(const BatchNorm& layer, float* results);
void batch_norm_backward(const BatchNorm& layer, const float* results_grad, float* images_grad, float* weight_grad,
                         float* bias_grad);

}  // namespace partwhole

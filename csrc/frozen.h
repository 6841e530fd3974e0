// A whole network for inference, on packed weights: convolutions, and then any pooling, squash and routing.
// It takes one image at a time, channels last, so that the activations stay in the core's own cache.
#pragma once

#include <mutex>
#include <vector>

#include "runtime.h"

namespace partwhole {

struct Pair2 {
  Index y, x;
};

// A convolution, max pooling, a scale and a shift for each channel, and a ReLU, in that order.
struct LayerSpec {
  // (points, outputs, height, width, inputs). With Winograd tiles, each point has transformed 1x1 filters.
  const float* filters;
  const float *scales, *shifts;
  Index outputs;
  Pair2 kernel, stride, padding, pool;
  Index tile;  // 2 or 4 for Winograd's F(tile, 3), or 0 for the direct form
  bool rectify;
};

struct HeadSpec {
  Index capsule_dim;    // the last layer's channels are squashed in runs of this many, unless it is 0
  const float* weight;  // (children, parents, parent_dim, capsule_dim), or null for no routing
  Index parents, parent_dim, iterations;
};

// Where a layer's input lies in the workspace. A border of zeros covers the padding and any overhanging tile.
struct Plane {
  Index offset, height, width, channels;
  Index pixel, row, origin;  // the strides, and the first true pixel's distance from `offset`
};

struct Layer : LayerSpec {
  Plane in, out;
  Pair2 size;     // of the convolution's result, before pooling
  Index vectors;  // in a block of output channels
  Buffer<float> packed, affine;
  bool pools_globally = false;  // after this layer
  Plane pooled;
};

class FrozenNetwork {
 public:
  // Pixels become `pixel * gain + offset`, by channel. `global_pool` is the layer that it follows, or -1.
  FrozenNetwork(Index channels, Pair2 size, std::vector<float> gains, std::vector<float> offsets,
                const std::vector<LayerSpec>& layers, Index global_pool, HeadSpec head);

  // Images are dense (batch, channels, height, width). `outputs` gets the last layer's (batch, rows, columns,
  // channels) or, with routing, the parents, whose lengths go to `lengths`. Any thread may call it.
  void run(const float* images, Index batch, float* outputs, float* lengths, Index threads);

 private:
  struct Lease;
  void run_image(const float* image, float* work, float* outputs, float* lengths, Index threads) const;

  std::vector<float> gains_, offsets_;
  std::vector<Layer> layers_;
  HeadSpec head_;
  Buffer<float> routing_weight_;
  Index children_ = 0, routing_offset_ = 0, work_size_ = 0;
  std::mutex mutex_;
  std::vector<Buffer<float>> idle_;  // workspaces, whose borders stay zero between calls
};

}  // namespace partwhole

// EM routing of votes for a frame, without gradients: `frame_routing` in partwhole/_reference/voting.py.
#pragma once

#include <array>

#include "simd.h"

namespace partwhole {

using Frame = std::array<float, 4>;  // x, y, angle in degrees, and log scale

struct FrameRouting {
  Index batch, cells, hypotheses, classes, wholes, window, iterations;
  const float* log_probs;     // (batch, cells, hypotheses, classes)
  const float *means, *stds;  // (batch, cells, hypotheses, 4)
  const Index* parts;         // (batch, wholes, window): each whole's cells, or -1 outside the grid
  Frame seed_variance;        // which widens the votes, six times less in each iteration
  float log_scale;            // of a Gaussian's density, relative to a uniform guess, at unit variance
  float outlier_density, class_temperature, epsilon;
  float* frames;       // (batch, wholes, 4): the initial frames, which are moved in place
  float* spreads;      // (batch, wholes, 4)
  float* class_probs;  // (batch, wholes, classes)
  float* likelihoods;  // (batch, wholes, hypotheses, window)
  float* presences;    // (batch, wholes, window)
};

void route_frames(const FrameRouting& routing);

}  // namespace partwhole

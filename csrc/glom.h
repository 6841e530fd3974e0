// One update step of GLOM, without gradients: `Network.forward` in partwhole/models/glom/network.py.
#pragma once

#include <vector>

#include "attention.h"

namespace partwhole {

struct DenseLayer {
  const float *weight, *bias;  // (inputs, outputs) and (outputs,)
  Index inputs, outputs;       // multiples of kStrip
};
using Mlp = std::vector<DenseLayer>;  // with a ReLU between layers

struct GlomLevel {
  Mlp upward, downward;  // into this level; empty for the lowest, and for one with no top-down prediction
  float bottom_up, top_down, persistence, lateral;
  const float* phases;  // (columns, dim): the cosine and sine that rotate each pair of coordinates
  Attention attention;  // `glom_step` sets its `states`, `means` and `log_totals`
};

// `encoded` is (columns, dim), and the states are (levels, columns, dim). The first step has no `previous`.
void glom_step(const std::vector<GlomLevel>& levels, const float* encoded, const float* previous, float* states);

}  // namespace partwhole

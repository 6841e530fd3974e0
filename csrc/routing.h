// Dynamic routing (Sabour et al. 2017, procedure 1), fused so that the votes are never stored.
#pragma once

#include "simd.h"

namespace partwhole {

// All arrays are contiguous, and every size is at least one.
struct Routing {
  Index batch, n_in, n_out, d_out, d_in, iterations;
  const float* children;  // (batch, n_in, d_in)
  const float* weight;    // (n_in, n_out, d_out, d_in)
  // Each iteration's parents before the squash: written forward, and all that backward needs.
  float* totals;  // room for (iterations, batch rounded up to whole strips, n_out, d_out)
  // Zero for dynamic routing. For attention routing, logits use this multiple of the totals instead of their squash.
  float attention;
};

// parents is (batch, n_out, d_out). couplings is (batch, n_in, n_out), or null.
void route(const Routing& routing, float* parents, float* couplings);

// Any pointer but parents_grad may be null.
void route_backward(const Routing& routing, const float* parents_grad, const float* couplings_grad,
                    float* children_grad, float* weight_grad);

}  // namespace partwhole

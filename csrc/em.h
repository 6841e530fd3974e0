// One iteration of EM routing (Hinton et al. 2018): the E-step, and the sums that the next M-step needs.
// Each vote is recomputed from its pose and matrix, and lives only while its child is being assigned.
#pragma once

#include "simd.h"

namespace partwhole {

constexpr Index kPose = 16;  // a 4x4 matrix
// Rows per parent. A Gaussian has 16 means, 16 halved precisions and a log weight. The M-step's sums over children
// have 16 weighted differences (vote - mean), 16 weighted squared differences and the total weight.
constexpr Index kRows = 2 * kPose + 1;

// All arrays are contiguous. Each SIMD lane holds one parent type, and the types fill `blocks` vectors.
struct Em {
  Index batch, children, positions, slots, blocks;
  const float* poses;        // (batch, children, 16)
  const float* activations;  // (batch, children)
  const float* weight;       // (slots, blocks, 16, lanes)
  const float* offsets;      // (slots, 16), added to the votes
  const float* gaussians;    // (batch, positions, blocks, kRows, lanes)
  const Index* starts;       // (children + 1): where each child's edges begin
  const Index* edges;        // position * slots + slot, for each window that holds the child
};

// sums, shaped as the Gaussians, must start at zero. assignments is (batch, positions, slots, blocks, lanes), or null.
void em_round(const Em& em, float* sums, float* assignments);

// gaussians_grad and weight_grads (groups, *weight's shape) must start at zero. Each group sums part of the batch.
void em_round_backward(const Em& em, const float* sums_grad, float* poses_grad, float* activations_grad,
                       float* gaussians_grad, float* weight_grads, Index groups);

}  // namespace partwhole

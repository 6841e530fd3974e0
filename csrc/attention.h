// Neighbourhood attention over packed columns. No weights are stored: the backward pass recomputes them.
#pragma once

#include "simd.h"

namespace partwhole {

// Column x attends to grid[places[x] + step] for each step, unless that is -1. The grid is padded so that every
// step stays inside it, and the steps are symmetric: y is a neighbour of x if and only if x is one of y.
struct Attention {
  Index columns, dim;   // dim is a multiple of kStrip
  const float* states;  // (columns, dim)
  const Index *grid, *places, *steps;
  Index step_count;
  float beta;
  float* means;       // (columns, dim)
  float* log_totals;  // (columns,): the logsumexp of each column's logits
};

void attend(const Attention& attention);

// beta_grads has a term for each column, which the caller sums, so the result is independent of the thread count.
void attend_backward(const Attention& attention, const float* means_grad, float* states_grad, float* beta_grads);

}  // namespace partwhole

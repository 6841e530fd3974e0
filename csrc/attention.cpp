#include "attention.h"

#include <cmath>

#include "runtime.h"

namespace partwhole {
namespace {

constexpr Index kColumnsPerTask = 32;
constexpr int kTogether = 4;  // dot products computed at once, to hide the latency of multiply-add

// Per-thread scratch: one column's neighbour indices, and five rows with a float for each neighbour.
struct Neighbours {
  const Attention& a;
  const Index room;
  Buffer<Index> indices;
  Buffer<float> numbers;
  Index count = 0;

  explicit Neighbours(const Attention& a)
      : a(a), room(round_up(a.step_count + kTogether, kLanes)), indices(room), numbers(5 * room) {}

  float* row(int number) const { return &numbers[number * room]; }

  void move_to(Index column) {
    const Index* centre = a.grid + a.places[column];
    Index found = 0;
    for (Index k = 0; k < a.step_count; ++k) found += (indices[found] = centre[a.steps[k]]) >= 0;
    std::fill_n(&indices[count = found], kTogether, column);  // valid padding, since dots() reads past count
  }

  // to[k] = vector · table[neighbour k]
  void dots(const float* vector, const float* table, float* to) const {
    for (Index k = 0; k < count; k += kTogether) {
      Vec sums[kTogether] = {};
      for (Index d = 0; d < a.dim; d += kLanes)
        for (int j = 0; j < kTogether; ++j) sums[j] += load(vector + d) * load(table + indices[k + j] * a.dim + d);
      for (int j = 0; j < kTogether; ++j) to[k + j] = sum_of(sums[j]);
    }
  }

  // to += the sum of weights[k] table[neighbour k]
  void add_mixture(const float* weights, const float* table, float* to) const {
    Index d = 0;
    for (; d + Pack<8>::kSize <= a.dim; d += Pack<8>::kSize) add_mixture<Pack<8>>(weights, table + d, to + d);
    for (; d + Pack<4>::kSize <= a.dim; d += Pack<4>::kSize) add_mixture<Pack<4>>(weights, table + d, to + d);
    for (; d < a.dim; d += kStrip) add_mixture<Strip>(weights, table + d, to + d);
  }

  template <class Piece>
  void add_mixture(const float* weights, const float* table, float* to) const {
    Piece sum = *reinterpret_cast<Piece*>(to);
    for (Index k = 0; k < count; ++k) sum += *reinterpret_cast<const Piece*>(table + indices[k] * a.dim) * weights[k];
    *reinterpret_cast<Piece*>(to) = sum;
  }
};

template <class Body>
void each_column(const Attention& a, Body body) {
  parallel_workers(ceil_div(a.columns, kColumnsPerTask), [&] {
    return [&, near = Neighbours(a)](Index task) mutable {
      for (Index x = task * kColumnsPerTask; x < std::min((task + 1) * kColumnsPerTask, a.columns); ++x) {
        near.move_to(x);
        body(x, near);
      }
    };
  });
}

}  // namespace

void attend(const Attention& a) {
  each_column(a, [&](Index x, const Neighbours& near) {
    float *weights = near.row(0), *mean = a.means + x * a.dim;
    near.dots(a.states + x * a.dim, a.states, weights);
    float top = -INFINITY, total = 0;
    for (Index k = 0; k < near.count; ++k) top = std::max(top, weights[k] *= a.beta);
    for (Index k = 0; k < near.count; k += kLanes) store(weights + k, exp_of_negative(load(weights + k) - top));
    for (Index k = 0; k < near.count; ++k) total += weights[k];
    for (Index k = 0; k < near.count; k += kLanes) store(weights + k, load(weights + k) / total);
    std::fill_n(mean, a.dim, 0.f);
    near.add_mixture(weights, a.states, mean);
    a.log_totals[x] = top + std::log(total);
  });
}

// Neighbourhoods are symmetric, so each column gathers its gradient instead of scattering to its neighbours.
// No two threads write the same row.
void attend_backward(const Attention& a, const float* means_grad, float* states_grad, float* beta_grads) {
  Buffer<float> expected(a.columns);  // dot(means_grad, means): the term that the softmax's gradient subtracts
  parallel_for(a.columns, [&](Index x) {
    Vec sum{};
    for (Index d = x * a.dim; d < (x + 1) * a.dim; d += kLanes) sum += load(means_grad + d) * load(a.means + d);
    expected[x] = sum_of(sum);
  });

  each_column(a, [&](Index x, const Neighbours& near) {
    float *cosines = near.row(0), *outward = near.row(1), *inward = near.row(2);
    float *their_logs = near.row(3), *their_weights = near.row(4), *grad = states_grad + x * a.dim;
    near.dots(a.states + x * a.dim, a.states, cosines);
    near.dots(means_grad + x * a.dim, a.states, outward);
    near.dots(a.states + x * a.dim, means_grad, inward);
    for (Index k = 0; k < near.count; ++k) {
      their_logs[k] = a.log_totals[near.indices[k]];
      inward[k] -= expected[near.indices[k]];
    }
    for (Index k = 0; k < near.count; k += kLanes) {
      const Vec logits = load(cosines + k) * a.beta;
      const Vec own = exp_of_negative(logits - a.log_totals[x]) * (load(outward + k) - expected[x]);
      const Vec theirs = exp_of_negative(logits - load(their_logs + k));
      store(their_weights + k, theirs);
      store(outward + k, own * load(cosines + k));
      store(inward + k, (own + theirs * load(inward + k)) * a.beta);
    }
    beta_grads[x] = 0;
    for (Index k = 0; k < near.count; ++k) beta_grads[x] += outward[k];
    std::fill_n(grad, a.dim, 0.f);
    near.add_mixture(inward, a.states, grad);
    near.add_mixture(their_weights, means_grad, grad);
  });
}

}  // namespace partwhole

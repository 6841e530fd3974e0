#include "attention.h"

#include <cmath>

#include "runtime.h"

namespace partwhole {
namespace {

constexpr Index kColumnsPerTask = 32;
constexpr int kDotsAtOnce = 4;  // dot products computed at once, to hide the latency of multiply-add

// Per-thread scratch: one column's neighbour indices, and five rows with a float for each neighbour.
struct Neighbours {
  const Attention& a;
  const Index capacity;
  Buffer<Index> indices;
  Buffer<float> numbers;
  Index count = 0;

  explicit Neighbours(const Attention& a)
      : a(a), capacity(round_up(a.step_count + kDotsAtOnce, kLanes)), indices(capacity), numbers(5 * capacity) {}

  float* row(int number) const { return &numbers[number * capacity]; }

  void move_to(Index column) {
    const Index* centre = a.grid + a.places[column];
    Index found = 0;
    for (Index k = 0; k < a.step_count; ++k) found += (indices[found] = centre[a.steps[k]]) >= 0;
    std::fill_n(&indices[count = found], kDotsAtOnce, column);  // valid padding, since dots() reads past count
  }

  // to[k] = vector · table[neighbour k]
  void dots(const float* vector, const float* table, float* to) const {
    for (Index k = 0; k < count; k += kDotsAtOnce) {
      Vec sums[kDotsAtOnce] = {};
      for (Index d = 0; d < a.dim; d += kLanes)
        for (int j = 0; j < kDotsAtOnce; ++j) sums[j] += load(vector + d) * load(table + indices[k + j] * a.dim + d);
      for (int j = 0; j < kDotsAtOnce; ++j) to[k + j] = sum_of(sums[j]);
    }
  }

  // to += the sum of weights[k] table[neighbour k]
  void add_weighted_sum(const float* weights, const float* table, float* to) const {
    Index d = 0;
    for (; d + Pack<8>::kSize <= a.dim; d += Pack<8>::kSize) add_weighted_sum<Pack<8>>(weights, table + d, to + d);
    for (; d + Pack<4>::kSize <= a.dim; d += Pack<4>::kSize) add_weighted_sum<Pack<4>>(weights, table + d, to + d);
    for (; d < a.dim; d += kStrip) add_weighted_sum<Strip>(weights, table + d, to + d);
  }

  template <class Chunk>
  void add_weighted_sum(const float* weights, const float* table, float* to) const {
    Chunk sum = *reinterpret_cast<Chunk*>(to);
    for (Index k = 0; k < count; ++k) sum += *reinterpret_cast<const Chunk*>(table + indices[k] * a.dim) * weights[k];
    *reinterpret_cast<Chunk*>(to) = sum;
  }
};

template <class Body>
void each_column(const Attention& a, Body body) {
  parallel_workers(ceil_div(a.columns, kColumnsPerTask), [&] {
    return [&, neighbours = Neighbours(a)](Index task) mutable {
      for (Index x = task * kColumnsPerTask; x < std::min((task + 1) * kColumnsPerTask, a.columns); ++x) {
        neighbours.move_to(x);
        body(x, neighbours);
      }
    };
  });
}

}  // namespace

void attend(const Attention& a) {
  each_column(a, [&](Index x, const Neighbours& neighbours) {
    float *weights = neighbours.row(0), *mean = a.means + x * a.dim;
    neighbours.dots(a.states + x * a.dim, a.states, weights);
    float top = -INFINITY, total = 0;
    for (Index k = 0; k < neighbours.count; ++k) top = std::max(top, weights[k] *= a.beta);
    for (Index k = 0; k < neighbours.count; k += kLanes) store(weights + k, exp_of_negative(load(weights + k) - top));
    for (Index k = 0; k < neighbours.count; ++k) total += weights[k];
    for (Index k = 0; k < neighbours.count; k += kLanes) store(weights + k, load(weights + k) / total);
    std::fill_n(mean, a.dim, 0.f);
    neighbours.add_weighted_sum(weights, a.states, mean);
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

  each_column(a, [&](Index x, const Neighbours& neighbours) {
    float *cosines = neighbours.row(0), *outgoing = neighbours.row(1), *incoming = neighbours.row(2);
    float *neighbour_log_totals = neighbours.row(3), *neighbour_weights = neighbours.row(4),
          *grad = states_grad + x * a.dim;
    neighbours.dots(a.states + x * a.dim, a.states, cosines);
    neighbours.dots(means_grad + x * a.dim, a.states, outgoing);
    neighbours.dots(a.states + x * a.dim, means_grad, incoming);
    for (Index k = 0; k < neighbours.count; ++k) {
      neighbour_log_totals[k] = a.log_totals[neighbours.indices[k]];
      incoming[k] -= expected[neighbours.indices[k]];
    }
    for (Index k = 0; k < neighbours.count; k += kLanes) {
      const Vec logits = load(cosines + k) * a.beta;
      const Vec own = exp_of_negative(logits - a.log_totals[x]) * (load(outgoing + k) - expected[x]);
      const Vec neighbour_weight = exp_of_negative(logits - load(neighbour_log_totals + k));
      store(neighbour_weights + k, neighbour_weight);
      store(outgoing + k, own * load(cosines + k));
      store(incoming + k, (own + neighbour_weight * load(incoming + k)) * a.beta);
    }
    beta_grads[x] = 0;
    for (Index k = 0; k < neighbours.count; ++k) beta_grads[x] += outgoing[k];
    std::fill_n(grad, a.dim, 0.f);
    neighbours.add_weighted_sum(incoming, a.states, grad);
    neighbours.add_weighted_sum(neighbour_weights, means_grad, grad);
  });
}

}  // namespace partwhole

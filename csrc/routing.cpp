// Each SIMD lane holds one sample, so any capsule size vectorises. A "block" is the samples that fill the lanes.
// A child's logits are its votes times the history, the sum of all earlier parents. That sum is the only
// state, and each pass over the children recomputes their votes.
#include "routing.h"

#include <cmath>

#include "routing_child.h"

namespace partwhole {
namespace {

// P is a Pack (simd.h) with one float for each sample of a block.
template <class P>
class Router {
 public:
  explicit Router(const Routing& r)
      : r_(r),
        blocks_(ceil_div(r.batch, P::kSize)),
        width_(r.n_out * r.d_out),
        size_(blocks_ * width_),
        totals_(reinterpret_cast<P*>(r.totals)),
        history_((r.iterations + 1) * size_) {}

  void forward(float* parents, float* couplings) {
    // The first iteration's couplings are uniform.
    sum_over_children(totals_, [](Child<P>& child, P* sum) { child.add_votes_uniformly(sum); });
    divide_by_parents(totals_);
    if (couplings && r_.iterations == 1) std::fill_n(couplings, r_.batch * r_.n_in * r_.n_out, 1.f / r_.n_out);

    for (Index t = 1; t < r_.iterations; ++t) {
      extend_history(t);
      sum_over_children(totals_ + at(t), [&](Child<P>& child, P* sum) {
        child.vote();
        child.couple(&history_[at(t, child.block())]);
        child.add_coupled_votes(sum);
        if (couplings && t + 1 == r_.iterations) child.write_couplings(couplings);
      });
    }

    P* last = &history_[at(r_.iterations)];
    add_squashed(totals_ + at(r_.iterations - 1), last);
    for (Index b = 0; b < blocks_; ++b) Block<P>(r_, b).scatter(last + at(0, b), width_, parents, width_);
  }

  void backward(const float* parents_grad, const float* couplings_grad, float* children_grad, float* weight_grad) {
    const Index last = r_.iterations - 1;
    for (Index t = 1; t <= last; ++t) extend_history(t);

    Buffer<P> totals_grad(r_.iterations * size_), step_grad(size_), earlier_grad(size_);
    for (Index b = 0; b < blocks_; ++b) Block<P>(r_, b).gather(parents_grad, width_, width_, &step_grad[at(0, b)]);
    squash_backward(totals_ + at(last), step_grad.data(), &totals_grad[at(last)]);

    const auto couple_backward = [&](Child<P>& child, Index t) {
      child.couple(&history_[at(t, child.block())]);
      child.couple_backward(&totals_grad[at(t, child.block())], t == last ? couplings_grad : nullptr);
    };
    for (Index t = last; t > 0; --t) {
      sum_over_children(step_grad.data(), [&](Child<P>& child, P* sum) {
        child.vote();
        couple_backward(child, t);
        child.add_history_grad(sum);
      });
      // An earlier parent is part of every later history, so its gradient is the sum of theirs.
      for (Index k = 0; k < size_; ++k) earlier_grad[k] += step_grad[k];
      if (r_.attention)
        for (Index k = 0; k < size_; ++k) totals_grad[at(t - 1) + k] = earlier_grad[k] * r_.attention;
      else
        squash_backward(totals_ + at(t - 1), earlier_grad.data(), &totals_grad[at(t - 1)]);
    }
    divide_by_parents(totals_grad.data());

    backward_through_votes(children_grad, weight_grad, [&](Child<P>& child) {
      const P* grad = &totals_grad[at(0, child.block())];
      if (last > 0) child.vote();
      for (Index t = 1; t <= last; ++t) {
        couple_backward(child, t);
        grad = child.add_votes_grad(grad, &totals_grad[at(t, child.block())], &history_[at(t, child.block())]);
      }
      return grad;
    });
  }

 private:
  // Where a block starts, in arrays of (iterations, blocks, n_out, d_out).
  Index at(Index iteration, Index block = 0) const { return iteration * size_ + block * width_; }

  // sums = the sum over children of what add(child, sum) adds. The split into tasks depends on the shapes
  // alone, so any number of threads gives the same bits.
  template <class Add>
  void sum_over_children(P* sums, Add add) const {
    const Index groups = std::min(ceil_div(r_.n_in, 64), ceil_div(64, blocks_));
    Buffer<P> partial(groups * size_);
    parallel_workers(groups * blocks_, [&] {
      return [&, child = Child<P>(r_)](Index task) mutable {
        const Index group = task / blocks_, block = task % blocks_;
        for (Index i = group * r_.n_in / groups; i < (group + 1) * r_.n_in / groups; ++i) {
          child.move_to(block, i);
          add(child, &partial[at(group, block)]);
        }
      };
    });
    std::copy_n(partial.data(), size_, sums);
    for (Index group = 1; group < groups; ++group)
      for (Index k = 0; k < size_; ++k) sums[k] += partial[at(group) + k];
  }

  // A thread owns whole children, so the weight's gradient needs no sum across threads.
  template <class VotesGrad>
  void backward_through_votes(float* children_grad, float* weight_grad, VotesGrad votes_grad) const {
    constexpr Index kGroup = 8;  // children whose matrices stay in cache for the whole loop over the batch
    const Index padded = round_up(r_.d_in, kLanes);
    parallel_workers(ceil_div(r_.n_in, kGroup), [&] {
      return [&, child = Child<P>(r_), matrices_grad = Buffer<float>(kGroup * width_ * padded)](Index group) mutable {
        const Index first = group * kGroup, count = std::min(kGroup, r_.n_in - first);
        matrices_grad.clear();
        for (Index block = 0; block < blocks_; ++block)
          for (Index i = 0; i < count; ++i) {
            child.move_to(block, first + i);
            const P* grad = votes_grad(child);
            if (children_grad) child.write_pose_grad(grad, children_grad);
            if (weight_grad) child.add_matrices_grad(grad, &matrices_grad[i * width_ * padded]);
          }
        if (weight_grad)
          copy_rows(count * width_, r_.d_in, matrices_grad.data(), padded, weight_grad + first * width_ * r_.d_in,
                    r_.d_in);
      };
    });
  }

  void divide_by_parents(P* values) const {
    for (Index k = 0; k < size_; ++k) values[k] = values[k] * (1.f / r_.n_out);
  }

  void extend_history(Index t) {
    std::copy_n(&history_[at(t - 1)], size_, &history_[at(t)]);
    if (!r_.attention) return add_squashed(totals_ + at(t - 1), &history_[at(t)]);
    for (Index k = 0; k < size_; ++k) history_[at(t) + k] += totals_[at(t - 1) + k] * r_.attention;
  }

  // parents += squash(totals), where squash(s) = s |s| / (1 + |s|^2)   (equation 1)
  void add_squashed(const P* totals, P* parents) const {
    for (Index first = 0; first < size_; first += r_.d_out) {
      P scale = dot(totals + first, totals + first, r_.d_out);
      for (int s = 0; s < P::kSize; ++s) scale.lanes()[s] = std::sqrt(scale.lanes()[s]) / (1 + scale.lanes()[s]);
      for (Index k = first; k < first + r_.d_out; ++k) parents[k] += totals[k] * scale;
    }
  }

  void squash_backward(const P* totals, const P* parents_grad, P* totals_grad) const {
    for (Index first = 0; first < size_; first += r_.d_out) {
      P scale = dot(totals + first, totals + first, r_.d_out);
      P along = dot(totals + first, parents_grad + first, r_.d_out);
      for (int s = 0; s < P::kSize; ++s) {
        const float square = scale.lanes()[s], length = std::sqrt(square);
        scale.lanes()[s] = length / (1 + square);
        along.lanes()[s] *= length > 0 ? (1 - square) / (1 + square) / (1 + square) / length : 0;
      }
      for (Index k = first; k < first + r_.d_out; ++k) totals_grad[k] = parents_grad[k] * scale + totals[k] * along;
    }
  }

  const Routing r_;
  const Index blocks_, width_, size_;
  P* const totals_;
  Buffer<P> history_;  // at(t) is the sum of the parents before iteration t
};

// A batch that fits one SIMD vector uses blocks of one vector instead of two, which halves the work.
template <class Body>
void with_router(const Routing& routing, Body body) {
  routing.batch <= kLanes ? body(Router<Pack<1>>(routing)) : body(Router<Strip>(routing));
}

}  // namespace

void route(const Routing& routing, float* parents, float* couplings) {
  with_router(routing, [&](auto&& router) { router.forward(parents, couplings); });
}

void route_backward(const Routing& routing, const float* parents_grad, const float* couplings_grad,
                    float* children_grad, float* weight_grad) {
  with_router(routing,
              [&](auto&& router) { router.backward(parents_grad, couplings_grad, children_grad, weight_grad); });
}

}  // namespace partwhole

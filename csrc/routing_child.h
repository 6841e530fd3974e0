// The arithmetic of dynamic routing for one child, in one block of samples.
#pragma once

#include "matmul.h"
#include "routing.h"
#include "runtime.h"

namespace partwhole {

template <class P>
[[gnu::always_inline]] inline P dot(const P* a, const P* b, Index size) {
  P sum = a[0] * b[0];
  for (Index k = 1; k < size; ++k) sum += a[k] * b[k];
  return sum;
}

inline void copy_rows(Index rows, Index columns, const float* from, Index from_stride, float* to, Index to_stride) {
  with_size(columns, [&](auto size) {
    for (Index row = 0; row < rows; ++row)
      std::memcpy(to + row * to_stride, from + row * from_stride, size * sizeof(float));
  });
}

// Consecutive samples, one for each lane of a P. Lanes past the end of the batch hold zeros.
template <class P>
struct Block {
  Index first, samples;

  Block(const Routing& r, Index index) : first(index * P::kSize), samples(std::min<Index>(P::kSize, r.batch - first)) {}

  // Transposes between `size` packs and `size` consecutive floats per sample, with samples `stride` apart.
  template <class Size>
  void gather(const float* from, Index stride, Size size, P* to) const {
    if (samples < P::kSize) std::fill_n(to, Index{size}, P{});
    for (Index s = 0; s < samples; ++s)
      for (Index k = 0; k < size; ++k) to[k].lanes()[s] = from[(first + s) * stride + k];
  }
  void prefetch(const float* from, Index stride) const {
    for (Index s = 0; s < samples; ++s) __builtin_prefetch(from + (first + s) * stride, 0, 2);
  }
  template <class Size>
  void scatter(const P* from, Size size, float* to, Index stride) const {
    for (Index s = 0; s < samples; ++s)
      for (Index k = 0; k < size; ++k) to[(first + s) * stride + k] = from[k].lanes()[s];
  }
};

// Per-thread scratch, reused for each child. Call its methods in order: each reads the earlier ones' results.
template <class P>
class Child {
 public:
  explicit Child(const Routing& r)
      : r_(r),
        width_(r.n_out * r.d_out),
        pose_(r.d_in),
        votes_(width_),
        votes_grad_(width_),
        couplings_(r.n_out),
        logits_grad_(r.n_out),
        given_grad_(r.n_out),
        poses_by_sample_(P::kSize * round_up(r.d_in, kLanes)) {}

  void move_to(Index block, Index child) { block_ = block, child_ = child; }
  Index block() const { return block_; }

  void add_votes_uniformly(P* totals) { write_votes<Write::kAdd>(totals); }
  void vote() { write_votes<Write::kSet>(votes_.data()); }

  // couplings = softmax over parents of votes . history   (equation 3)
  void couple(const P* history) {
    P* couplings = couplings_.data();
    agree(history, couplings);
    const Index n_out = r_.n_out;
    P highest = couplings[0], sum{};
    for (Index j = 1; j < n_out; ++j) highest = P::map(maximum, highest, couplings[j]);
    for (Index j = 0; j < n_out; ++j) sum += couplings[j] = P::map(exp_of_negative, couplings[j] - highest);
    const P inverse_sum = P::map([](Vec x) { return 1.f / x; }, sum);
    for (Index j = 0; j < n_out; ++j) couplings[j] = couplings[j] * inverse_sum;
  }

  void add_coupled_votes(P* totals) const { add_votes(couplings_.data(), totals); }
  void write_couplings(float* couplings) const {
    samples().scatter(couplings_.data(), r_.n_out, couplings + child_ * r_.n_out, r_.n_in * r_.n_out);
  }

  // Computes the logits' gradient from the totals' gradient, and from the couplings' unless that is null.
  void couple_backward(const P* totals_grad, const float* couplings_grad) {
    P* grad = logits_grad_.data();
    agree(totals_grad, grad);
    if (couplings_grad) {
      samples().gather(couplings_grad + child_ * r_.n_out, r_.n_in * r_.n_out, r_.n_out, given_grad_.data());
      for (Index j = 0; j < r_.n_out; ++j) grad[j] += given_grad_[j];
    }
    const P mean = dot(couplings_.data(), grad, r_.n_out);
    for (Index j = 0; j < r_.n_out; ++j) grad[j] = couplings_[j] * (grad[j] - mean);
  }

  void add_history_grad(P* history_grad) const { add_votes(logits_grad_.data(), history_grad); }

  // Returns `accumulated` plus this iteration's part of the votes' gradient.
  const P* add_votes_grad(const P* accumulated, const P* totals_grad, const P* history) {
    for_parents([=, out = votes_grad_.data(), couplings = couplings_.data(), logits_grad = logits_grad_.data()](
                    Index j, Index first, auto size) {
      const P coupling = couplings[j], logit_grad = logits_grad[j];
      for (Index k = 0; k < size; ++k)
        out[first + k] = accumulated[first + k] + coupling * totals_grad[first + k] + logit_grad * history[first + k];
    });
    return votes_grad_.data();
  }

  void write_pose_grad(const P* votes_grad, float* children_grad) {
    with_size(r_.d_in, [&](auto size) {
      multiply<Write::kSet, P::kVectors>(size, 1, LargeDepth{width_}, {matrices(), 1, size},
                                         {votes_grad->lanes(), P::kSize, 0}, column_of(pose_.data()));
      samples().scatter(pose_.data(), size, children_grad + child_ * size, r_.n_in * size);
    });
  }

  // A sum over samples, so here the lanes hold the pose's dimensions, padded to whole vectors.
  void add_matrices_grad(const P* votes_grad, float* matrices_grad) {
    const Block<P> block = samples();
    const Index padded = round_up(r_.d_in, kLanes), stride = r_.n_in * r_.d_in;
    copy_rows(block.samples, r_.d_in, poses() + block.first * stride, stride, poses_by_sample_.data(), padded);
    multiply<Write::kAdd, 1>(width_, padded / kLanes, LargeDepth{block.samples}, {votes_grad->lanes(), P::kSize, 1},
                             {poses_by_sample_.data(), padded, kLanes}, {matrices_grad, padded, kLanes});
  }

 private:
  static Product column_of(P* packs) { return {packs->lanes(), P::kSize, 0}; }
  Block<P> samples() const { return {r_, block_}; }
  const float* poses() const { return r_.children + child_ * r_.d_in; }
  const float* matrices() const { return r_.weight + child_ * width_ * r_.d_in; }

  template <Write kWrite>
  void write_votes(P* votes) {  // equation 2
    with_size(r_.d_in, [&](auto size) {
      samples().gather(poses(), r_.n_in * size, size, pose_.data());
      samples().prefetch(poses() + 4 * size, r_.n_in * size);
      multiply<kWrite, P::kVectors>(width_, 1, size, {matrices(), size, 1}, column_of(pose_.data()), column_of(votes));
    });
  }

  // Calls body(parent, where its vector starts, d_out).
  template <class Body>
  void for_parents(Body body) const {
    with_size(r_.d_out, [body, n_out = r_.n_out](auto size) {
      for (Index j = 0; j < n_out; ++j) body(j, j * size, size);
    });
  }

  void agree(const P* parents, P* agreements) const {
    for_parents([=, votes = votes_.data()](Index j, Index first, auto size) {
      agreements[j] = dot(votes + first, parents + first, size);
    });
  }

  void add_votes(const P* weights, P* sums) const {
    for_parents([=, votes = votes_.data()](Index j, Index first, auto size) {
      const P weight = weights[j];
      for (Index k = 0; k < size; ++k) sums[first + k] += weight * votes[first + k];
    });
  }

  const Routing r_;
  const Index width_;
  Index block_ = 0, child_ = 0;
  Buffer<P> pose_, votes_, votes_grad_, couplings_, logits_grad_, given_grad_;
  Buffer<float> poses_by_sample_;
};

}  // namespace partwhole

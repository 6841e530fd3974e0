#include "em.h"

#include <cmath>

#include "runtime.h"

namespace partwhole {
namespace {

// A child's connection to one SIMD vector of parent types at one position.
struct alignas(64) Link {
  Vec differences[kPose];  // the votes minus the parents' means
  Vec assignment, assignment_grad;
  Index parent, matrix, edge;  // offsets, in vectors, into the Gaussians, the matrices and the assignments
};

inline const Vec* vectors(const float* from) { return reinterpret_cast<const Vec*>(from); }
inline Vec* vectors(float* from) { return reinterpret_cast<Vec*>(from); }

// Flushes tiny assignments to zero. Their products would be denormal numbers, which are slow.
inline Vec flush_tiny(Vec assignment) { return assignment < 1e-14f ? Vec{} : assignment; }

// Per-thread scratch, reused for each child.
class Child {
 public:
  explicit Child(const Em& em) : em_(em), links_(max_edges(em) * em.blocks) {}

  Link* begin() const { return links_.data(); }
  Link* end() const { return links_.data() + count_; }

  // The E-step: assignments are a softmax over every parent that sees the child, at every position.
  void assign(Index sample, Index child) {
    const Em em = em_;  // a local copy cannot alias the stores below, so its fields stay in registers
    float pose[kPose];
    std::copy_n(em.poses + (sample * em.children + child) * kPose, kPose, pose);
    Vec highest = splat(-INFINITY), total{};
    Link* link = begin();
    for (Index e = em.starts[child]; e < em.starts[child + 1]; ++e) {
      const Index edge = em.edges[e], position = std::uint32_t(edge) / std::uint32_t(em.slots);
      const Index slot = edge - position * em.slots;
      const float* offsets = em.offsets + slot * kPose;
      for (Index block = 0; block < em.blocks; ++block, ++link) {
        link->parent = ((sample * em.positions + position) * em.blocks + block) * kRows;
        link->matrix = (slot * em.blocks + block) * kPose;
        link->edge = (sample * em.positions * em.slots + edge) * em.blocks + block;
        const Vec *parent = vectors(em.gaussians) + link->parent, *matrix = vectors(em.weight) + link->matrix;
        Vec distances[4] = {};
#pragma GCC unroll 4
        for (int c = 0; c < 4; ++c) {
          const Vec column[4] = {matrix[c], matrix[4 + c], matrix[8 + c], matrix[12 + c]};
          for (int r = 0; r < 4; ++r) {
            const int h = 4 * r + c;
            Vec difference = offsets[h] - parent[h];
            for (int k = 0; k < 4; ++k) difference += pose[4 * r + k] * column[k];
            link->differences[h] = difference;
            distances[r] += difference * difference * parent[kPose + h];
          }
        }
        link->assignment = parent[2 * kPose] - ((distances[0] + distances[1]) + (distances[2] + distances[3]));
        highest = maximum(highest, link->assignment);
      }
    }
    count_ = link - begin();
    float top = highest[0];
    for (int k = 1; k < kLanes; ++k) top = std::max(top, highest[k]);
    for (Link& each : *this) total += each.assignment = flush_tiny(exp_of_negative(each.assignment - top));
    const float scale = 1 / sum_of(total);
    for (Link& each : *this) each.assignment *= scale;
  }

 private:
  static Index max_edges(const Em& em) {
    Index largest = 0;
    for (Index child = 0; child < em.children; ++child)
      largest = std::max(largest, em.starts[child + 1] - em.starts[child]);
    return largest;
  }

  const Em& em_;
  Buffer<Link> links_;
  Index count_ = 0;
};

void add_to_sums(const Child& child, float activation, Vec* sums) {
  for (const Link& link : child) {
    Vec* sum = sums + link.parent;
    const Vec weight = link.assignment * activation;
    for (int h = 0; h < kPose; ++h) {
      const Vec difference = link.differences[h], weighted = weight * difference;
      sum[h] += weighted;
      sum[kPose + h] += weighted * difference;
    }
    sum[2 * kPose] += weight;
  }
}

// Sets each link's assignment_grad, and returns the gradient of the child's activation.
float assignments_backward(const Child& child, const Vec* sums_grad) {
  Vec expected{};
  for (Link& link : child) {
    const Vec* grad = sums_grad + link.parent;
    Vec parts[4] = {grad[2 * kPose]};
    for (int h = 0; h < kPose; ++h)
      parts[h % 4] += link.differences[h] * (grad[h] + grad[kPose + h] * link.differences[h]);
    link.assignment_grad = (parts[0] + parts[1]) + (parts[2] + parts[3]);
    expected += link.assignment * link.assignment_grad;
  }
  return sum_of(expected);
}

// Adds to gaussians_grad, and overwrites each link's differences with the gradient of its votes.
void gaussians_backward(const Child& child, float activation, float expected, const Vec* gaussians,
                        const Vec* sums_grad, Vec* gaussians_grad) {
  for (Link& link : child) {
    const Vec *parent = gaussians + link.parent, *grad = sums_grad + link.parent;
    Vec* parent_grad = gaussians_grad + link.parent;
    const Vec weight = link.assignment * activation, logit_grad = weight * (link.assignment_grad - expected);
    parent_grad[2 * kPose] += logit_grad;
    for (int h = 0; h < kPose; ++h) {
      const Vec difference = link.differences[h];
      const Vec slope = weight * grad[kPose + h] - logit_grad * parent[kPose + h];
      const Vec vote_grad = link.differences[h] = weight * grad[h] + (difference + difference) * slope;
      parent_grad[h] -= vote_grad;
      parent_grad[kPose + h] -= logit_grad * difference * difference;
    }
  }
}

void votes_backward(const Child& child, const float* pose, const Vec* weight, float* pose_grad, Vec* weight_grad) {
  Vec sums[kPose] = {};
  for (const Link& link : child) {
    const Vec* matrix = weight + link.matrix;
    Vec* matrix_grad = weight_grad + link.matrix;
#pragma GCC unroll 4
    for (int c = 0; c < 4; ++c) {
      const Vec grads[4] = {link.differences[c], link.differences[4 + c], link.differences[8 + c],
                            link.differences[12 + c]};
      for (int k = 0; k < 4; ++k) {
        const Vec entry = matrix[4 * k + c];
        Vec entry_grad = matrix_grad[4 * k + c];
        for (int r = 0; r < 4; ++r) {
          entry_grad += pose[4 * r + k] * grads[r];
          sums[4 * r + k] += entry * grads[r];
        }
        matrix_grad[4 * k + c] = entry_grad;
      }
    }
  }
  for (int h = 0; h < kPose; ++h) pose_grad[h] = sum_of(sums[h]);
}

}  // namespace

void em_round(const Em& em, float* sums, float* assignments) {
  parallel_workers(em.batch, [&] {
    return [&, child = Child(em)](Index sample) mutable {
      for (Index i = 0; i < em.children; ++i) {
        child.assign(sample, i);
        add_to_sums(child, em.activations[sample * em.children + i], vectors(sums));
        if (assignments)
          for (const Link& link : child) vectors(assignments)[link.edge] = link.assignment;
      }
    };
  });
}

void em_round_backward(const Em& em, const float* sums_grad, float* poses_grad, float* activations_grad,
                       float* gaussians_grad, float* weight_grads, Index groups) {
  parallel_workers(groups, [&] {
    return [&, child = Child(em)](Index group) mutable {
      Vec* weight_grad = vectors(weight_grads) + group * em.slots * em.blocks * kPose;
      for (Index sample = group * em.batch / groups; sample < (group + 1) * em.batch / groups; ++sample)
        for (Index i = 0, index = sample * em.children; i < em.children; ++i, ++index) {
          child.assign(sample, i);
          activations_grad[index] = assignments_backward(child, vectors(sums_grad));
          gaussians_backward(child, em.activations[index], activations_grad[index], vectors(em.gaussians),
                             vectors(sums_grad), vectors(gaussians_grad));
          votes_backward(child, em.poses + index * kPose, vectors(em.weight), poses_grad + index * kPose, weight_grad);
        }
    };
  });
}

}  // namespace partwhole

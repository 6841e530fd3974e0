#include "voting.h"

#include <cmath>

#include "runtime.h"

namespace partwhole {
namespace {

constexpr float kMinLogDensity = -30.f;
constexpr float kMaxDistance = 100.f;  // squared, in standard deviations. exp_of_negative stops falling there.

inline Vec wrapped(Vec degrees) { return degrees - 360.f * ((degrees * (1.f / 360) + kRounder) - kRounder); }

inline Vec square_root(Vec x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
}

// Routes one whole at a time. The parts of its window lie in the vector lanes, in blocks.
class Router {
 public:
  explicit Router(const FrameRouting& routing)
      : r_(routing),
        blocks_(ceil_div(r_.window, kLanes)),
        votes_(blocks_ * r_.hypotheses),
        probs_(votes_ * r_.classes * kLanes),
        means_(votes_ * 4 * kLanes),
        variances_(votes_ * 4 * kLanes),
        densities_(votes_ * kLanes),
        likelihoods_(votes_ * kLanes) {}

  void operator()(Index whole) {
    gather(whole);
    float *frame = r_.frames + 4 * whole, *class_probs = r_.class_probs + whole * r_.classes;
    Frame widening = r_.seed_variance;
    for (Index iteration = 0; iteration <= r_.iterations; ++iteration) {
      weigh_votes(frame, widening);
      choose_class(class_probs);
      refit(frame, widening, class_probs, iteration < r_.iterations, r_.spreads + 4 * whole);
      for (float& variance : widening) variance /= 6;
    }
    for (Index h = 0; h < r_.hypotheses; ++h)
      for (Index k = 0; k < r_.window; ++k)
        r_.likelihoods[(whole * r_.hypotheses + h) * r_.window + k] =
            at(likelihoods_, k / kLanes * r_.hypotheses + h)[k % kLanes];
  }

 private:
  static Vec& at(const Buffer<float>& buffer, Index index) { return reinterpret_cast<Vec*>(buffer.data())[index]; }

  // Lanes past the window or outside the grid get the probability 0.
  void gather(Index whole) {
    for (Index block = 0; block < blocks_; ++block) {
      Vec is_inside{}, presence{};
      for (Index lane = 0, k = block * kLanes; lane < kLanes; ++lane, ++k) {
        const Index cell = k < r_.window ? r_.parts[whole * r_.window + k] : -1;
        const Index from = (whole / r_.wholes * r_.cells + std::max<Index>(cell, 0)) * r_.hypotheses;
        const Index to = block * r_.hypotheses;
        is_inside[lane] = cell >= 0;
        for (Index n = 0; n < r_.hypotheses * r_.classes; ++n)
          probs_[(to * r_.classes + n) * kLanes + lane] = r_.log_probs[from * r_.classes + n];
        for (Index n = 0; n < r_.hypotheses * 4; ++n) {
          means_[(to * 4 + n) * kLanes + lane] = r_.means[from * 4 + n];
          variances_[(to * 4 + n) * kLanes + lane] = r_.stds[from * 4 + n] * r_.stds[from * 4 + n];
        }
      }
      for (Index count = r_.hypotheses * r_.classes, n = block * count; n < (block + 1) * count; ++n)
        presence += at(probs_, n) = exp_of_negative(at(probs_, n)) * is_inside;
      for (Index k = block * kLanes; k < std::min(r_.window, (block + 1) * kLanes); ++k)
        r_.presences[whole * r_.window + k] = presence[k % kLanes];
    }
  }

  Vec difference(Index vote, const float* frame, int axis) const {
    const Vec plain = at(means_, 4 * vote + axis) - frame[axis];
    return axis == 2 ? wrapped(plain) : plain;
  }

  void weigh_votes(const float* frame, const Frame& widening) {
    const float scale = std::exp(r_.log_scale);
    const Vec floor = splat(std::exp(kMinLogDensity));
    for (Index vote = 0; vote < votes_; ++vote) {
      Vec distance{}, variances[4];
      for (int axis = 0; axis < 4; ++axis) {
        const Vec offset = difference(vote, frame, axis);
        variances[axis] = at(variances_, 4 * vote + axis) + widening[axis];
        distance += offset * offset / variances[axis];
      }
      // Two roots, since the product of four small variances would underflow.
      const Vec volume = square_root(variances[0] * variances[1]) * square_root(variances[2] * variances[3]);
      const Vec density = (distance > kMaxDistance ? Vec{} : exp_of_negative(-0.5f * distance)) * scale / volume;
      at(densities_, vote) = maximum(floor, density) * float(r_.classes);
    }
  }

  void choose_class(float* class_probs) const {
    for (Index c = 0; c < r_.classes; ++c) {
      double logit = 0;
      for (Index block = 0; block < blocks_; ++block) {
        Vec sum{};
        for (Index vote = block * r_.hypotheses; vote < (block + 1) * r_.hypotheses; ++vote)
          sum += flushed(at(probs_, vote * r_.classes + c)) * at(densities_, vote);
        // One logarithm serves four lanes, since a product of four floats cannot overflow a double.
        for (int first = 0; first < kLanes; first += 4) {
          double product = 1;
          for (int lane = first; lane < first + 4; ++lane) product *= 1 + double(sum[lane] / r_.outlier_density);
          logit += std::log(product);
        }
      }
      class_probs[c] = logit / r_.class_temperature;
    }
    float most = *std::max_element(class_probs, class_probs + r_.classes), total = 0;
    for (Index c = 0; c < r_.classes; ++c) total += class_probs[c] = std::exp(class_probs[c] - most);
    for (Index c = 0; c < r_.classes; ++c) class_probs[c] /= total;
  }

  void refit(float* frame, const Frame& widening, const float* class_probs, bool moves, float* spread) {
    Vec assigned{}, precisions[4] = {}, pulls[4] = {};
    for (Index first = 0; first < votes_; first += r_.hypotheses) {
      Vec total = splat(r_.outlier_density);
      for (Index vote = first; vote < first + r_.hypotheses; ++vote) {
        Vec prob{};
        for (Index c = 0; c < r_.classes; ++c)  // written so that NaN passes
          if (!(class_probs[c] <= kNegligible)) prob += at(probs_, vote * r_.classes + c) * class_probs[c];
        total += at(likelihoods_, vote) = flushed(prob) * at(densities_, vote);
      }
      for (Index vote = first; vote < first + r_.hypotheses; ++vote) {
        const Vec assignment = at(likelihoods_, vote) / total;
        assigned += assignment;
        for (int axis = 0; axis < 4; ++axis) {
          const Vec precision = assignment / (at(variances_, 4 * vote + axis) + widening[axis]);
          precisions[axis] += precision, pulls[axis] += precision * difference(vote, frame, axis);
        }
      }
    }
    for (int axis = 0; axis < 4; ++axis) {
      const float total = sum_of(precisions[axis]) + r_.epsilon;
      spread[axis] = std::sqrt((sum_of(assigned) + r_.epsilon) / total);
      if (moves) frame[axis] += sum_of(pulls[axis]) / total;
    }
  }

  // Products of smaller probabilities would be denormal numbers, which are slow.
  static constexpr float kNegligible = 1e-15f;
  static Vec flushed(Vec prob) { return prob < kNegligible ? Vec{} : prob; }

  const FrameRouting& r_;
  Index blocks_, votes_;  // a vote is one hypothesis of one block
  Buffer<float> probs_, means_, variances_, densities_, likelihoods_;
};

}  // namespace

void route_frames(const FrameRouting& routing) {
  parallel_workers(routing.batch * routing.wholes, [&] { return Router(routing); });
}

}  // namespace partwhole

// Each direction is two passes over memory, in its order: one for each channel's sums, and one that applies them.
#include "batch_norm.h"

#include <array>
#include <cmath>
#include <vector>

#include "runtime.h"

namespace partwhole {
namespace {

constexpr Index kGroups = 32;  // partial sums; fixed, so that any number of threads gives the same bits
constexpr Index kRun = 64;     // pixels that are summed in single precision

Index pooled_pixels(const BatchNorm& l) {
  return l.batch * ceil_div(l.height, l.pool_height) * ceil_div(l.width, l.pool_width);
}

bool pools(const BatchNorm& l) { return l.pool_height * l.pool_width > 1; }

// Calls body(group, first, end) for runs of pooled pixels.
template <class Body>
void for_runs(const BatchNorm& l, Body body) {
  const Index pixels = pooled_pixels(l);
  parallel_for(kGroups, [&](Index group) {
    for (Index first = group * pixels / kGroups, end = (group + 1) * pixels / kGroups; first < end; first += kRun)
      body(group, first, std::min(first + kRun, end));
  });
}

// Calls visit(offset, channel) for each vector of a run.
template <class Visitor>
[[gnu::always_inline]] inline void for_vectors(Index first, Index end, Index channels, Visitor visit) {
  for (Index at = first * channels; at < end * channels;)
    for (Index channel = 0; channel < channels; channel += kLanes, at += kLanes) visit(at, channel);
}

// Calls visit(offset, channel, window), with the offsets in the images of the window's pixels in reading order.
// A window that overhangs the image repeats its last pixel.
template <class Visitor>
[[gnu::always_inline]] inline void for_windows(const BatchNorm l, Index first, Index end, Visitor visit) {
  const Index height = ceil_div(l.height, l.pool_height), width = ceil_div(l.width, l.pool_width);
  for (Index pixel = first; pixel < end; ++pixel) {
    const Index x = pixel % width * l.pool_width, y = pixel / width % height * l.pool_height;
    const Index corner = ((pixel / width / height * l.height + y) * l.width + x) * l.channels;
    const Index right = l.pool_width > 1 && x + 1 < l.width ? l.channels : 0;
    const Index down = l.pool_height > 1 && y + 1 < l.height ? l.width * l.channels : 0;
    for (Index channel = 0, at = corner; channel < l.channels; channel += kLanes, at += kLanes)
      visit(pixel * l.channels + channel, channel, std::array{at, at + right, at + down, at + down + right});
  }
}

// Two sums for each channel, as (2, channels). add_run(first, end, zeroed floats of that shape, a group's sums).
template <class AddRun>
std::vector<double> channel_sums(const BatchNorm& l, AddRun add_run) {
  const Index size = 2 * l.channels;
  const Buffer<double> partial(kGroups * size);
  const Buffer<float> runs(kGroups * size);
  for_runs(l, [&](Index group, Index first, Index end) {
    std::fill_n(&runs[group * size], size, 0.f);
    add_run(first, end, &runs[group * size], &partial[group * size]);
  });
  std::vector<double> totals(size);
  for (Index group = 0; group < kGroups; ++group)
    for (Index k = 0; k < size; ++k) totals[k] += partial[group * size + k];
  return totals;
}

// A pooled vector less its mean, and the gradient before the ReLU.
struct Sample {
  Vec centred, grad;
};

void add(float* to, Vec value) { store(to, load(to) + value); }

// Each channel's weight over its standard deviation.
std::vector<float> gains_of(const BatchNorm& l) {
  std::vector<float> gains(l.channels);
  for (Index c = 0; c < l.channels; ++c) gains[c] = l.weight[c] / std::sqrt(l.variance[c] + l.epsilon);
  return gains;
}

}  // namespace

void batch_norm(const BatchNorm& layer, float* results) {
  const auto totals = channel_sums(layer, [&](Index first, Index end, float* run, double* sums) {
    const BatchNorm l = layer;  // a copy stays in registers
    if (pools(l))
      for_windows(l, first, end, [&](Index at, Index, const auto& window) {
        Vec most = load(l.images + window[0]);
        for (int k = 1; k < 4; ++k) {
          const Vec larger = maximum(most, load(l.images + window[k]));
          most = most == most ? larger : most;  // keeps a NaN
        }
        store(l.pooled + at, most);
      });
    // Measured from zero, single-precision squares would lose the variance of a channel whose mean is large.
    const float* const origins = l.pooled + first * l.channels;
    for_vectors(first, end, l.channels, [&](Index at, Index c) {
      const Vec value = load(l.pooled + at) - load(origins + c);
      add(run + c, value), add(run + l.channels + c, value * value);
    });
    for (Index c = 0; c < l.channels; ++c) {
      const double origin = origins[c], sum = run[c] + (end - first) * origin;
      sums[c] += sum, sums[l.channels + c] += run[l.channels + c] + origin * (run[c] + sum);
    }
  });
  const double count = pooled_pixels(layer);
  for (Index c = 0; c < layer.channels; ++c) {
    const double mean = totals[c] / count;
    layer.mean[c] = mean, layer.variance[c] = std::max(totals[layer.channels + c] / count - mean * mean, 0.);
  }

  const auto gains = gains_of(layer);
  for_runs(layer, [&](Index, Index first, Index end) {
    for_vectors(first, end, layer.channels, [l = layer, gain = gains.data(), results](Index at, Index c) {
      store(results + at, maximum(Vec{}, (load(l.pooled + at) - load(l.mean + c)) * load(gain + c) + load(l.bias + c)));
    });
  });
}

void batch_norm_backward(const BatchNorm& layer, const float* results_grad, float* images_grad, float* weight_grad,
                         float* bias_grad) {
  const Index channels = layer.channels;
  const auto gains = gains_of(layer);
  const auto read = [l = layer, gain = gains.data(), results_grad](Index at, Index c) {
    const Vec centred = load(l.pooled + at) - load(l.mean + c), grad = load(results_grad + at);
    return Sample{centred, centred * load(gain + c) + load(l.bias + c) <= 0 ? Vec{} : grad};
  };
  const auto totals = channel_sums(layer, [&](Index first, Index end, float* run, double* sums) {
    for_vectors(first, end, channels, [=](Index at, Index c) {
      const auto [centred, grad] = read(at, c);
      add(run + c, grad), add(run + channels + c, grad * centred);
    });
    for (Index k = 0; k < 2 * channels; ++k) sums[k] += run[k];
  });
  // What reaches every pixel through the mean and, in proportion to its distance from that, through the variance.
  std::vector<float> offsets(channels), slopes(channels);
  const double count = pooled_pixels(layer);
  for (Index c = 0; c < channels; ++c) {
    const double variance = layer.variance[c] + layer.epsilon, products = totals[channels + c];
    bias_grad[c] = totals[c], weight_grad[c] = products / std::sqrt(variance);
    offsets[c] = totals[c] / count, slopes[c] = products / variance / count;
  }

  const auto pooled_grad = [read, gain = gains.data(), offset = offsets.data(), slope = slopes.data()](Index at,
                                                                                                       Index c) {
    const auto [centred, grad] = read(at, c);
    return load(gain + c) * (grad - load(offset + c) - centred * load(slope + c));
  };
  for_runs(layer, [&](Index, Index first, Index end) {
    if (!pools(layer))
      return for_vectors(first, end, channels, [=](Index at, Index c) { store(images_grad + at, pooled_grad(at, c)); });
    for_windows(layer, first, end, [=, l = layer](Index at, Index c, const auto& window) {
      // The first of equal maxima takes it all, as in PyTorch. A repeated pixel's first share is stored last.
      const Vec most = load(l.pooled + at);
      Vec left = pooled_grad(at, c), shares[4];
      for (int k = 0; k < 4; ++k) {
        const IntVec is_less = load(l.images + window[k]) < most;
        shares[k] = is_less ? Vec{} : left, left = is_less ? left : Vec{};
      }
      for (int k = 3; k >= 0; --k) store(images_grad + window[k], shares[k]);
    });
  });
}

}  // namespace partwhole

#include "frozen.h"

#include <cmath>

#include "frozen_convolution.h"

namespace partwhole {
namespace {

constexpr Index kMinSharedWork = 400'000;  // multiplications. Waking other threads for fewer costs more than it saves.

template <class Body>
void for_tasks(Index count, bool is_shared, Body body) {
  if (is_shared && count > 1) return parallel_for(count, body);
  for (Index task = 0; task < count; ++task) body(task);
}

// Appends a plane to the workspace, with the border that the layer which reads it needs.
Plane add_plane(Index& work_size, Pair2 size, Index channels, Index pixel, const LayerSpec* reader) {
  const Pair2 padding = reader ? reader->padding : Pair2{0, 0};
  const Index overhang = reader ? reader->tile : 0, row = (size.x + 2 * padding.x + overhang) * pixel;
  const Plane plane{work_size, size.y, size.x, channels, pixel, row, padding.y * row + padding.x * pixel};
  work_size += round_up((size.y + 2 * padding.y + overhang) * row, 16);
  return plane;
}

// The filters as (blocks, points, height, width, input pixel, the block's channels), with zeros for padded channels.
void pack(Layer& l) {
  const Index total = l.out.pixel / kLanes;
  l.vectors = total % 3 == 0 ? 3 : total % 2 == 0 ? 2 : 1;
  const Index points = l.tile ? (l.tile + 2) * (l.tile + 2) : 1, taps = l.tile ? 1 : l.kernel.y * l.kernel.x;
  const Index width = l.vectors * kLanes;
  l.packed = Buffer<float>(points * taps * l.in.pixel * l.out.pixel), l.affine = Buffer<float>(2 * l.out.pixel);
  const float* from = l.filters;
  for (Index point = 0; point < points; ++point)
    for (Index output = 0; output < l.outputs; ++output)
      for (Index tap = 0; tap < taps; ++tap)
        for (Index input = 0; input < l.in.channels; ++input)
          l.packed[(((output / width * points + point) * taps + tap) * l.in.pixel + input) * width + output % width] =
              *from++;
  std::copy_n(l.scales, l.outputs, &l.affine[0]), std::copy_n(l.shifts, l.outputs, &l.affine[l.out.pixel]);
  l.filters = l.scales = l.shifts = nullptr;  // they were only lent
}

template <int kVectors>
void convolve(const Layer& l, float* work, Index threads) {
  const Index window = l.pool.y * l.pool.x, blocks = l.out.pixel / (kVectors * kLanes);
  const Index items = l.tile ? ceil_div(l.size.y, l.tile) * ceil_div(l.size.x, l.tile) : l.out.height * l.out.width;
  const Index most = l.tile == 4 ? kTaskTiles / 2 : l.tile ? kTaskTiles : kTaskRows / window;
  const bool is_shared =
      threads > 1 && l.size.y * l.size.x * l.kernel.y * l.kernel.x * l.in.pixel * l.outputs > kMinSharedWork;
  // With few pixels, threads share the channels, and each then reads only its own filters.
  Index ranges = ceil_div(items, most);
  const Index groups = is_shared && ranges < 2 * threads && blocks % 2 == 0 ? std::min(blocks, threads) : 1;
  if (is_shared && groups == 1) ranges = std::min(items, round_up(ranges, threads));
  const auto method = l.tile == 4   ? convolve_tiles<kVectors, 4>
                      : l.tile == 2 ? convolve_tiles<kVectors, 2>
                                    : convolve_directly<kVectors>;
  const Index step = ranges * most - items < most && items > 4 * most ? most : ceil_div(items, ranges);
  ranges = ceil_div(items, step);
  for_tasks(ranges * groups, is_shared, [&](Index task) {
    const Index first = task % ranges * step, group = task / ranges;
    method(l, work, first, std::min(step, items - first), group * blocks / groups, (group + 1) * blocks / groups);
  });
}

// Each channel's mean, and then each one's maximum.
void pool_globally(const Layer& l, float* work) {
  float* const pooled = work + l.pooled.offset + l.pooled.origin;
  for (Index c = 0; c < l.outputs; c += kLanes) {
    const float* from = work + l.out.offset + c;
    Vec sum{}, most = load(from);
    for (Index pixel = 0; pixel < l.out.height * l.out.width; ++pixel, from += l.out.pixel)
      sum += load(from), most = maximum(most, load(from));
    for (Index lane = 0; lane < std::min<Index>(kLanes, l.outputs - c); ++lane) {
      pooled[c + lane] = sum[lane] / (l.out.height * l.out.width);
      pooled[l.outputs + c + lane] = most[lane];
    }
  }
}

// The factor that squashes a vector, and so also gives its new length.
inline float squashing(const float* vector, Index dim, float& length) {
  float square = 0;
  for (Index k = 0; k < dim; ++k) square += vector[k] * vector[k];
  length = square / (1 + square);
  return std::sqrt(square) / (1 + square);
}

// Children lie in the vector lanes, so the softmax over parents and every sum but the last need no shuffles.
// `children` is (blocks, capsule_dim) vectors, and the rest of the routing's workspace follows it.
void route(const HeadSpec& h, const float* weight, Index blocks, Vec* children, float* parents, float* lengths,
           Index threads) {
  const Index width = h.parents * h.parent_dim;
  Vec *votes = children + blocks * h.capsule_dim, *totals = votes + blocks * width, *logits = totals + width;
  float* const earlier = reinterpret_cast<float*>(logits + h.parents);  // the sum of all earlier parents
  for_tasks(blocks, threads > 1 && blocks * width * h.capsule_dim * kLanes > kMinSharedWork, [&](Index block) {
    with_size(h.capsule_dim, [&](auto dim) {
      const Vec* from = reinterpret_cast<const Vec*>(weight) + block * width * dim;
      for (Index k = 0; k < width; ++k, from += dim) {
        Vec vote{};
        for (Index d = 0; d < dim; ++d) vote += from[d] * children[block * dim + d];
        votes[block * width + k] = vote;
      }
    });
  });
  std::fill_n(earlier, width, 0.f);
  for (Index iteration = 0; iteration < h.iterations; ++iteration) {
    std::fill_n(totals, width, Vec{});
    for (const Vec* own = votes; own < votes + blocks * width; own += width)
      with_size(h.parent_dim, [&](auto dim) {
        Vec most = splat(-__builtin_inff()), sum{};
        for (Index j = 0; j < h.parents; ++j) {
          Vec logit{};
          for (Index d = 0; iteration && d < dim; ++d) logit += own[j * dim + d] * earlier[j * dim + d];
          logits[j] = logit, most = maximum(most, logit);
        }
        for (Index j = 0; j < h.parents; ++j) sum += logits[j] = exp_of_negative(logits[j] - most);
        const Vec share = 1 / sum;
        for (Index j = 0; j < h.parents; ++j) {
          const Vec coupling = logits[j] * share;
          for (Index d = 0; d < dim; ++d) totals[j * dim + d] += coupling * own[j * dim + d];
        }
      });
    for (Index k = 0; k < width; ++k) parents[k] = sum_of(totals[k]);
    for (Index j = 0; j < h.parents; ++j) {
      const float factor = squashing(parents + j * h.parent_dim, h.parent_dim, lengths[j]);
      for (Index k = j * h.parent_dim; k < (j + 1) * h.parent_dim; ++k) earlier[k] += parents[k] *= factor;
    }
  }
}

}  // namespace

FrozenNetwork::FrozenNetwork(Index channels, Pair2 size, std::vector<float> gains, std::vector<float> offsets,
                             const std::vector<LayerSpec>& specs, Index global_pool, HeadSpec head)
    : gains_(std::move(gains)), offsets_(std::move(offsets)), layers_(specs.size()), head_(head) {
  Plane plane = add_plane(work_size_, size, channels, specs[0].tile ? round_up(channels, kLanes) : channels, &specs[0]);
  for (std::size_t index = 0; index < specs.size(); ++index) {
    Layer& l = layers_[index];
    const LayerSpec* next = index + 1 < specs.size() ? &specs[index + 1] : nullptr;
    static_cast<LayerSpec&>(l) = specs[index], l.in = plane, l.pools_globally = Index(index) == global_pool;
    l.size = {(plane.height + 2 * l.padding.y - l.kernel.y) / l.stride.y + 1,
              (plane.width + 2 * l.padding.x - l.kernel.x) / l.stride.x + 1};
    plane = l.out = add_plane(work_size_, {ceil_div(l.size.y, l.pool.y), ceil_div(l.size.x, l.pool.x)}, l.outputs,
                              round_up(l.outputs, kLanes), l.pools_globally ? nullptr : next);
    if (l.pools_globally)
      plane = l.pooled = add_plane(work_size_, {1, 1}, 2 * l.outputs, round_up(2 * l.outputs, kLanes), next);
    pack(l);
  }
  if (!head.weight) return;
  children_ = plane.height * plane.width * plane.channels / head.capsule_dim;
  const Index blocks = ceil_div(children_, kLanes), width = head.parents * head.parent_dim;
  const Index matrix = width * head.capsule_dim;
  routing_weight_ = Buffer<float>(blocks * matrix * kLanes);
  for (Index child = 0; child < children_; ++child)
    for (Index k = 0; k < matrix; ++k)
      routing_weight_[(child / kLanes * matrix + k) * kLanes + child % kLanes] = head.weight[child * matrix + k];
  routing_offset_ = work_size_;
  work_size_ += (blocks * (head.capsule_dim + width) + width + head.parents) * kLanes + width;
}

// A workspace, which goes back to the network afterwards.
struct FrozenNetwork::Lease {
  FrozenNetwork& owner;
  Buffer<float> work;

  explicit Lease(FrozenNetwork& network) : owner(network) {
    std::unique_lock lock(owner.mutex_);
    if (owner.idle_.empty())
      lock.unlock(), work = Buffer<float>(owner.work_size_);
    else
      work = std::move(owner.idle_.back()), owner.idle_.pop_back();
  }
  ~Lease() {
    const std::lock_guard lock(owner.mutex_);
    owner.idle_.push_back(std::move(work));
  }
};

void FrozenNetwork::run(const float* images, Index batch, float* outputs, float* lengths, Index threads) {
  const Plane &first = layers_[0].in,
              &last = layers_.back().pools_globally ? layers_.back().pooled : layers_.back().out;
  const Index in_size = first.channels * first.height * first.width;
  const Index out_size = children_ ? head_.parents * head_.parent_dim : last.height * last.width * last.channels;
  const auto one = [&](const Lease& lease, Index n, Index helpers) {
    run_image(images + n * in_size, lease.work.data(), outputs + n * out_size, lengths + n * head_.parents, helpers);
  };
  if (threads > 1 && (batch % threads == 0 || batch > 4 * threads))
    return parallel_workers(
        batch, [&] { return [&, lease = std::make_unique<Lease>(*this)](Index n) { one(*lease, n, 1); }; });
  const Lease lease(*this);
  for (Index n = 0; n < batch; ++n) one(lease, n, threads);
}

void FrozenNetwork::run_image(const float* image, float* work, float* outputs, float* lengths, Index threads) const {
  const Plane& in = layers_[0].in;
  const Index parts = threads > 1 && in.channels * in.height * in.width > 16384 ? threads : 1;
  for_tasks(parts, true, [&](Index part) {
    const auto copy_rows = [&](auto channels, auto pixel) {
      for (Index y = part * in.height / parts; y < (part + 1) * in.height / parts; ++y) {
        float* __restrict to = work + in.offset + in.origin + y * in.row;
        const float *__restrict from = image + y * in.width, *__restrict gains = gains_.data(), *__restrict offsets = offsets_.data();
        for (Index x = 0, width = in.width, area = in.height * width; x < width; ++x)
          for (Index c = 0; c < channels; ++c) to[x * pixel + c] = from[c * area + x] * gains[c] + offsets[c];
      }
    };
    constexpr std::integral_constant<Index, 1> kGrey;
    constexpr std::integral_constant<Index, 3> kColor;
    in.pixel == 1   ? copy_rows(kGrey, kGrey)
    : in.pixel == 3 ? copy_rows(kColor, kColor)
                    : copy_rows(in.channels, in.pixel);
  });

  for (const Layer& l : layers_) {
    (l.vectors == 3 ? convolve<3> : l.vectors == 2 ? convolve<2> : convolve<1>)(l, work, threads);
    if (l.pools_globally) pool_globally(l, work);
  }

  const Plane& last = layers_.back().pools_globally ? layers_.back().pooled : layers_.back().out;
  const Index dim = head_.capsule_dim ? head_.capsule_dim : last.channels;
  float* const children = work + routing_offset_;
  for (Index pixel = 0, child = 0; pixel < last.height * last.width; ++pixel)
    for (Index c = 0; c < last.channels; c += dim, ++child) {
      const float* vector = work + last.offset + pixel * last.pixel + c;
      float length, factor = head_.capsule_dim ? squashing(vector, dim, length) : 1;
      for (Index d = 0; d < dim; ++d)
        (children_ ? children[(child / kLanes * dim + d) * kLanes + child % kLanes] : outputs[child * dim + d]) =
            factor * vector[d];
    }
  if (children_)
    route(head_, routing_weight_.data(), ceil_div(children_, kLanes), reinterpret_cast<Vec*>(children), outputs,
          lengths, threads);
}

}  // namespace partwhole

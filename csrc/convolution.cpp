// Images, filters and results are each transformed to a grid of points. At every point the convolution is
// one matrix product: results (tiles x outputs) = images (tiles x depth) times filters (depth x outputs),
// where depth runs over phases and input channels. Tiles and channels are processed in blocks, so the workspace
// does not grow with the batch. Filters are transformed in every call, so no cached copy can go stale.
#include "convolution.h"

#include "convolution_points.h"
#include "convolution_window.h"

namespace partwhole {
namespace {

constexpr Index kFilterFloatsInBlock = 7 << 20;
// A block of tiles reads all the filters. Where those stay in the cache, a small block can stay there too.
constexpr Index kTilesInBlock = 128, kTilesInSmallBlock = 24;
constexpr Index kMinTilesForThread = 32;  // with fewer, it would spend its time transforming the filters

// Equal ranges of at most about `max_size`, each a multiple of `unit`, that cover [0, total).
std::vector<Range> split(Index total, Index max_size, Index unit) {
  const Index count = round_up(ceil_div(total, ceil_div(total, max_size)), unit);
  std::vector<Range> ranges;
  for (Index first = 0; first < total; first += count)
    ranges.push_back({first, std::min(count, round_up(total - first, unit))});
  return ranges;
}

// Transforms a window of a tensor into `points` (kRead), or back from them (kSet, kAdd).
struct Transfer {
  enum Kind { kRead, kSet, kAdd } kind;
  const Points& points;

  void operator()(Window&& window, Index row, Index strip, Index ahead = 0) const {
    const Product grid = points.grid(row, strip);
    kind == kRead ? window.read(grid, points.large(), ahead) : window.write(grid, kind == kAdd);
  }
};

// The split into blocks, and the parallel loops over one block.
class Plan {
 public:
  std::vector<Range> tile_blocks, channel_blocks;
  Index tiles, depth, outputs;  // of the largest block
  bool is_small;                // whether the transformed filters stay in the cache

  explicit Plan(const Convolution& c)
      : c_(c),
        y_stride_(c.y.data.size()),
        x_stride_(c.x.data.size()),
        across_(ceil_div(c.results.size[3], c.x.output.rows)),
        per_image_(across_ * ceil_div(c.results.size[2], c.y.output.rows)),
        points_(c.y.output.columns * c.x.output.columns) {
    // A phase with fewer taps is absent from the grid's last row or column. In this order, the phases
    // that are present at any one point are consecutive.
    for (auto [tall, wide] : {std::pair{true, false}, {true, true}, {false, true}, {false, false}})
      for (Index y = 0; y < y_stride_; ++y)
        for (Index x = 0; x < x_stride_; ++x)
          if (tall == (c.y.data[y].rows == c.y.output.columns) && wide == (c.x.data[x].rows == c.x.output.columns))
            phases_.push_back({y, x});
    outputs = round_up(c.results.size[1], kStrip);
    const Index strips = kFilterFloatsInBlock / (points_ * phase_count() * outputs * kStrip);
    channel_blocks = split(c.images.size[1], std::max<Index>(strips, 1) * kStrip, kStrip);
    depth = phase_count() * channel_blocks[0].count;
    is_small = points_ * depth * outputs <= Points::kCachedFloats;
    tile_blocks = split(c.results.size[0] * per_image_, is_small ? kTilesInSmallBlock : kTilesInBlock, 1);
    tiles = tile_blocks[0].count;
  }

  // If so, the filters are transformed once and reused for every block of tiles.
  bool has_one_channel_block() const { return channel_blocks.size() == 1; }

  // Passing a small layer's tiles between cores can take as long as multiplying them. So if the batch allows it, each
  // thread convolves its own part of the batch from start to end.
  Index batch_parts(Index threads) const {
    return is_small && c_.results.size[0] / threads * per_image_ >= kMinTilesForThread ? threads : 1;
  }

  // Calls body(point, the strips of depth that are present there).
  template <class Body>
  void for_points(Range channels, Body body) const {
    parallel_for(points_, [&](Index point) {
      const auto present = [&](const Phase& phase) {
        return point / c_.x.output.columns < c_.y.data[phase.y].rows &&
               point % c_.x.output.columns < c_.x.data[phase.x].rows;
      };
      const Index first = std::find_if(phases_.begin(), phases_.end(), present) - phases_.begin();
      const Index count = std::count_if(phases_.begin(), phases_.end(), present), strips = channels.count / kStrip;
      body(point, Range{first * strips, count * strips});
    });
  }

  // One task handles all of an image's tiles, since they overlap. With kAdd, it zeroes the image first.
  void transfer_images(Range tiles, Range channels, Transfer transfer) const {
    const Index first = tiles.first / per_image_, end = tiles.first + tiles.count, strips = channels.count / kStrip;
    parallel_for((ceil_div(end, per_image_) - first) * strips, [&](Index task) {
      const Index image = first + task / strips, strip = task % strips, channel = channels.first + strip * kStrip;
      const Index ahead = strip + 1 < strips ? kStrip : c_.images.stride[0] - strip * kStrip;
      if (transfer.kind == Transfer::kAdd && image * per_image_ >= tiles.first) clear(image, channel);
      for (Index tile = std::max(tiles.first, image * per_image_); tile < std::min(end, (image + 1) * per_image_);
           ++tile)
        for (Index p = 0; p < phase_count(); ++p) {
          const auto [y, x] = phases_[p];
          transfer({c_.images,
                    image,
                    channel,
                    {top(tile) * y_stride_ + y - c_.y.padding, y_stride_, c_.y.data[y]},
                    {left(tile) * x_stride_ + x - c_.x.padding, x_stride_, c_.x.data[x]}},
                   tile - tiles.first, p * strips + strip, ahead);
        }
    });
  }

  void transfer_results(Range tiles, Transfer transfer) const {
    parallel_for(tiles.count, [&](Index row) {
      const Index tile = tiles.first + row;
      const Window::Along y{top(tile), 1, c_.y.output.transposed()}, x{left(tile), 1, c_.x.output.transposed()};
      // The same tile of the next image is read soon, if images are small.
      for (Index strip = 0; strip < outputs / kStrip; ++strip)
        transfer({c_.results, tile / per_image_, strip * kStrip, y, x}, row, strip, c_.results.stride[0]);
    });
  }

  // Transfers the filters, laid out at each point as (outputs x depth).
  void transfer_filters(Range channels, Transfer transfer) const {
    const Index strips = channels.count / kStrip;
    parallel_for(c_.filters.size[0] * strips, [&](Index task) {
      const Index output = task / strips, strip = task % strips;
      for (Index p = 0; p < phase_count(); ++p)
        transfer(filter_window(c_.filters, output, channels.first + strip * kStrip, p), output, p * strips + strip);
    });
  }

  // The same, laid out as (depth x outputs).
  void transfer_transposed_filters(Range channels, Transfer transfer) const {
    Tensor filters = c_.filters;
    std::swap(filters.size[0], filters.size[1]), std::swap(filters.stride[0], filters.stride[1]);
    parallel_for(outputs / kStrip * channels.count, [&](Index task) {
      const Index strip = task / channels.count, channel = task % channels.count;
      for (Index p = 0; p < phase_count(); ++p)
        transfer(filter_window(filters, channels.first + channel, strip * kStrip, p), p * channels.count + channel,
                 strip);
    });
  }

 private:
  struct Phase {
    Index y, x;
  };

  Index phase_count() const { return phases_.size(); }
  Index top(Index tile) const { return tile % per_image_ / across_ * c_.y.output.rows; }
  Index left(Index tile) const { return tile % across_ * c_.x.output.rows; }

  Window filter_window(const Tensor& filters, Index item, Index channel, Index phase) const {
    const auto [y, x] = phases_[phase];
    return {filters, item, channel, {y, y_stride_, c_.y.filter[y]}, {x, x_stride_, c_.x.filter[x]}};
  }

  void clear(Index image, Index channel) const {
    const auto& [data, size, stride] = c_.images;
    const Index lanes = std::min<Index>(kStrip, size[1] - channel);
    for (Index y = 0; y < size[2]; ++y)
      for (Index x = 0; x < size[3]; ++x) {
        float* pixel = data + image * stride[0] + channel * stride[1] + y * stride[2] + x * stride[3];
        if (lanes == kStrip && stride[1] == 1)
          *reinterpret_cast<Strip*>(pixel) = Strip{};
        else
          for (Index lane = 0; lane < lanes; ++lane) pixel[lane * stride[1]] = 0;
      }
  }

  const Convolution& c_;
  const Index y_stride_, x_stride_, across_, per_image_, points_;
  std::vector<Phase> phases_;
};

void forward(const Convolution& c) {
  const Plan plan(c);
  const Points images(0, c, plan.tiles, plan.depth, Order::kRows);
  const Points filters(1, c, plan.depth, plan.outputs, Order::kStrips);
  const Points results(2, c, plan.tiles, plan.outputs, Order::kRows);
  for (const Range tiles : plan.tile_blocks) {
    for (const Range channels : plan.channel_blocks) {
      if (tiles.first == 0 || !plan.has_one_channel_block())
        plan.transfer_transposed_filters(channels, {Transfer::kRead, filters});
      plan.transfer_images(tiles, channels, {Transfer::kRead, images});
      plan.for_points(channels, [&](Index point, Range strips) {
        multiplier(channels.first > 0, false)(tiles.count, plan.outputs / kStrip, strips.count * kStrip,
                                              images.scalars(point).at(0, strips.first * kStrip),
                                              filters.matrix(point).at(strips.first * kStrip, 0), results.matrix(point),
                                              {point, {&results, &images, &filters}});
      });
    }
    plan.transfer_results(tiles, {Transfer::kSet, results});
  }
}

void backward(const Convolution& c, const Tensor& images_grad, const Tensor& filters_grad) {
  const Convolution grads{c.y, c.x, images_grad.data ? images_grad : c.images,
                          filters_grad.data ? filters_grad : c.filters, c.results};
  const Plan plan(c), grads_plan(grads);
  // With one block of channels, the sum over tiles stays in the transformed domain until the end.
  const bool summing = plan.has_one_channel_block() && plan.tile_blocks.size() > 1;
  const Points results(2, c, plan.tiles, plan.outputs, Order::kRows);

  const auto find_images_grad = [&](Range tiles, Range channels) {
    const Points images(0, c, plan.tiles, plan.depth, Order::kGrids);
    const Points filters(1, c, plan.outputs, plan.depth, Order::kStrips);
    if (tiles.first == 0 || !summing) plan.transfer_filters(channels, {Transfer::kRead, filters});
    plan.for_points(channels, [&](Index point, Range strips) {
      multiplier(false, images.large())(tiles.count, strips.count, c.results.size[1], results.scalars(point),
                                        filters.matrix(point).at(0, strips.first),
                                        images.matrix(point).at(0, strips.first), {point, {&results, &filters}});
    });
    grads_plan.transfer_images(tiles, channels, {Transfer::kAdd, images});
  };

  const auto find_filters_grad = [&](Range tiles, Range channels, bool is_last) {
    const Points images(0, c, plan.tiles, plan.depth, Order::kStrips);
    const Points filters(summing ? 3 : 1, c, plan.outputs, plan.depth, summing ? Order::kRows : Order::kGrids);
    plan.transfer_images(tiles, channels, {Transfer::kRead, images});
    plan.for_points(channels, [&](Index point, Range strips) {
      multiplier(summing && tiles.first > 0, !summing && filters.large())(
          c.results.size[1], strips.count, tiles.count, results.scalars(point).transposed(),
          images.matrix(point).at(0, strips.first), filters.matrix(point).at(0, strips.first),
          {point, {&results, &images}});
    });
    if (is_last || !summing)
      grads_plan.transfer_filters(channels, {tiles.first > 0 && !summing ? Transfer::kAdd : Transfer::kSet, filters});
  };

  for (const Range tiles : plan.tile_blocks) {
    plan.transfer_results(tiles, {Transfer::kRead, results});
    for (const Range channels : plan.channel_blocks) {
      if (images_grad.data) find_images_grad(tiles, channels);
      if (filters_grad.data) find_filters_grad(tiles, channels, tiles.first == plan.tile_blocks.back().first);
    }
  }
}

Tensor batch_part(Tensor tensor, Index part, Index parts) {
  const Index first = part * tensor.size[0] / parts;
  tensor.size[0] = (part + 1) * tensor.size[0] / parts - first;
  if (tensor.data) tensor.data += first * tensor.stride[0];
  return tensor;
}

Convolution batch_part(const Convolution& c, Index part, Index parts) {
  return {c.y, c.x, batch_part(c.images, part, parts), c.filters, batch_part(c.results, part, parts)};
}

}  // namespace

// Inside a parallel loop, PyTorch runs another on the calling thread alone.
void convolve(const Convolution& c, Index threads) {
  const Index parts = Plan(c).batch_parts(threads);
  if (parts == 1) return forward(c);
  parallel_for(parts, [&](Index part) { forward(batch_part(c, part, parts)); });
}

void convolve_backward(const Convolution& c, const Tensor& images_grad, const Tensor& filters_grad, Index threads) {
  const Index parts = Plan(c).batch_parts(threads);
  if (parts == 1) return backward(c, images_grad, filters_grad);
  const auto [outputs, inputs, height, width] = c.filters.size;
  const Index size = filters_grad.data ? outputs * inputs * height * width : 0;
  const Buffer<float> partial((parts - 1) * size);
  parallel_for(parts, [&](Index part) {
    Tensor sums = filters_grad;
    if (part && size) sums.data = &partial[(part - 1) * size];
    backward(batch_part(c, part, parts), batch_part(images_grad, part, parts), sums);
  });
  for (Index part = 1; part < parts; ++part)
    for (Index k = 0; k < size; ++k) filters_grad.data[k] += partial[(part - 1) * size + k];
}

}  // namespace partwhole

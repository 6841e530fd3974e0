#include "first_layer.h"

#include "matmul.h"
#include "runtime.h"

namespace partwhole {
namespace {

// Scratch for consecutive output pixels: their input patches (im2col), and a float for each output channel.
struct Run {
  static constexpr Index kPixels = 60;
  const FirstLayer layer;
  const Index total, patch;
  Buffer<float> patches, values;
  Index offset = 0, pixels = 0;

  explicit Run(const FirstLayer& l)
      : layer(l),
        total(l.batch * l.rows * l.columns),
        patch(l.patch()),
        patches(kPixels * patch),
        values(kPixels * l.outputs) {
    std::fill_n(patches.data(), patches.size(), 1.f);
  }

  static Index count(const FirstLayer& l) { return ceil_div(l.batch * l.rows * l.columns, kPixels); }

  // The patches are stored (patch, pixels), so that a row of the image is copied in one piece.
  void move_to(Index index) {
    const FirstLayer& l = layer;
    offset = index * kPixels * l.outputs, pixels = std::min(kPixels, total - index * kPixels);
    for (Index done = 0, length; done < pixels; done += length) {
      const Index pixel = index * kPixels + done, column = pixel % l.columns, row = pixel / l.columns % l.rows;
      const float* corner = l.images + pixel / l.columns / l.rows * l.channels * l.height * l.width +
                            row * l.y_stride * l.width + column * l.x_stride;
      length = std::min(pixels - done, l.columns - column);
      float* to = &patches[done];
      for (Index channel = 0; channel < l.channels; ++channel)
        for (Index y = 0; y < l.kernel_height; ++y)
          for (Index x = 0; x < l.kernel_width; ++x, to += kPixels)
            copy_strided(corner + (channel * l.height + y) * l.width + x, l.x_stride, length, to);
    }
  }

  static void copy_strided(const float* __restrict from, Index stride, Index count, float* __restrict to) {
    if (stride == 1) return void(std::memcpy(to, from, count * sizeof(float)));
    for (Index k = 0; k < count; ++k) to[k] = from[k * stride];
  }
};

}  // namespace

void first_layer(const FirstLayer& l, const float* filters) {
  // Each strip of filters is made contiguous: rows a power of two apart would share a few cache sets.
  const Index patch = l.patch(), strips = l.outputs / kStrip;
  Buffer<float> packed(patch * l.outputs);
  for (Index k = 0; k < patch * strips; ++k)
    std::copy_n(filters + k * kStrip, kStrip, &packed[(k % strips * patch + k / strips) * kStrip]);

  parallel_workers(Run::count(l), [&] {
    return [&, run = Run(l)](Index index) mutable {
      run.move_to(index);
      const Factor patches{run.patches.data(), 1, Run::kPixels}, right{packed.data(), kStrip, patch * kStrip};
      const Product results{l.results + run.offset, l.outputs, kStrip};
      if (l.rectify)
        multiply<Write::kStreamRectified>(run.pixels, strips, LargeDepth{patch}, patches, right, results);
      else
        multiply<Write::kStream>(run.pixels, strips, LargeDepth{patch}, patches, right, results);
    };
  });
}

void first_layer_backward(const FirstLayer& l, const float* results_grad, float* partial, Index groups) {
  parallel_workers(groups, [&] {
    return [&, run = Run(l)](Index group) mutable {
      for (Index index = group * Run::count(l) / groups; index < (group + 1) * Run::count(l) / groups; ++index) {
        run.move_to(index);
        const Product grads{run.values.data(), kStrip, Run::kPixels * kStrip};
        for (Index pixel = 0, from = run.offset; pixel < run.pixels; ++pixel)
          for (Index k = 0; k < l.outputs; k += kLanes, from += kLanes) {
            const Vec grad = load(results_grad + from);
            store(grads.at(pixel, k / kStrip).data + k % kStrip,
                  l.rectify ? load(l.results + from) <= 0 ? Vec{} : grad : grad);
          }
        multiply<Write::kAdd>(run.patch, l.outputs / kStrip, LargeDepth{run.pixels},
                              {run.patches.data(), Run::kPixels, 1}, grads,
                              {partial + group * run.patch * l.outputs, l.outputs, kStrip});
      }
    };
  });
}

}  // namespace partwhole

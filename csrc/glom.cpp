#include "glom.h"

#include <cmath>

#include "matmul.h"
#include "runtime.h"

namespace partwhole {
namespace {

constexpr Index kColumnsPerTask = 30;  // few enough that their activations stay in the cache

// `direction` is 1 from the local frame to the global one, and -1 back.
void rotate(const float* from, const float* phases, float direction, Index size, float* to) {
  for (Index k = 0; k < size; k += 2) {
    const float x = from[k], y = from[k + 1], cosine = phases[k], sine = direction * phases[k + 1];
    to[k] = x * cosine - y * sine, to[k + 1] = x * sine + y * cosine;
  }
}

// Runs MLPs on a task's columns. A result lasts until the next call.
class MlpRunner {
 public:
  explicit MlpRunner(Index width) : size_(kColumnsPerTask * width), work_(2 * size_) {}

  const float* operator()(const Mlp& mlp, const float* inputs, Index rows) const {
    for (std::size_t index = 0; index < mlp.size(); ++index) {
      const DenseLayer& l = mlp[index];
      float* outputs = &work_[index % 2 * size_];
      multiply<Write::kSet>(rows, l.outputs / kStrip, LargeDepth{l.inputs}, {inputs, l.inputs, 1},
                            {l.weight, l.outputs, kStrip}, {outputs, l.outputs, kStrip});
      const Vec floor = splat(index + 1 < mlp.size() ? 0 : -INFINITY);
      for (float* row = outputs; row < outputs + rows * l.outputs; row += l.outputs)
        for (Index k = 0; k < l.outputs; k += kLanes) store(row + k, maximum(floor, load(row + k) + load(l.bias + k)));
      inputs = outputs;
    }
    return inputs;
  }

 private:
  Index size_;
  Buffer<float> work_;
};

void add_scaled(const float* from, float weight, Index size, float* to) {
  for (Index k = 0; k < size; k += kLanes) store(to + k, load(to + k) + weight * load(from + k));
}

void normalize(float* vector, Index dim) {
  Vec squares{};
  for (Index k = 0; k < dim; k += kLanes) squares += load(vector + k) * load(vector + k);
  const float factor = 1 / std::sqrt(sum_of(squares) + 1e-8f);
  for (Index k = 0; k < dim; k += kLanes) store(vector + k, load(vector + k) * factor);
}

}  // namespace

void glom_step(const std::vector<GlomLevel>& levels, const float* encoded, const float* previous, float* states) {
  const Index columns = levels[0].attention.columns, dim = levels[0].attention.dim, size = columns * dim;
  const Index tasks = ceil_div(columns, kColumnsPerTask), task_size = kColumnsPerTask * dim;
  Buffer<float> attended(size), log_totals(columns);
  for (std::size_t index = 0; index < levels.size(); ++index) {
    const GlomLevel& level = levels[index];
    const float* own = previous ? previous + index * size : nullptr;
    float* state = states + index * size;
    const bool attends = previous && level.lateral != 0;
    if (attends) {  // until the new state is written, its memory holds the old one in the global frame
      parallel_for(tasks, [&](Index task) {
        const Index first = task * task_size;
        rotate(own + first, level.phases + first, 1, std::min(task_size, size - first), state + first);
      });
      Attention attention = level.attention;
      attention.states = state, attention.means = attended.data(), attention.log_totals = log_totals.data();
      attend(attention);
    }
    Index width = 0;
    for (const Mlp* mlp : {&level.upward, &level.downward})
      for (const DenseLayer& layer : *mlp) width = std::max(width, layer.outputs);
    parallel_workers(tasks, [&] {
      return [&, run = MlpRunner(width)](Index task) {
        const Index first = task * task_size, count = std::min(task_size, size - first), rows = count / dim;
        float* total = state + first;
        std::fill_n(total, count, 0.f);
        const float* from_below = index ? run(level.upward, total - size, rows) : encoded + first;
        add_scaled(from_below, previous ? level.bottom_up : 1, count, total);
        if (previous) add_scaled(own + first, level.persistence, count, total);
        if (previous && !level.downward.empty())
          add_scaled(run(level.downward, own + size + first, rows), level.top_down, count, total);
        if (attends) {
          rotate(&attended[first], level.phases + first, -1, count, &attended[first]);
          add_scaled(&attended[first], level.lateral, count, total);
        }
        for (Index row = 0; row < rows; ++row) normalize(total + row * dim, dim);
      };
    });
  }
}

}  // namespace partwhole

// Python bindings. They check no shapes and allocate no outputs: partwhole.ops and partwhole._kernels do.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "attention.h"
#include "batch_norm.h"
#include "convolution.h"
#include "dense_attention.h"
#include "em.h"
#include "first_layer.h"
#include "frozen.h"
#include "glom.h"
#include "int16_linear.h"
#include "routing.h"
#include "runtime.h"
#include "voting.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace partwhole;

namespace {

template <int kAxes>
using Dense = nb::ndarray<float, nb::ndim<kAxes>, nb::c_contig, nb::device::cpu>;
using AnyStrides = nb::ndarray<float, nb::ndim<4>, nb::device::cpu>;
using Indices = nb::ndarray<Index, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Pair = std::pair<Index, Index>;
using EmArrays = std::tuple<Dense<3>, Dense<2>, Dense<4>, Dense<5>, Dense<2>, Indices, Indices>;
using BatchNormArrays = std::tuple<Dense<4>, Pair, Dense<4>, Dense<1>, Dense<1>, Dense<1>, Dense<1>, float>;
using AxisArrays = std::tuple<std::vector<Dense<2>>, std::vector<Dense<2>>, Dense<2>, Index>;

template <class Array>
Index size(const Array& array, int axis) {
  return array.shape(axis);
}

FirstLayer layer_of(const Dense<4>& images, const Dense<4>& results, Pair kernel, Pair stride, bool rectify) {
  return {images.data(),    size(images, 0),  size(images, 1),  size(images, 2), size(images, 3),
          kernel.first,     kernel.second,    stride.first,     stride.second,   results.data(),
          size(results, 1), size(results, 2), size(results, 3), rectify};
}

BatchNorm batch_norm_of(const BatchNormArrays& arrays) {
  const auto& [images, pool, pooled, weight, bias, mean, variance, epsilon] = arrays;
  return {images.data(), size(images, 0), size(images, 1), size(images, 2), size(images, 3), pool.first, pool.second,
          pooled.data(), weight.data(),   bias.data(),     mean.data(),     variance.data(), epsilon};
}

Routing routing_of(const Dense<3>& children, const Dense<4>& weight, const Dense<2>& totals, float attention) {
  return {size(children, 0), size(weight, 0), size(weight, 1), size(weight, 2), size(weight, 3),
          size(totals, 0),   children.data(), weight.data(),   totals.data(),   attention};
}

Attention attention_of(const Dense<2>& states, const Indices& grid, const Indices& places, const Indices& steps,
                       float beta, const Dense<2>& means, const Dense<1>& log_totals) {
  return {size(states, 0), size(states, 1), states.data(), grid.data(),  places.data(),
          steps.data(),    size(steps, 0),  beta,          means.data(), log_totals.data()};
}

Em em_of(const EmArrays& arrays) {
  const auto& [poses, activations, weight, gaussians, offsets, starts, edges] = arrays;
  return {size(poses, 0),     size(poses, 1), size(gaussians, 1), size(weight, 0),  size(weight, 1), poses.data(),
          activations.data(), weight.data(),  offsets.data(),     gaussians.data(), starts.data(),   edges.data()};
}

Matrix matrix_of(const Dense<2>& array, Index pairs) {
  return {{array.data(), array.stride(0), array.stride(1)}, size(array, 0), size(array, 1), pairs};
}

Axis axis_of(const AxisArrays& arrays) {
  const auto& [data, filter, output, padding] = arrays;
  const Index pairs = (size(output, 1) - 1) / 2;  // the last point is infinity
  Axis axis{{}, {}, matrix_of(output, pairs), padding};
  for (const auto& array : data) axis.data.push_back(matrix_of(array, pairs));
  for (const auto& array : filter) axis.filter.push_back(matrix_of(array, pairs));
  return axis;
}

Tensor tensor_of(const AnyStrides& array) {
  if (!array.is_valid()) return {};
  Tensor tensor{array.data(), {}, {}};
  std::copy_n(array.shape_ptr(), 4, tensor.size);
  std::copy_n(array.stride_ptr(), 4, tensor.stride);
  return tensor;
}

void define_convolution(nb::module_& module) {
  module.def(
      "convolve",
      [](const AxisArrays& y, const AxisArrays& x, AnyStrides images, AnyStrides filters, AnyStrides results,
         Index threads) {
        nb::gil_scoped_release release;
        convolve({axis_of(y), axis_of(x), tensor_of(images), tensor_of(filters), tensor_of(results)}, threads);
      },
      "y"_a, "x"_a, "images"_a.noconvert(), "filters"_a.noconvert(), "results"_a.noconvert(), "threads"_a);
  module.def(
      "convolve_backward",
      [](const AxisArrays& y, const AxisArrays& x, AnyStrides images, AnyStrides filters, AnyStrides results_grad,
         AnyStrides images_grad, AnyStrides filters_grad, Index threads) {
        nb::gil_scoped_release release;
        convolve_backward({axis_of(y), axis_of(x), tensor_of(images), tensor_of(filters), tensor_of(results_grad)},
                          tensor_of(images_grad), tensor_of(filters_grad), threads);
      },
      "y"_a, "x"_a, "images"_a.noconvert(), "filters"_a.noconvert(), "results_grad"_a.noconvert(),
      "images_grad"_a.noconvert().none(), "filters_grad"_a.noconvert().none(), "threads"_a);
}

using LayerArrays = std::tuple<Dense<5>, Dense<1>, Dense<1>, Pair, Pair, Pair, Pair, Index, bool>;

// A call takes addresses, since converting three tensors would take as long as a small network does.
void define_frozen_network(nb::module_& module) {
  const auto pair = [](Pair values) { return Pair2{values.first, values.second}; };
  nb::class_<FrozenNetwork>(module, "FrozenNetwork")
      .def(
          "__init__",
          [pair](FrozenNetwork* self, Pair image_size, std::vector<float> gains, std::vector<float> offsets,
                 const std::vector<LayerArrays>& layers, Index global_pool, Index capsule_dim, Dense<4> weight,
                 Index iterations) {
            std::vector<LayerSpec> specs;
            for (const auto& [filters, scales, shifts, kernel, stride, padding, pool, tile, rectify] : layers)
              specs.push_back({filters.data(), scales.data(), shifts.data(), size(scales, 0), pair(kernel),
                               pair(stride), pair(padding), pair(pool), tile, rectify});
            const HeadSpec head =
                weight.is_valid() ? HeadSpec{capsule_dim, weight.data(), size(weight, 1), size(weight, 2), iterations}
                                  : HeadSpec{capsule_dim, nullptr, 0, 0, 0};
            new (self) FrozenNetwork(gains.size(), pair(image_size), gains, offsets, specs, global_pool, head);
          },
          "image_size"_a, "gains"_a, "offsets"_a, "layers"_a, "global_pool"_a, "capsule_dim"_a, "weight"_a.none(),
          "iterations"_a)
      .def("run", [](FrozenNetwork& self, std::uintptr_t images, Index batch, std::uintptr_t outputs,
                     std::uintptr_t lengths, Index threads) {
        nb::gil_scoped_release release;
        self.run(reinterpret_cast<const float*>(images), batch, reinterpret_cast<float*>(outputs),
                 reinterpret_cast<float*>(lengths), threads);
      });
}

using MlpArrays = std::vector<std::pair<Dense<2>, Dense<1>>>;
using GlomArrays = std::tuple<MlpArrays, MlpArrays, std::array<float, 4>, float, Dense<2>, Indices, Indices, Indices>;

Mlp mlp_of(const MlpArrays& arrays) {
  Mlp mlp;
  for (const auto& [weight, bias] : arrays)
    mlp.push_back({weight.data(), bias.data(), size(weight, 0), size(weight, 1)});
  return mlp;
}

void define_glom(nb::module_& module) {
  module.def(
      "glom_step",
      [](const std::vector<GlomArrays>& arrays, Dense<2> encoded, Dense<3> previous, Dense<3> states) {
        std::vector<GlomLevel> levels;
        for (const auto& [upward, downward, weights, beta, phases, grid, places, steps] : arrays)
          levels.push_back({mlp_of(upward), mlp_of(downward), weights[0], weights[1], weights[2], weights[3],
                            phases.data(), attention_of(encoded, grid, places, steps, beta, {}, {})});
        nb::gil_scoped_release release;
        glom_step(levels, encoded.data(), previous.data(), states.data());
      },
      "levels"_a, "encoded"_a.noconvert(), "previous"_a.noconvert().none(), "states"_a.noconvert());
}

void define_voting(nb::module_& module) {
  using Cells = nb::ndarray<Index, nb::ndim<3>, nb::c_contig, nb::device::cpu>;
  module.def(
      "route_frames",
      [](Dense<4> log_probs, Dense<4> means, Dense<4> stds, Cells parts, Index iterations, Frame seed_variance,
         std::tuple<float, float, float, float> constants,
         const std::tuple<Dense<3>, Dense<3>, Dense<3>, Dense<4>, Dense<3>>& results) {
        const auto& [log_scale, outlier_density, class_temperature, epsilon] = constants;
        const auto& [frames, spreads, class_probs, likelihoods, presences] = results;
        nb::gil_scoped_release release;
        route_frames({size(log_probs, 0), size(log_probs, 1), size(log_probs, 2), size(log_probs, 3),
                      size(parts, 1),     size(parts, 2),     iterations,         log_probs.data(),
                      means.data(),       stds.data(),        parts.data(),       seed_variance,
                      log_scale,          outlier_density,    class_temperature,  epsilon,
                      frames.data(),      spreads.data(),     class_probs.data(), likelihoods.data(),
                      presences.data()});
      },
      "log_probs"_a.noconvert(), "means"_a.noconvert(), "stds"_a.noconvert(), "parts"_a.noconvert(), "iterations"_a,
      "seed_variance"_a, "constants"_a, "results"_a);
}

}  // namespace

#define EXPANDED_MODULE(name, variable) NB_MODULE(name, variable)

EXPANDED_MODULE(MODULE_NAME, module) {
  nb::set_leak_warnings(false);  // a program may well exit while it holds a frozen model
  module.attr("STRIP") = kStrip;
  module.attr("MOST_POINTS") = kMaxPoints;
  module.def("advise_huge_pages", advise_huge_pages);
  module.def("set_parallel_for",
             [](std::uintptr_t address) { torch_parallel_for = reinterpret_cast<TorchParallelFor>(address); });

  module.def(
      "route",
      [](Dense<3> children, Dense<4> weight, Dense<2> totals, Dense<3> parents, Dense<3> couplings, float attention) {
        nb::gil_scoped_release release;
        route(routing_of(children, weight, totals, attention), parents.data(), couplings.data());
      },
      "children"_a.noconvert(), "weight"_a.noconvert(), "totals"_a.noconvert(), "parents"_a.noconvert(),
      "couplings"_a.noconvert().none(), "attention"_a);
  module.def(
      "route_backward",
      [](Dense<3> children, Dense<4> weight, Dense<2> totals, Dense<3> parents_grad, Dense<3> couplings_grad,
         Dense<3> children_grad, Dense<4> weight_grad, float attention) {
        nb::gil_scoped_release release;
        route_backward(routing_of(children, weight, totals, attention), parents_grad.data(), couplings_grad.data(),
                       children_grad.data(), weight_grad.data());
      },
      "children"_a.noconvert(), "weight"_a.noconvert(), "totals"_a.noconvert(), "parents_grad"_a.noconvert(),
      "couplings_grad"_a.noconvert().none(), "children_grad"_a.noconvert().none(), "weight_grad"_a.noconvert().none(),
      "attention"_a);

  module.def(
      "first_layer",
      [](Dense<4> images, Dense<4> results, Pair kernel, Pair stride, bool rectify, Dense<2> filters) {
        nb::gil_scoped_release release;
        first_layer(layer_of(images, results, kernel, stride, rectify), filters.data());
      },
      "images"_a.noconvert(), "results"_a.noconvert(), "kernel"_a, "stride"_a, "rectify"_a, "filters"_a.noconvert());
  module.def(
      "first_layer_backward",
      [](Dense<4> images, Dense<4> results, Pair kernel, Pair stride, bool rectify, Dense<4> results_grad,
         Dense<3> partial) {
        nb::gil_scoped_release release;
        first_layer_backward(layer_of(images, results, kernel, stride, rectify), results_grad.data(), partial.data(),
                             size(partial, 0));
      },
      "images"_a.noconvert(), "results"_a.noconvert(), "kernel"_a, "stride"_a, "rectify"_a,
      "results_grad"_a.noconvert(), "partial"_a.noconvert());

  module.def(
      "batch_norm",
      [](const BatchNormArrays& arrays, Dense<4> results) {
        nb::gil_scoped_release release;
        batch_norm(batch_norm_of(arrays), results.data());
      },
      "arrays"_a, "results"_a.noconvert());
  module.def(
      "batch_norm_backward",
      [](const BatchNormArrays& arrays, Dense<4> results_grad, Dense<4> images_grad, Dense<1> weight_grad,
         Dense<1> bias_grad) {
        nb::gil_scoped_release release;
        batch_norm_backward(batch_norm_of(arrays), results_grad.data(), images_grad.data(), weight_grad.data(),
                            bias_grad.data());
      },
      "arrays"_a, "results_grad"_a.noconvert(), "images_grad"_a.noconvert(), "weight_grad"_a.noconvert(),
      "bias_grad"_a.noconvert());

  module.def(
      "attend",
      [](Dense<2> states, Indices grid, Indices places, Indices steps, float beta, Dense<2> means,
         Dense<1> log_totals) {
        nb::gil_scoped_release release;
        attend(attention_of(states, grid, places, steps, beta, means, log_totals));
      },
      "states"_a.noconvert(), "grid"_a.noconvert(), "places"_a.noconvert(), "steps"_a.noconvert(), "beta"_a,
      "means"_a.noconvert(), "log_totals"_a.noconvert());
  module.def(
      "attend_backward",
      [](Dense<2> states, Indices grid, Indices places, Indices steps, float beta, Dense<2> means, Dense<1> log_totals,
         Dense<2> means_grad, Dense<2> states_grad, Dense<1> beta_grads) {
        nb::gil_scoped_release release;
        attend_backward(attention_of(states, grid, places, steps, beta, means, log_totals), means_grad.data(),
                        states_grad.data(), beta_grads.data());
      },
      "states"_a.noconvert(), "grid"_a.noconvert(), "places"_a.noconvert(), "steps"_a.noconvert(), "beta"_a,
      "means"_a.noconvert(), "log_totals"_a.noconvert(), "means_grad"_a.noconvert(), "states_grad"_a.noconvert(),
      "beta_grads"_a.noconvert());

  module.def(
      "em_round",
      [](const EmArrays& arrays, Dense<5> sums, Dense<5> assignments) {
        nb::gil_scoped_release release;
        em_round(em_of(arrays), sums.data(), assignments.data());
      },
      "arrays"_a, "sums"_a.noconvert(), "assignments"_a.noconvert().none());
  module.def(
      "em_round_backward",
      [](const EmArrays& arrays, Dense<5> sums_grad, Dense<3> poses_grad, Dense<2> activations_grad,
         Dense<5> gaussians_grad, Dense<5> weight_grads) {
        nb::gil_scoped_release release;
        em_round_backward(em_of(arrays), sums_grad.data(), poses_grad.data(), activations_grad.data(),
                          gaussians_grad.data(), weight_grads.data(), size(weight_grads, 0));
      },
      "arrays"_a, "sums_grad"_a.noconvert(), "poses_grad"_a.noconvert(), "activations_grad"_a.noconvert(),
      "gaussians_grad"_a.noconvert(), "weight_grads"_a.noconvert());

  module.def(
      "dense_attention",
      [](AnyStrides queries, AnyStrides keys, AnyStrides values, float scale, AnyStrides results) {
        nb::gil_scoped_release release;
        dense_attention(tensor_of(queries), tensor_of(keys), tensor_of(values), scale, tensor_of(results));
      },
      "queries"_a.noconvert(), "keys"_a.noconvert(), "values"_a.noconvert(), "scale"_a, "results"_a.noconvert());

#ifdef __AVX2__
  if (has_int16_linear())
    module.def(
        "int16_linear",
        [](Dense<2> features, nb::ndarray<std::int32_t, nb::c_contig, nb::device::cpu> weight, Dense<1> scales,
           Dense<1> bias, Dense<2> results) {
          nb::gil_scoped_release release;
          int16_linear({size(features, 1), size(results, 1), weight.data(), scales.data(), bias.data()},
                       features.data(), size(features, 0), results.data());
        },
        "features"_a.noconvert(), "weight"_a.noconvert(), "scales"_a.noconvert(), "bias"_a.noconvert(),
        "results"_a.noconvert());
#endif

  define_frozen_network(module);
  define_convolution(module);
  define_glom(module);
  define_voting(module);
}

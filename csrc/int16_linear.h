// A linear layer in 16-bit integers, forward only, for a frozen network.
#pragma once

#include "simd.h"

namespace partwhole {

constexpr Index kInt16Block = 16;  // inputs are padded to a multiple of this, and outputs to a multiple of twice this

struct Int16Linear {
  Index inputs, outputs;
  const std::int32_t* weight;  // (outputs / 16, inputs / 2, 16), each the weights of two consecutive inputs
  const float *scales, *bias;  // of each output, padded like the weight
};

// With AVX-512 it needs VNNI. Without that, the additions take the time that the integers save.
bool has_int16_linear();

// results (rows x outputs) from features (rows x inputs). No row of the weight may have a norm above 46,340.
void int16_linear(const Int16Linear& layer, const float* features, Index rows, float* results);

}  // namespace partwhole

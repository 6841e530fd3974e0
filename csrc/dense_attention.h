// Scaled dot-product attention over all keys, forward only, for a frozen transformer.
#pragma once

#include "convolution.h"

namespace partwhole {

// Each tensor is (batch, heads, tokens, dim), and its last axis is dense.
void dense_attention(const Tensor& queries, const Tensor& keys, const Tensor& values, float scale,
                     const Tensor& results);

}  // namespace partwhole

// A task is one head. Its keys and values are packed once, and a few queries' scores stay in the cache between the
// two products.
#include "dense_attention.h"

#include "dot_products.h"

namespace partwhole {

void dense_attention(const Tensor& queries, const Tensor& keys, const Tensor& values, float scale,
                     const Tensor& results) {
  constexpr Index kQueries = 12;
  const Index heads = queries.size[1], tokens = keys.size[2], dim = keys.size[3], value_dim = values.size[3];
  const Index blocks = ceil_div(tokens, kStrip), strips = ceil_div(value_dim, kStrip), padded = blocks * kStrip;
  parallel_for(queries.size[0] * heads, [&](Index task) {
    const auto row = [&](const Tensor& t, Index token) {
      return t.data + task / heads * t.stride[0] + task % heads * t.stride[1] + token * t.stride[2];
    };
    // (blocks, dim, strip), (strips, tokens, strip) and (blocks, queries, strip).
    float* const packed_keys = scratch(padded * (dim + strips * kStrip + kQueries));
    float* const packed_values = packed_keys + padded * dim;
    Vec* const scores = reinterpret_cast<Vec*>(packed_values + padded * strips * kStrip);
    std::fill_n(packed_keys, padded * (dim + strips * kStrip), 0.f);
    for (Index token = 0; token < tokens; ++token) {
      const float *key = row(keys, token), *value = row(values, token);
      for (Index d = 0; d < dim; ++d)
        packed_keys[(token / kStrip * dim + d) * kStrip + token % kStrip] = scale * key[d];
      for (Index d = 0; d < value_dim; d += kStrip)
        std::copy_n(value + d, std::min<Index>(kStrip, value_dim - d), packed_values + d * padded + token * kStrip);
    }

    for (Index first = 0; first < queries.size[2]; first += kQueries) {
      const Index count = std::min(kQueries, queries.size[2] - first);
      const float* sources[kQueries];
      for (Index n = 0; n < count; ++n) sources[n] = row(queries, first + n);
      for (Index block = 0; block < blocks; ++block)
        dot_rows<2>(count, sources, {1, dim, 0}, packed_keys + block * dim * kStrip, false,
                    scores + block * 2 * kQueries);

      float shares[kQueries];
      for (Index n = 0; n < count; ++n) {
        const auto each = [&](auto visit) {
          for (Index block = 0; block < blocks; ++block)
            for (int v = 0; v < 2; ++v) visit(scores[(block * kQueries + n) * 2 + v]);
        };
        float* const last = reinterpret_cast<float*>(scores + ((blocks - 1) * kQueries + n) * 2);
        std::fill(last + kStrip - (padded - tokens), last + kStrip, -__builtin_inff());
        Vec most = scores[n * 2], total{};
        each([&](Vec score) { most = maximum(most, score); });
        float highest = most[0];
        for (int lane = 1; lane < kLanes; ++lane) highest = std::max(highest, most[lane]);
        each([&](Vec& score) { total += score = exp_of_negative(score - highest); });
        shares[n] = 1 / sum_of(total), sources[n] = reinterpret_cast<float*>(scores + n * 2);
      }
      for (Index d = 0; d < value_dim; d += kStrip) {
        alignas(64) Vec sums[kQueries * 2];
        dot_rows<2>(count, sources, {blocks, kStrip, kQueries * kStrip}, packed_values + d * padded, false, sums);
        for (Index n = 0; n < count; ++n) {
          sums[2 * n] *= shares[n], sums[2 * n + 1] *= shares[n];
          std::copy_n(reinterpret_cast<float*>(sums + 2 * n), std::min<Index>(kStrip, value_dim - d),
                      row(results, first + n) + d);
        }
      }
    }
  });
}

}  // namespace partwhole

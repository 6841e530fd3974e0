// One instruction multiplies twice as many 16-bit integers as floats. Each row of features and of weights is scaled
// to a norm below the root of 2^31, so by the Cauchy-Schwarz inequality no dot product overflows 32 bits.
#include "int16_linear.h"

#ifdef __AVX2__
#include <cpuid.h>

#include <cmath>

#include "dot_products.h"

namespace partwhole {
namespace {

constexpr int kRows = block_rows(2);
constexpr Index kPairs = kInt16Block / 2, kTaskBytes = 160 << 10;
constexpr float kMaxValue = 32767, kMaxNorm = 46340;

typedef std::int16_t ShortVec __attribute__((vector_size(2 * kLanes), aligned(4), may_alias));
typedef std::int32_t PairVec __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
typedef std::int32_t Pair __attribute__((may_alias));

// In assembly, since a module that was built for VNNI would not run on the first processors with AVX-512, and since
// compilers reorder integer sums until the registers run out.
[[gnu::always_inline]] inline void add_pair_products(IntVec& sums, IntVec a, IntVec b) {
  if constexpr (kLanes == 16) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  } else {
    IntVec products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(a), "v"(b));
  }
}

// Writes a row's blocks, kRows blocks apart, and returns the value of one unit. That is NaN if the row is not finite.
float quantize(const float* row, Index length, Pair* blocks) {
  const auto each_vector = [&](auto visit) {
    Index k = 0;
    for (; k + kLanes <= length; k += kLanes) visit(k, load(row + k));
    for (; k < round_up(length, kInt16Block); k += kLanes) {
      Vec rest{};
      for (Index lane = 0; k + lane < length; ++lane) rest[lane] = row[k + lane];
      visit(k, rest);
    }
  };
  Vec peaks{}, squares{};
  each_vector([&](Index, Vec values) { peaks = maximum(peaks, maximum(values, -values)); });
  float peak = 1e-30f;
  for (int lane = 0; lane < kLanes; ++lane) peak = std::max(peak, peaks[lane]);
  const float inverse = 1 / peak;  // keeps the squares within the range of a float
  each_vector([&](Index, Vec values) { squares += (values * inverse) * (values * inverse); });
  // Rounding moves each value by at most a half, and so the norm by half the root of the length.
  const float norm = std::sqrt(sum_of(squares)), room = kMaxNorm - std::sqrt(float(length));
  if (!std::isfinite(norm)) return NAN;
  const float gain = inverse * std::min(kMaxValue, room / std::max(norm, 1.f));
  each_vector([&](Index k, Vec values) {
    constexpr float kRounder = 12582912.f;  // 1.5 * 2^23: adding it leaves an integer in the low bits
    Pair* to = blocks + k / kInt16Block * kRows * kPairs + k % kInt16Block / 2;
    *reinterpret_cast<ShortVec*>(to) = __builtin_convertvector((IntVec)(values * gain + kRounder), ShortVec);
  });
  return 1 / gain;
}

// kRows rows times a strip of outputs, whose second vector lies `apart` from its first.
[[gnu::noinline]] void multiply_block(const Pair* features, const Pair* weight, Index apart, Index blocks, Vec* out) {
  IntVec sums[kRows][2] = {};
  for (; blocks; --blocks, features += (kRows - 1) * kPairs)
#pragma GCC unroll 8
    for (int pair = 0; pair < kPairs; ++pair, ++features, weight += kInt16Block) {
      const IntVec first = *reinterpret_cast<const PairVec*>(weight);
      const IntVec second = *reinterpret_cast<const PairVec*>(weight + apart);
#pragma GCC unroll 12
      for (int r = 0; r < kRows; ++r) {
        const IntVec both = features[r * kPairs] - IntVec{};
        add_pair_products(sums[r][0], both, first);
        add_pair_products(sums[r][1], both, second);
      }
    }
#pragma GCC unroll 12
  for (int r = 0; r < kRows; ++r)
    for (int v = 0; v < 2; ++v) out[2 * r + v] = __builtin_convertvector(sums[r][v], Vec);
}

}  // namespace

bool has_int16_linear() {
  unsigned a, b, c, d;
  return kLanes == 8 || (__get_cpuid_count(7, 0, &a, &b, &c, &d) && (c >> 11 & 1));
}

void int16_linear(const Int16Linear& layer, const float* features, Index rows, float* results) {
  const Index blocks = ceil_div(layer.inputs, kInt16Block), pairs = blocks * kPairs, groups = ceil_div(rows, kRows);
  // A task's rows stay in the cache while all the weights pass by. Eight tasks or more keep the threads level.
  const Index fitting = std::clamp<Index>(kTaskBytes / (4 * kRows * pairs), 1, 96 / kRows);
  const Index tasks = std::min(groups, round_up(ceil_div(groups, fitting), 8));
  parallel_for(tasks, [&](Index task) {
    const Index first = task * groups / tasks * kRows;
    const Index count = std::min(rows, (task + 1) * groups / tasks * kRows) - first, padded = round_up(count, kRows);
    float* const units = scratch(padded * (pairs + 1));
    Pair* const packed = reinterpret_cast<Pair*>(units + padded);
    for (Index row = 0; row < count; ++row)
      units[row] = quantize(features + (first + row) * layer.inputs, layer.inputs,
                            packed + (row - row % kRows) * pairs + row % kRows * kPairs);

    for (Index output = 0; output < layer.outputs; output += kStrip) {
      const Strip scales = *reinterpret_cast<const Strip*>(layer.scales + output);
      const Strip bias = *reinterpret_cast<const Strip*>(layer.bias + output);
      for (Index group = 0; group < count; group += kRows) {
        alignas(64) Strip sums[kRows];
        multiply_block(packed + group * pairs, layer.weight + output * pairs,
                       kLanes == 16 ? kInt16Block * pairs : kLanes, blocks, sums[0].vectors);
        for (Index row = group; row < std::min(count, group + kRows); ++row) {
          const Strip values = sums[row - group] * scales * units[row] + bias;
          float* const to = results + (first + row) * layer.outputs + output;
          if (output + kStrip <= layer.outputs)
            *reinterpret_cast<Strip*>(to) = values;
          else
            std::copy_n(values.lanes(), layer.outputs - output, to);
        }
      }
    }
  });
}

}  // namespace partwhole
#endif

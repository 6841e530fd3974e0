// Vectors of floats, written once with the compiler's vector extensions and built per instruction set.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace partwhole {

using Index = std::int64_t;

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

typedef float Vec __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
typedef std::int32_t IntVec __attribute__((vector_size(4 * kLanes)));

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

inline Vec load(const float* from) { return *reinterpret_cast<const Vec*>(from); }
inline void store(float* to, Vec value) { *reinterpret_cast<Vec*>(to) = value; }

// A store to aligned memory that bypasses the cache. Other threads see it after finish_streams.
inline void stream(float* to, Vec value) {
#if defined(__AVX512F__)
  _mm512_stream_ps(to, value);
#elif defined(__AVX2__)
  _mm256_stream_ps(to, value);
#else
  store(to, value);  // a baseline strip is less than a cache line, and streaming part of a line is slow
#endif
}

inline void finish_streams() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

inline Vec splat(float value) { return value - Vec{}; }
inline Vec maximum(Vec a, Vec b) { return a > b ? a : b; }

inline float sum_of(Vec value) {
  typedef float Vec4 __attribute__((vector_size(16), aligned(4), may_alias));
  const Vec4* quarters = reinterpret_cast<const Vec4*>(&value);
  Vec4 sum = quarters[0];
  for (int k = 1; k < kLanes / 4; ++k) sum += quarters[k];
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

constexpr float kRounder = 12582912.f;  // 1.5 * 2^23: adding it leaves an integer in the low bits

// e^x for x <= 0, to two units in the last place. NaN stays NaN.
inline Vec exp_of_negative(Vec x) {
  x = maximum(splat(-50.f), x);  // keeps later products clear of slow denormal numbers
  const Vec shifted = x * 1.44269504f + kRounder, exponent = shifted - kRounder;
  const Vec rest = x - exponent * 0.693359375f + exponent * 2.12194440e-4f;  // ln 2, in two pieces
  Vec series = splat(1.f / 720);
  for (float coefficient : {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) series = series * rest + coefficient;
  return series * (Vec)((((IntVec)shifted + 127) & 255) << 23);
}

// Several SIMD vectors with elementwise arithmetic, used as one wider vector.
template <int kCount>
struct __attribute__((may_alias)) Pack {
  static constexpr int kVectors = kCount, kSize = kCount * kLanes;
  Vec vectors[kCount];

  float* lanes() { return reinterpret_cast<float*>(this); }
  const float* lanes() const { return reinterpret_cast<const float*>(this); }

  template <class Op, class... Packs>
  static Pack map(Op op, const Packs&... packs) {
    Pack out;
    for (int v = 0; v < kCount; ++v) out.vectors[v] = op(packs.vectors[v]...);
    return out;
  }
  Pack operator+(const Pack& b) const {
    return map([](Vec x, Vec y) { return x + y; }, *this, b);
  }
  Pack operator-(const Pack& b) const {
    return map([](Vec x, Vec y) { return x - y; }, *this, b);
  }
  Pack operator*(const Pack& b) const {
    return map([](Vec x, Vec y) { return x * y; }, *this, b);
  }
  Pack operator*(float b) const {
    return map([b](Vec x) { return x * b; }, *this);
  }
  void operator+=(const Pack& b) { *this = *this + b; }
};

// A "strip", the usual unit of data: two SIMD vectors, so each broadcast scalar feeds two multiplications.
using Strip = Pack<2>;
constexpr int kStrip = Strip::kSize;

// Calls body(size), with a compile-time constant for the usual capsule sizes, so that loops over it unroll.
template <class Body>
[[gnu::always_inline]] inline void with_size(Index size, Body body) {
  if (size == 8) return body(std::integral_constant<Index, 8>{});
  if (size == 16) return body(std::integral_constant<Index, 16>{});
  body(size);
}

}  // namespace partwhole

// Number formats, and integer keys that sort as floats do.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>

// TD_HOST_DEVICE_CALL is for a long function with several callers: a GPU calls one copy of it, and so fetches it once.
#ifdef __CUDACC__
#define TD_HOST_DEVICE __host__ __device__ __forceinline__
#define TD_HOST_DEVICE_CALL inline __host__ __device__ __noinline__
#else
// Always inlined, so that cpu/simd/ leaves the linker no copy that some processors could not run.
#define TD_HOST_DEVICE __attribute__((always_inline)) inline
#define TD_HOST_DEVICE_CALL TD_HOST_DEVICE
#endif

// At small batch the GPU spends much of its time fetching code, so rare work is kept off the straight path.
#define TD_RARELY(condition) __builtin_expect(bool(condition), false)

#ifdef __CUDA_ARCH__
#define TD_ROLLED _Pragma("unroll 1")
#define TD_UNROLLED _Pragma("unroll")
#else
#define TD_ROLLED
#define TD_UNROLLED
#endif

namespace tokendraw {

constexpr float kInfinity = INFINITY;
constexpr int kMantissaBits = 23, kExponentBias = 127;  // of float32
constexpr int kFloat16MantissaBits = 10, kBFloat16MantissaBits = 7;
constexpr uint32_t kSignBit = 0x80000000;

template <class To, class From>
TD_HOST_DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// std::min and std::max, which device code cannot call.
template <class T>
TD_HOST_DEVICE T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
TD_HOST_DEVICE T greater(T a, T b) {
  return a > b ? a : b;
}

TD_HOST_DEVICE int ceil_div(int a, int b) { return (a + b - 1) / b; }

// The index of the lowest set bit, of which there must be one.
TD_HOST_DEVICE int lowest_bit(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __ffs(bits) - 1;
#else
  return __builtin_ctz(bits);
#endif
}

TD_HOST_DEVICE float from_bfloat16(uint32_t bits) { return bit_cast<float>(bits << 16); }

// Without branches, so that g++ vectorises it.
TD_HOST_DEVICE float from_float16(uint32_t bits) {
  constexpr uint32_t kTopExponent16 = 31 << kMantissaBits, kTopExponent32 = 255 << kMantissaBits;  // inf and NaN
  constexpr float kRebias = 0x1p112f;  // 2^(127 - 15), for the two formats' biases; it gets subnormals right too
  const uint32_t sign = (bits & 0x8000) << 16;
  const uint32_t magnitude = (bits & 0x7fff) << (kMantissaBits - kFloat16MantissaBits);
  const uint32_t finite = bit_cast<uint32_t>(bit_cast<float>(magnitude) * kRebias);
  return bit_cast<float>(sign | (magnitude >= kTopExponent16 ? magnitude | kTopExponent32 : finite));
}

// These two round to the nearest, and a tie to the even one, as a GPU's conversions do.
TD_HOST_DEVICE uint16_t to_bfloat16(float x) {
  constexpr uint16_t kNan = 0x7fff;
  const uint32_t bits = bit_cast<uint32_t>(x);
  return x != x ? kNan : uint16_t((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

TD_HOST_DEVICE uint16_t to_float16(float x) {
  constexpr int kDropped = kMantissaBits - kFloat16MantissaBits;
  constexpr uint32_t kInfinity16 = 0x7c00, kNan = 0x7fff, kRebias = (kExponentBias - 15) << kMantissaBits;
  constexpr float kLeastNormal = 0x1p-14f;
  const float size = fabsf(x);
  const uint32_t bits = bit_cast<uint32_t>(size);
  // The last bit of 1/2 is worth the least subnormal, so this sum rounds to a count of those.
  const uint32_t subnormal = bit_cast<uint32_t>(size + 0.5f) - bit_cast<uint32_t>(0.5f);
  const uint32_t normal = (bits - kRebias + (1 << (kDropped - 1)) - 1 + (bits >> kDropped & 1)) >> kDropped;
  const uint32_t sign = (bit_cast<uint32_t>(x) & kSignBit) >> 16;
  return uint16_t(x != x ? kNan : sign | (size < kLeastNormal ? subnormal : lesser(normal, kInfinity16)));
}

// The key of radix sorts: a positive value with its sign bit set, or a negative one with every bit flipped. Adding zero
// folds -0 into +0, so that equal values have equal keys.
TD_HOST_DEVICE uint32_t key_of(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value + 0.0f);
  return bits ^ (uint32_t(int32_t(bits) >> 31) | kSignBit);
}

TD_HOST_DEVICE float value_of(uint32_t key) { return bit_cast<float>(key & kSignBit ? key ^ kSignBit : ~key); }

// The next float up, which turns "strictly above x" into a floor.
TD_HOST_DEVICE float just_above(float value) { return value_of(key_of(value) + 1); }

// A value and a token id in one word. The greater word has the greater value or, on a tie, the lower id.
using Ranked = uint64_t;

TD_HOST_DEVICE Ranked ranked(float value, uint32_t id) { return uint64_t(key_of(value)) << 32 | ~id; }
TD_HOST_DEVICE uint32_t ranked_key(Ranked entry) { return uint32_t(entry >> 32); }
TD_HOST_DEVICE float ranked_value(Ranked entry) { return value_of(ranked_key(entry)); }
TD_HOST_DEVICE int ranked_id(Ranked entry) { return int(~uint32_t(entry)); }

}  // namespace tokendraw

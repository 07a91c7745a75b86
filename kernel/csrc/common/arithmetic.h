// All arithmetic that decides a token or a logprob. It uses only operations that IEEE 754 rounds exactly, and is
// compiled with contraction off, so the CPU and the GPU get the same bits. Changing any of it changes users' results.
// A `Float` is a float, or a vector of them from cpu/simd/floats.h.
#pragma once

#include "common/bits.h"

namespace tokendraw {

constexpr int kGroup = 8;   // tokens that are summed together first: one 16-byte load of 16-bit logits
constexpr int kChunk = 32;  // tokens that share a maximum, a sum and a least noise: one word of a grammar mask
constexpr int kGroupsPerChunk = kChunk / kGroup;

// For ids that are not negative, which spares the extra instructions of a signed division.
static_assert(kGroup == 1 << 3 && kChunk == 1 << 5);
TD_HOST_DEVICE int group_of(int id) { return id >> 3; }
TD_HOST_DEVICE int chunk_of(int id) { return id >> 5; }
TD_HOST_DEVICE int chunk_of_group(int group) { return group >> 2; }

constexpr float kLog2E = 1.44269504f;
constexpr float kLn2 = 0.693147181f;

// x * 2^n, for the integer n in the low bits of `rounded`.
TD_HOST_DEVICE float add_to_exponent(float x, float rounded) {
  return bit_cast<float>(bit_cast<uint32_t>(x) + (bit_cast<uint32_t>(rounded) << kMantissaBits));
}

constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
constexpr float kDeepest = 64;         // halvings of a weight, after which it has no mass

// 2^(n + f), for f from -1/2 to 1/2 and n in `rounded`. The polynomial is fitted to 2^f, and exact at 0.
template <class Float>
TD_HOST_DEVICE Float exp2_of_parts(Float rounded, Float f) {
  Float p = fmaf(0.00132647296f, f, 0.00967151299f);
  p = fmaf(p, f, 0.0555073358f);
  p = fmaf(p, f, 0.240222424f);
  p = fmaf(p, f, 0.693147004f);
  p = fmaf(p, f, 1.0f);
  return add_to_exponent(p, rounded);
}

// 2^t for t <= 0, within a relative 2e-7. Anything deeper than kDeepest, and NaN, counts as that deep.
template <class Float>
TD_HOST_DEVICE Float exp2_portable(Float t) {
#ifdef __CUDA_ARCH__
  t = fmaxf(t, -kDeepest);
#else
  t = greater(t, Float(-kDeepest));  // the same, in one instruction
#endif
  const Float rounded = t + kRounder;
  return exp2_of_parts<Float>(rounded, t - (rounded - kRounder));
}

// ln(2^exponent * (1 + f)), for 1 + f between sqrt(1/2) and sqrt(2).
struct LogArgument {
  int exponent;
  float f;
};

TD_HOST_DEVICE LogArgument split_for_log(float normal) {
  constexpr uint32_t kBitsOfSqrtHalf = 0x3f3504f3;
  const uint32_t bits = bit_cast<uint32_t>(normal);
  const int exponent = int32_t(bits - kBitsOfSqrtHalf) >> kMantissaBits;
  return {exponent, bit_cast<float>(bits - (uint32_t(exponent) << kMantissaBits)) - 1.0f};
}

// ln(1 + f) is f + f^2 * p(f) for a fitted polynomial p, so it stays accurate relative to a tiny f.
TD_HOST_DEVICE float log_portable(LogArgument x) {
  float p = fmaf(0.0873671174f, x.f, -0.143096104f);
  p = fmaf(p, x.f, 0.149182633f);
  p = fmaf(p, x.f, -0.165702656f);
  p = fmaf(p, x.f, 0.199620247f);
  p = fmaf(p, x.f, -0.250017643f);
  p = fmaf(p, x.f, 0.333339512f);
  p = fmaf(p, x.f, -0.499999911f);
  return fmaf(float(x.exponent), kLn2, fmaf(p * x.f, x.f, x.f));
}

TD_HOST_DEVICE float log_portable(float normal) { return log_portable(split_for_log(normal)); }

// Weight in fixed point, where the row's best token has 2^42. Integer sums do not depend on their order. The largest
// vocabulary, of 2^21 tokens, adds up to at most 2^63, and truncating all of them loses under 2^-21 of the total.
using Mass = uint64_t;
constexpr float kMassOfBest = 0x1p42f;

TD_HOST_DEVICE Mass to_mass(float weight) { return Mass(int64_t(weight * kMassOfBest)); }
TD_HOST_DEVICE float to_weight(Mass mass) { return float(mass) * (1.0f / kMassOfBest); }

// A row holds logits or probabilities. Either way a token has a weight relative to some maximum.
struct LogitScale {
  static constexpr float kLowest = -FLT_MAX;  // the least value that can be kept
  float half_max, sharpness;                  // halved, so that x - max cannot overflow; and 2 / temperature

  TD_HOST_DEVICE static LogitScale at(float max, float sharpness) { return {0.5f * max, sharpness}; }

  // The value whose weight is 1.
  template <class Float>
  TD_HOST_DEVICE static Float anchor(Float max) {
    return max;
  }

  template <class Float>
  TD_HOST_DEVICE Float log2_weight(Float x) const {
    return fmaf(x, 0.5f, -half_max) * (sharpness * kLog2E);
  }

  template <class Float>
  TD_HOST_DEVICE Float weight(Float x) const {
    return exp2_portable(log2_weight(x));
  }

  // How often the weight halves on the way from the maximum to x. NaN counts as the deepest, as it does for `weight`.
  template <class Float>
  TD_HOST_DEVICE Float depth(Float x) const {
    return Float(0.0f) - greater(log2_weight(x), Float(-kDeepest));
  }

  TD_HOST_DEVICE float logprob(float x, Mass total) const {
    return fmaf(x, 0.5f, -half_max) * sharpness - log_portable(to_weight(total)) + 0.0f;  // never -0
  }
};

struct ProbabilityScale {
  static constexpr float kLowest = 0x1p-149f;  // the least float above 0
  float inverse_max;

  TD_HOST_DEVICE static ProbabilityScale at(float max, float) { return {1.0f / anchor(max)}; }

  template <class Float>
  TD_HOST_DEVICE static Float anchor(Float max) {
    return greater(max, Float(FLT_MIN));  // so that its inverse is finite
  }

  template <class Float>
  TD_HOST_DEVICE Float weight(Float x) const {
    return greater(x, Float(0.0f)) * inverse_max;
  }

  TD_HOST_DEVICE float renormalised(float x, Mass total) const { return weight(x) * (1.0f / to_weight(total)); }
};

constexpr float kRawSharpness = 2.0f;  // temperature 1

// There are two sums. The mass of a set of tokens adds each one's `token_mass`. The mass of a whole row adds each
// chunk's `chunk_mass`, because a chunk can be summed before the row's maximum is known.
template <class Scale>
TD_HOST_DEVICE Mass token_mass(Scale row, float x) {
  return to_mass(row.weight(x));
}

// A chunk's sum is (g0 + g1) + (g2 + g3) over its groups, with weights relative to the chunk's own maximum. That
// is a balanced tree over its tokens, which is how cpu/simd/loops.h adds them.
TD_HOST_DEVICE float group_sum(const float* w) {
  return ((w[0] + w[1]) + (w[2] + w[3])) + ((w[4] + w[5]) + (w[6] + w[7]));
}

template <class Scale, class Float>
TD_HOST_DEVICE Float chunk_weight(Scale row, Float chunk_max, Float chunk_sum) {
  return chunk_sum * row.weight(Scale::anchor(chunk_max));
}

template <class Scale>
TD_HOST_DEVICE Mass chunk_mass(Scale row, float chunk_max, float chunk_sum) {
  return to_mass(chunk_weight(row, chunk_max, chunk_sum));
}

// Entropy needs one more sum, the moment: each token's weight times its depth. No token adds over 0.54 to it, so it
// fits wherever a mass does.
struct RowSums {
  Mass mass, moment;

  TD_HOST_DEVICE float mean_depth() const { return float(moment) / float(mass); }
  TD_HOST_DEVICE float entropy() const { return fmaf(mean_depth(), kLn2, log_portable(to_weight(mass))); }
};

// A chunk's own moment is added up as its sum is. In the row, each of its tokens lies deeper by the chunk's depth.
template <class Float>
TD_HOST_DEVICE Float moment_in_row(LogitScale row, Float chunk_max, Float chunk_sum, Float chunk_moment) {
  return chunk_weight(row, chunk_max, fmaf(chunk_sum, row.depth(chunk_max), chunk_moment));
}

// Top-p keeps a token if the strictly better ones have less than this mass.
TD_HOST_DEVICE Mass top_p_limit(float top_p, Mass reference) {
  return greater<Mass>(1, Mass(ceil(double(top_p) * double(reference))));
}

// A threshold as a floor on float32 logits.
TD_HOST_DEVICE float round_up_to_float(double threshold) {
  const double exact = greater(threshold, -double(FLT_MAX));
  const float nearest = float(exact);
  return nearest < exact ? just_above(nearest) : nearest;
}

// The least logit that has at least `weight`, which must be above 0.
TD_HOST_DEVICE float least_logit_with(float weight, float max, float temperature) {
  constexpr int kLift = kMantissaBits + 1;  // doublings that make even the least subnormal a normal number
  LogArgument scaled = split_for_log(weight * float(1 << kLift));
  scaled.exponent -= kLift;
  return round_up_to_float(max + double(temperature) * log_portable(scaled));
}

// NaN, which only an overflowing division gives, goes to the top.
TD_HOST_DEVICE float saturate(float x) { return greater(lesser(x, FLT_MAX), -FLT_MAX); }

// What the frequency and presence penalties take off one logit.
struct alignas(8) Deduction {
  float frequency, presence;

  TD_HOST_DEVICE float from(float x) const { return (x - frequency) - presence; }
};

struct Penalties {
  float repetition, inverse_repetition, frequency, presence;

  TD_HOST_DEVICE bool any() const { return repetition != 1.0f || frequency != 0.0f || presence != 0.0f; }

  // One correction step gives x / repetition, rounded as a division would round it, but without its branches.
  TD_HOST_DEVICE float discourage(float x) const {
    const float estimate = x * inverse_repetition;
    const float quotient = fmaf(fmaf(-estimate, repetition, x), inverse_repetition, estimate);
    return x > 0.0f ? quotient : x * repetition;
  }

  TD_HOST_DEVICE Deduction deduction(uint32_t count) const {
    return {frequency * float(int32_t(count)), count ? presence : 0.0f};
  }

  // For a finite logit whose token is in the prompt, or `count` times in the output.
  TD_HOST_DEVICE float apply(float x, uint32_t count) const {
    return saturate(deduction(count).from(saturate(discourage(x))));
  }
};

}  // namespace tokendraw

// What a seed means. Token i has exponential noise E_i, a function of seed, position and i alone, and the kept token
// with the least E_i / weight_i wins. A chunk draws its least noise and which token holds it; the others add Exp(1)
// to that. The result is still independent exponentials, and one hash bounds a whole chunk.
#pragma once

#include "common/arithmetic.h"

namespace tokendraw {

// A `Word` is a uint32_t, or a vector of them from cpu/simd/words.h.
template <class Word>
struct FourWords {
  Word x, y, z, w;
};
using Words = FourWords<uint32_t>;

TD_HOST_DEVICE uint64_t wide_product(uint32_t a, uint32_t b) { return uint64_t(a) * b; }

enum Purpose : uint32_t { kChunkNoise, kTokenNoise, kCoin };

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
template <class Word>
TD_HOST_DEVICE FourWords<Word> philox(uint64_t seed, uint64_t position, Word index, uint32_t purpose) {
  constexpr uint32_t kMultiplier0 = 0xD2511F53, kMultiplier1 = 0xCD9E8D57;
  constexpr uint32_t kKeyStep0 = 0x9E3779B9, kKeyStep1 = 0xBB67AE85;
  FourWords<Word> c{uint32_t(position), uint32_t(position >> 32), index, purpose};
  uint32_t key0 = uint32_t(seed), key1 = uint32_t(seed >> 32);
  for (int round = 0; round < 10; ++round) {
    const auto a = wide_product(kMultiplier0, c.x), b = wide_product(kMultiplier1, c.z);
    c = {Word(b >> 32) ^ c.y ^ key0, Word(b), Word(a >> 32) ^ c.w ^ key1, Word(a)};
    key0 += kKeyStep0;
    key1 += kKeyStep1;
  }
  return c;
}

// -ln(1 - u) for u = (draw + 1/2) / 2^kBits, accurate at both ends.
template <int kBits>
TD_HOST_DEVICE float exponential(uint64_t draw) {
  constexpr int64_t kOne = int64_t(2) << kBits;
  constexpr float kUnit = 1.0f / float(kOne);
  const int64_t odd = int64_t(2 * draw + 1);
  const float u = float(odd) * kUnit;
  const LogArgument rest = split_for_log(float(kOne - odd) * kUnit);
  // Rounding 1 - u would lose a small u. Below 1 - sqrt(1/2), the logarithm can take -u as it is.
  const bool small = u < 0.29f;
  return -log_portable(LogArgument{small ? 0 : rest.exponent, small ? -u : rest.f});
}

// Of a chunk's 64 bits, the low 5 name the holder and the other 59 give its noise. The least of 32 exponentials is an
// exponential divided by 32.
TD_HOST_DEVICE float chunk_noise(uint64_t chunk_bits) { return exponential<59>(chunk_bits >> 5) * (1.0f / kChunk); }

TD_HOST_DEVICE float token_noise(uint64_t chunk_bits, uint32_t token_word, int place) {
  const float extra = exponential<32>(token_word);
  return chunk_noise(chunk_bits) + (place == int(chunk_bits % kChunk) ? 0.0f : extra);
}

// The race in logarithms: the greatest score wins.
TD_HOST_DEVICE float race_score(float log2_weight, float noise) {
  return fmaf(log_portable(noise), -kLog2E, log2_weight);
}

// Noise is at most 60 ln(2) / 32 + 33 ln(2), which is under 25. So the best token scores more than -log2(25), and so
// does the winner.
constexpr float kLeastWinningScore = -4.7f;
// Covers rounding wherever an estimate of a score prunes the race. Scores that matter are below 2^7 in size, where a
// float32 is good to 1e-5, and the slack lets in under 1% more tokens.
constexpr float kScoreSlack = 0.01f;

// The most that a chunk's noise can add to a score.
// In halves, rounded up, from the high word of the chunk's random bits. Its least noise is at least u / 32, which is at
// least word / 2^37, so a score gains at most 37 - log2(word). A float's exponent and first mantissa bit give
// 2 * (log2 + bias) and never overstate it. No noise adds more than 65, so the greatest byte is a bound too.
TD_HOST_DEVICE uint32_t noise_bound(uint32_t word) {
  constexpr int kWordBits = 32, kLog2Chunk = 5;
  const uint32_t twice_biased_log = bit_cast<uint32_t>(float(word)) >> (kMantissaBits - 1);
  return lesser(2 * (kWordBits + kLog2Chunk + kExponentBias) - twice_biased_log, 255u);
}

// The most that a token of that weight can score, given its chunk's `noise_bound`.
TD_HOST_DEVICE float most_score(float log2_weight, uint32_t bound) { return fmaf(float(bound), 0.5f, log2_weight); }

// One hash serves two chunks, or four tokens.
struct Noise {
  uint64_t seed, position;

  TD_HOST_DEVICE Words chunk_pair(int pair) const { return philox<uint32_t>(seed, position, pair, kChunkNoise); }

  TD_HOST_DEVICE uint64_t chunk_bits(int chunk) const {
    const Words words = chunk_pair(chunk >> 1);
    return chunk & 1 ? uint64_t(words.z) << 32 | words.w : uint64_t(words.x) << 32 | words.y;
  }

  TD_HOST_DEVICE Words token_words(int index) const { return philox<uint32_t>(seed, position, index, kTokenNoise); }

  TD_HOST_DEVICE uint32_t token_word(int id) const {
    const Words words = token_words(id >> 2);
    return id & 2 ? (id & 1 ? words.w : words.z) : (id & 1 ? words.y : words.x);
  }

  TD_HOST_DEVICE bool coin_lands(float probability) const {
    return (philox<uint32_t>(seed, position, 0, kCoin).x + 0.5) * 0x1p-32 < probability;
  }

  TD_HOST_DEVICE float of(int id) const {
    return token_noise(chunk_bits(chunk_of(id)), token_word(id), id & (kChunk - 1));
  }
};

}  // namespace tokendraw

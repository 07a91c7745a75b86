// Vectors of 32-bit words, for the hash of common/noise.h.
#pragma once

#include "cpu/simd/floats.h"

namespace tokendraw::cpu::simd {
namespace {

using Longs = Native::Longs;

// Each word is the low half of a 64-bit lane, where processors take the factors of a full product from. The high halves
// mean nothing.
struct WordVector {
  static constexpr int kCount = sizeof(Longs) / sizeof(uint64_t);
  Longs lanes;

  explicit WordVector(Longs lanes) : lanes(lanes) {}
  WordVector(uint32_t word) : lanes(Longs{} + word) {}

  static WordVector counting_from(uint32_t first) {
    Longs steps;
    for (int i = 0; i < kCount; ++i) steps[i] = i;
    return WordVector(steps + first);
  }
};

WordVector operator^(WordVector a, WordVector b) { return WordVector(a.lanes ^ b.lanes); }
Longs wide_product(WordVector a, WordVector b) { return Native::wide_product(a.lanes, b.lanes); }

// A word of `a`, a word of `b`, and so on.
Uints interleave(WordVector a, WordVector b) { return Uints((a.lanes & UINT32_MAX) | b.lanes << 32); }

}  // namespace
}  // namespace tokendraw::cpu::simd

// Vectors of floats, on the `Native` operations of the file that includes this.
#pragma once

#include "common/arithmetic.h"

namespace tokendraw::cpu::simd {
namespace {

using Vector = Native::Vector;
using Uints = uint32_t __attribute__((vector_size(sizeof(Vector))));
using Ints = int32_t __attribute__((vector_size(sizeof(Vector))));

constexpr int kLanes = sizeof(Vector) / sizeof(float);
constexpr int kVectorsPerChunk = kChunk / kLanes;

template <class To = Vector>
To load(const void* from) {
  To vector;
  memcpy(&vector, from, sizeof(vector));
  return vector;
}

void store(Vector vector, float* to) { memcpy(to, &vector, sizeof(vector)); }

Vector add(Vector a, Vector b) { return a + b; }
Vector subtract(Vector a, Vector b) { return a - b; }
Vector multiply(Vector a, Vector b) { return a * b; }
Vector raise_exponent(Vector x, Vector rounded) { return Vector(Uints(x) + (Uints(rounded) << kMantissaBits)); }

// Lays kCount vectors end to end, from `vector_at(first)` on, and combines each kCount neighbouring lanes into one, as
// a balanced tree.
template <int kCount, Vector kCombine(Vector, Vector), class VectorAt>
Vector fold(VectorAt vector_at, int first = 0) {
  if constexpr (kCount == 1) {
    return vector_at(first);
  } else {
    const Vector low = fold<kCount / 2, kCombine>(vector_at, first);
    return Native::pairwise(low, fold<kCount / 2, kCombine>(vector_at, first + kCount / 2), kCombine);
  }
}

// kChunk floats, which common/arithmetic.h computes with as it does with one. Each operation is applied to all the
// vectors before the next begins, so that they fill the time in which one would wait for its own results.
struct Floats {
  Vector at[kVectorsPerChunk];

  Floats() = default;
  Floats(float x) {
    for (Vector& vector : at) vector = Native::broadcast(x);
  }
};

template <auto kOperation, class... Operands>
Floats map(const Operands&... operands) {
  Floats result;
  for (int i = 0; i < kVectorsPerChunk; ++i) result.at[i] = kOperation(operands.at[i]...);
  return result;
}

Floats operator+(const Floats& a, const Floats& b) { return map<add>(a, b); }
Floats operator-(const Floats& a, const Floats& b) { return map<subtract>(a, b); }
Floats operator*(const Floats& a, const Floats& b) { return map<multiply>(a, b); }
Floats fmaf(const Floats& a, const Floats& b, const Floats& c) { return map<Native::fma>(a, b, c); }
Floats greater(const Floats& a, const Floats& b) { return map<Native::greater>(a, b); }
Floats add_to_exponent(const Floats& x, const Floats& rounded) { return map<raise_exponent>(x, rounded); }

// A bit for each float.
uint32_t at_least(const Floats& a, const Floats& b) {
  uint32_t bits = 0;
  for (int i = 0; i < kVectorsPerChunk; ++i) bits |= Native::at_least(a.at[i], b.at[i]) << i * kLanes;
  return bits;
}

}  // namespace
}  // namespace tokendraw::cpu::simd

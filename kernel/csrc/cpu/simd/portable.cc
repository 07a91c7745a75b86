// The loops for any processor: four lanes, which the compiler maps to NEON or SSE2. This also defines what the other
// instruction sets' operations must do.
#include <type_traits>

#include "common/bits.h"

namespace tokendraw::cpu::simd {
namespace {

struct Native {
  using Vector = float __attribute__((vector_size(16)));
  using Longs = uint64_t __attribute__((vector_size(sizeof(Vector))));

  template <class Lane>
  static Vector of_lanes(Lane lane) {
    return Vector{lane(0), lane(1), lane(2), lane(3)};
  }

  // A bit for each lane of a comparison that holds.
  template <class Truths>
  static uint32_t bits_of(Truths truths) {
    const Truths bits = truths & Truths{1, 2, 4, 8};
    return bits[0] + bits[1] + bits[2] + bits[3];
  }

  static Vector broadcast(float x) { return Vector{x, x, x, x}; }
  static Vector fma(Vector a, Vector b, Vector c) {
    return of_lanes([&](int i) { return fmaf(a[i], b[i], c[i]); });
  }
  static Vector greater(Vector a, Vector b) { return a > b ? a : b; }
  static uint32_t at_least(Vector a, Vector b) { return bits_of(a >= b); }
  static uint32_t either_nan(Vector a, Vector b) { return bits_of((a != a) | (b != b)); }

  // Of each lane's low halves.
  static Longs wide_product(Longs a, Longs b) {
    return Longs{uint64_t(uint32_t(a[0])) * uint32_t(b[0]), uint64_t(uint32_t(a[1])) * uint32_t(b[1])};
  }

  static Vector load_float16(const uint16_t* from) {
    return of_lanes([&](int i) { return from_float16(from[i]); });
  }
  static Vector load_bfloat16(const uint16_t* from) {
    return of_lanes([&](int i) { return from_bfloat16(from[i]); });
  }

  // Combines each even lane with the next, those of `a` and then those of `b`.
  template <class Combine>
  static Vector pairwise(Vector a, Vector b, Combine combine) {
    return combine(Vector{a[0], a[2], b[0], b[2]}, Vector{a[1], a[3], b[1], b[3]});
  }
};

}  // namespace
}  // namespace tokendraw::cpu::simd

#include "cpu/simd/loops.h"

const tokendraw::cpu::simd::Loops tokendraw::cpu::simd::kPortableLoops = kLoops;

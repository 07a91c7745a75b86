// The loops for AVX-512: sixteen lanes.
#ifdef __x86_64__
#include <immintrin.h>

#include "cpu/simd/target.h"

TD_BEGIN_TARGET("avx512f,avx512dq,fma,popcnt")

namespace tokendraw::cpu::simd {
namespace {

struct Native {
  using Vector = __m512;
  using Longs = uint64_t __attribute__((vector_size(sizeof(Vector))));

  static Vector broadcast(float x) { return _mm512_set1_ps(x); }
  static Vector fma(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
  static Vector greater(Vector a, Vector b) { return _mm512_max_ps(a, b); }
  static uint32_t at_least(Vector a, Vector b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }
  static uint32_t either_nan(Vector a, Vector b) { return _mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q); }

  static Longs wide_product(Longs a, Longs b) { return Longs(_mm512_mul_epu32(__m512i(a), __m512i(b))); }

  static __m256i load_halves(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
  static Vector load_float16(const void* from) { return _mm512_cvtph_ps(load_halves(from)); }
  static Vector load_bfloat16(const void* from) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_halves(from)), 16));
  }

  template <class Combine>
  static Vector pairwise(Vector a, Vector b, Combine combine) {
    const __m512i evens = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    const __m512i odds = _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
    return combine(_mm512_permutex2var_ps(a, evens, b), _mm512_permutex2var_ps(a, odds, b));
  }
};

}  // namespace
}  // namespace tokendraw::cpu::simd

#include "cpu/simd/loops.h"

const tokendraw::cpu::simd::Loops tokendraw::cpu::simd::kAvx512Loops = kLoops;

TD_END_TARGET
#endif

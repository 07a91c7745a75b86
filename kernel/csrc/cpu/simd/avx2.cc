// The loops for AVX2: eight lanes.
#ifdef __x86_64__
#include <immintrin.h>

#include "cpu/simd/target.h"

TD_BEGIN_TARGET("avx2,fma,f16c,popcnt")

namespace tokendraw::cpu::simd {
namespace {

struct Native {
  using Vector = __m256;
  using Longs = uint64_t __attribute__((vector_size(sizeof(Vector))));

  static Vector broadcast(float x) { return _mm256_set1_ps(x); }
  static Vector fma(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
  static Vector greater(Vector a, Vector b) { return _mm256_max_ps(a, b); }
  static uint32_t at_least(Vector a, Vector b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ)); }
  static uint32_t either_nan(Vector a, Vector b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_UNORD_Q)); }

  static Longs wide_product(Longs a, Longs b) { return Longs(_mm256_mul_epu32(__m256i(a), __m256i(b))); }

  static __m128i load_halves(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }
  static Vector load_float16(const void* from) { return _mm256_cvtph_ps(load_halves(from)); }
  static Vector load_bfloat16(const void* from) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_halves(from)), 16));
  }

  // These shuffles stay within each half of a register, which leaves the middle quarters to be swapped.
  template <class Combine>
  static Vector pairwise(Vector a, Vector b, Combine combine) {
    const Vector evens = _mm256_shuffle_ps(a, b, _MM_SHUFFLE(2, 0, 2, 0));
    const Vector odds = _mm256_shuffle_ps(a, b, _MM_SHUFFLE(3, 1, 3, 1));
    return _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(combine(evens, odds)), _MM_SHUFFLE(3, 1, 2, 0)));
  }
};

}  // namespace
}  // namespace tokendraw::cpu::simd

#include "cpu/simd/loops.h"

const tokendraw::cpu::simd::Loops tokendraw::cpu::simd::kAvx2Loops = kLoops;

TD_END_TARGET
#endif

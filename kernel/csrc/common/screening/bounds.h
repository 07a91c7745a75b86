// Upper bounds on logits, as the product leaves them: each chunk's greatest, and each token's gap below that in 16
// bits. At a large batch, whole floats would take half as long to write as the weights do to read.
#pragma once

#include "common/arithmetic.h"

namespace tokendraw::screening {

// Half of the distance, which cannot overflow, as a bfloat16. It is rounded down, so the bound can only rise.
using Gap = uint16_t;

// triton_kernels/bounds.py has these lines too.
constexpr float kGapShrink = 1 - 0x1p-22f;  // undoes a rounding up of the difference

TD_HOST_DEVICE Gap gap_below(float max, float bound) {
  const float half = fmaf(bound, -0.5f, 0.5f * greater(max, -FLT_MAX));
  return Gap(bit_cast<uint32_t>(half * kGapShrink) >> 16);
}

TD_HOST_DEVICE float bound_from(float max, Gap gap) { return fmaf(from_bfloat16(gap), -2.0f, max); }

// Tokens past the vocabulary have -inf.
struct alignas(16) ChunkGaps {
  Gap of[kChunk];
};

struct Bounds {
  float* maxima;    // [rows, chunks]
  ChunkGaps* gaps;  // likewise
  int chunks;

  TD_HOST_DEVICE Bounds of_row(int64_t row) const { return {maxima + row * chunks, gaps + row * chunks, chunks}; }

  // In the first row.
  TD_HOST_DEVICE float operator[](int id) const {
    return bound_from(maxima[chunk_of(id)], gaps[chunk_of(id)].of[id & (kChunk - 1)]);
  }
};

}  // namespace tokendraw::screening

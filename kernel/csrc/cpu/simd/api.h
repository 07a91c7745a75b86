// The loops over a whole row. loops.h has them once, and each instruction set's file compiles them for itself.
#pragma once

#include "common/noise.h"
#include "common/tensors.h"

namespace tokendraw::cpu::simd {

// A row in float32, float16 or bfloat16. The loops treat what lies past its end as -inf, and never read it.
struct Tokens {
  const void* data;
  Dtype dtype;
  int count;
};

// A span is what the loops take at a time: as many chunks as a word has bits. Its tokens fit in the L1 cache.
using ChunkSet = uint32_t;
constexpr int kChunksPerSpan = 32, kSpan = kChunksPerSpan * kChunk;

struct Found {
  int ids[kSpan];
  float values[kSpan];
};

// `maxima` has each chunk's maximum. It and `widen`'s output are padded with -inf to whole spans.
struct Loops {
  // Returns the row's maximum, which is +inf if the row has NaN.
  float (*find_maxima)(Tokens tokens, float* maxima);
  void (*widen)(Tokens tokens, float* out);

  Mass (*logit_mass)(Tokens tokens, const float* maxima, LogitScale scale);
  Mass (*probability_mass)(Tokens tokens, const float* maxima, ProbabilityScale scale);
  RowSums (*row_sums)(Tokens tokens, const float* maxima, LogitScale scale);

  int (*count_at_least)(Tokens tokens, const float* maxima, float floor);
  // Lists them in the order of their ids, and returns how many there are.
  int (*find_at_least)(Tokens tokens, const float* maxima, int span, float floor, Found& found);

  // Every chunk in which a token at or above `floor` could score `bar` in the race, and perhaps a few more.
  ChunkSet (*find_contenders)(const float* maxima, int span, float floor, LogitScale scale, Noise noise, float bar);
};

extern const Loops kAvx512Loops, kAvx2Loops, kPortableLoops;

// Those in use.
const Loops& loops();

}  // namespace tokendraw::cpu::simd

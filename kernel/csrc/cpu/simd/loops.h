// The loops that api.h describes, for vectors of any width. Each is flattened, so that its vectors stay in registers.
#pragma once

#include "cpu/simd/spans.h"
#include "cpu/simd/words.h"

namespace tokendraw::cpu::simd {
namespace {

[[gnu::flatten]] float find_maxima(Tokens tokens, float* maxima) {
  Vector row_max = Native::broadcast(-kInfinity);
  uint32_t nans = 0;
  for_each_span(tokens, [&](auto span, int index) {
    const auto lane_maxima = [&](int chunk) {
      const Floats x = span.load_chunk_in_any_order(chunk);
      span.prefetch_beyond(chunk);
      for (int i = 0; i < kVectorsPerChunk; i += 2) nans |= Native::either_nan(x.at[i], x.at[i + 1]);
      Vector max = x.at[0];
      for (int i = 1; i < kVectorsPerChunk; ++i) max = Native::greater(max, x.at[i]);
      return max;
    };
    for (int chunk = 0; chunk < kChunksPerSpan; chunk += kLanes) {
      const Vector chunk_maxima = fold<kLanes, Native::greater>(lane_maxima, chunk) + 0.0f;  // never -0
      store(chunk_maxima, maxima + index * kChunksPerSpan + chunk);
      row_max = Native::greater(row_max, chunk_maxima);
    }
  });
  return nans ? kInfinity : fold<kLanes, Native::greater>([&](int) { return row_max; })[0];
}

[[gnu::flatten]] void widen(Tokens tokens, float* out) {
  for_each_span(tokens, [&](auto span, int index) {
    for (int chunk = 0; chunk < kChunksPerSpan; ++chunk) {
      store(span.load_chunk(chunk), out + index * kSpan + chunk * kChunk);
    }
  });
}

using SpanWeights = Floats[kChunksPerSpan];

// Relative to each chunk's own maximum. `weight` is done in its two halves, because its whole chain of dependent
// instructions is longer than a processor looks ahead.
template <class AnySpan>
void weigh(AnySpan span, const float* maxima, LogitScale scale, SpanWeights& weights) {
  for (int chunk = 0; chunk < kChunksPerSpan; ++chunk) {
    weights[chunk] = LogitScale::at(maxima[chunk], scale.sharpness).log2_weight(span.load_chunk_in_any_order(chunk));
  }
  for (Floats& weight : weights) weight = exp2_portable(weight);
}

template <class AnySpan>
void weigh(AnySpan span, const float* maxima, ProbabilityScale, SpanWeights& weights) {
  for (int chunk = 0; chunk < kChunksPerSpan; ++chunk) {
    weights[chunk] = ProbabilityScale::at(maxima[chunk], 0.0f).weight(span.load_chunk_in_any_order(chunk));
  }
}

// The order in which common/arithmetic.h sums a chunk is a balanced tree, so folding keeps it at any width.
template <class AnySpan>
Floats chunk_sums(AnySpan span, const SpanWeights& weights) {
  constexpr int kVectorsOfPairs = kVectorsPerChunk / 2;
  const auto pair_sums = [&](int place) {
    const Vector* two = weights[place / kVectorsOfPairs].at + place % kVectorsOfPairs * 2;
    return span.add_neighbours(two[0], two[1]);
  };
  Floats sums;
  for (int i = 0; i < kVectorsPerChunk; ++i) sums.at[i] = fold<kChunk / 2, add>(pair_sums, i * kChunk / 2);
  return sums;
}

Mass mass_of(const Floats& chunk_weights) {
  float weights[kChunksPerSpan];
  store(chunk_weights, weights);
  Mass mass = 0;
  for (float weight : weights) mass += to_mass(weight);
  return mass;
}

template <class Scale>
[[gnu::flatten]] Mass row_mass(Tokens tokens, const float* maxima, Scale scale) {
  Mass mass = 0;
  for_each_span(tokens, [&](auto span, int index) {
    SpanWeights weights;
    weigh(span, maxima + index * kChunksPerSpan, scale, weights);
    mass += mass_of(chunk_weight(scale, maxima_of_span(maxima, index), chunk_sums(span, weights)));
  });
  return mass;
}

[[gnu::flatten]] RowSums row_sums(Tokens tokens, const float* maxima, LogitScale scale) {
  RowSums total{};
  for_each_span(tokens, [&](auto span, int index) {
    const float* own_maxima = maxima + index * kChunksPerSpan;
    SpanWeights terms;
    weigh(span, own_maxima, scale, terms);
    const Floats sums = chunk_sums(span, terms), chunk_maxima = maxima_of_span(maxima, index);
    for (int chunk = 0; chunk < kChunksPerSpan; ++chunk) {
      const LogitScale own = LogitScale::at(own_maxima[chunk], scale.sharpness);
      terms[chunk] = terms[chunk] * own.depth(span.load_chunk_in_any_order(chunk));
    }
    total.mass += mass_of(chunk_weight(scale, chunk_maxima, sums));
    total.moment += mass_of(moment_in_row(scale, chunk_maxima, sums, chunk_sums(span, terms)));
  });
  return total;
}

[[gnu::flatten]] int count_at_least(Tokens tokens, const float* maxima, float floor) {
  Ints counts{};
  for_each_span(tokens, [&](auto span, int index) {
    for (ChunkSet left = at_least(maxima_of_span(maxima, index), floor); left; left &= left - 1) {
      for (Vector x : span.load_chunk_in_any_order(lowest_bit(left)).at) counts -= x >= floor;  // true is -1
    }
  });
  int count = 0;
  for (int i = 0; i < kLanes; ++i) count += counts[i];
  return count;
}

// Both lists need room for the whole chunk.
int list_at_least(const Floats& chunk, int first_id, float floor, int* ids, float* values) {
  uint32_t places = at_least(chunk, floor);
  store(chunk, values);
  if (places == UINT32_MAX) {  // as in every chunk of a pass over the whole row
    for (int i = 0; i < kChunk; ++i) ids[i] = first_id + i;
    return kChunk;
  }
  int count = 0;
  for (; places; places &= places - 1, ++count) {
    ids[count] = first_id + lowest_bit(places);
    values[count] = values[lowest_bit(places)];
  }
  return count;
}

[[gnu::flatten]] int find_at_least(Tokens tokens, const float* maxima, int index, float floor, Found& found) {
  const ChunkSet chunks = at_least(maxima_of_span(maxima, index), floor);
  if (!chunks) return 0;
  int count = 0;
  for_each_span(tokens, index, index + 1, [&](auto span, int) {
    for (ChunkSet left = chunks; left; left &= left - 1) {
      const int chunk = lowest_bit(left), first_id = index * kSpan + chunk * kChunk;
      count += list_at_least(span.load_chunk(chunk), first_id, floor, found.ids + count, found.values + count);
    }
  });
  return count;
}

// A token scores `bar` only if its noise is at most weight / 2^bar. A chunk's least noise is -ln(1 - u) / kChunk for
// its uniform u, and so at least u / kChunk. That needs no logarithm, and is close for the small u that can win.
[[gnu::flatten]] ChunkSet find_contenders(const float* maxima, int index, float floor, LogitScale scale, Noise noise,
                                          float bar) {
  const Floats chunk_maxima = maxima_of_span(maxima, index);
  const ChunkSet kept = at_least(chunk_maxima, floor);
  if (!kept) return 0;

  constexpr int kBits = kMantissaBits + 1;  // of each u: as many as a float holds exactly
  Floats draws;
  for (int i = 0; i < kVectorsPerChunk; ++i) {
    const WordVector pairs = WordVector::counting_from((index * kChunksPerSpan + i * kLanes) / 2);
    const FourWords<WordVector> words = philox(noise.seed, noise.position, pairs, kChunkNoise);
    draws.at[i] = __builtin_convertvector(Ints(interleave(words.x, words.z) >> (32 - kBits)), Vector);
  }
  const float draw_per_weight = float(kChunk << kBits) * exp2f(kScoreSlack - bar);
  return kept & at_least(scale.weight(chunk_maxima) * draw_per_weight, draws);
}

constexpr Loops kLoops{find_maxima, widen,          row_mass<LogitScale>, row_mass<ProbabilityScale>,
                       row_sums,    count_at_least, find_at_least,        find_contenders};

}  // namespace
}  // namespace tokendraw::cpu::simd

// The draw on the CPU: an exponential race among the tokens from a floor up. common/noise.h defines it.
#pragma once

#include "cpu/values.h"

namespace tokendraw::cpu {

// The best token runs first. After that, a chunk's least noise shows that most chunks cannot beat the leader.
inline int race(const Row& row, const Values& values, float floor, int best_id) {
  const LogitScale scale = LogitScale::at(values.max(), row.sharpness);
  Ranked winner = ranked(race_score(0.0f, row.noise.of(best_id)), best_id);
  const auto run_chunk = [&](int chunk) {
    const float least_noise = chunk_noise(row.noise.chunk_bits(chunk));
    const auto may_win = [&](float x) {
      return race_score(scale.log2_weight(x), least_noise) + kScoreSlack >= ranked_value(winner);
    };
    if (!may_win(values.maxima()[chunk])) return;
    for (int id = chunk * kChunk; id < (chunk + 1) * kChunk; ++id) {
      const float x = values[id];
      if (x < floor || !may_win(x)) continue;
      winner = greater(winner, ranked(race_score(scale.log2_weight(x), row.noise.of(id)), id));
    }
  };
  for (int span = 0; span < values.spans(); ++span) {
    const simd::ChunkSet contenders =
        simd::loops().find_contenders(values.maxima(), span, floor, scale, row.noise, ranked_value(winner));
    for (simd::ChunkSet left = contenders; left; left &= left - 1) {
      run_chunk(span * simd::kChunksPerSpan + lowest_bit(left));
    }
  }
  return ranked_id(winner);
}

}  // namespace tokendraw::cpu

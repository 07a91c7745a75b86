// The draw: an exponential race among the kept tokens. common/noise.h defines it.
#pragma once

#include "cuda/filter.cuh"

namespace tokendraw::cuda {

TD_STEP float processed_value(int id) { return id < shared.row.vocab ? shared.row.processed(id) : -kInfinity; }

TD_DEVICE Ranked runner(LogitScale scale, int id, float x, float noise) {
  return ranked(race_score(scale.log2_weight(x), noise), id);
}

TD_STEP int race_in_shortlist(LogitScale scale, int listed, float floor) {
  Ranked winner = 0;
  for (int i = thread(); i < listed; i += kThreads) {
    const Ranked entry = shortlist()[i];
    if (ranked_value(entry) < floor) break;
    winner = greater(winner, runner(scale, ranked_id(entry), ranked_value(entry), shared.row.noise.of(ranked_id(entry))));
  }
  return ranked_id(over_block<Max>({winner, 0}).wide);
}

// The best score that each block could hold, from its maximum and the high word of its noise: the block's least
// noise is at least u / 32, and u is at least word / 2^32.
TD_DEVICE void bound_scores(View<LogitScale> view, float floor, float* hopes) {
  const float2* maxima = reinterpret_cast<const float2*>(view.summary().maxima);
  const Noise noise = shared.row.noise;
  const Share share;
  const auto hope = [&](float max, uint32_t word) {
    return max >= floor ? view.scale.log2_weight(max) + (37.0f + kScoreSlack - __log2f(float(word))) : -kInfinity;
  };
  for (int pair = thread(), pairs = shared.blocks / 2; pair < pairs; pair += kThreads) {
    const float2 max = maxima[pair];
    const Words words = greater(max.x, max.y) >= floor ? noise.block_pair(share.block(2 * pair) >> 1) : Words{};
    reinterpret_cast<float2*>(hopes)[pair] = {hope(max.x, words.x), hope(max.y, words.z)};
  }
}

// Each warp opens its blocks in order of hope, until none could beat the best score that any warp has seen.
TD_STEP int race_in_row(View<LogitScale> view, float floor) {
  float* hopes = view.summary().sums;  // the sums are spent by now
  bound_scores(view, floor, hopes);
  uint32_t to_beat = key_of(kLeastWinningScore);
  if (thread() == 0) shared.best_score = to_beat;
  __syncthreads();

  // Neighbouring blocks go to different warps, as the hopeful ones crowd together; the twist avoids bank conflicts.
  const int first = lane() * kWarps + (warp() + lane()) % kWarps;
  Ranked winner = 0;
  while (true) {
    float hope = -kInfinity;
    int own = 0;
    for (int i = first, blocks = shared.blocks; i < blocks; i += kThreads) {
      if (hopes[i] > hope) hope = hopes[i], own = i;
    }
    const Ranked next = warp_max(ranked(hope, own));
    if (uint32_t(next >> 32) < to_beat) break;
    if (own == ranked_id(next) && first == (own & (kThreads - 1))) hopes[own] = -kInfinity;

    const int id = Share().block(ranked_id(next)) * kBlock + lane();
    const float x = id < shared.row.vocab ? shared.row.processed(id) : -kInfinity;
    const Ranked entry = runner(view.scale, id, x, shared.row.noise.of(id));
    if (x >= floor) winner = greater(winner, entry);
    const uint32_t ours = __reduce_max_sync(kWholeWarp, uint32_t(winner >> 32));
    to_beat = greater(ours, __shfl_sync(kWholeWarp, lane() == 0 ? atomicMax(&shared.best_score, ours) : 0, 0));
  }
  return ranked_id(over_team<Max>({winner, 0}).wide);
}

// The winner among more tokens is also the winner among the kept ones, if it is kept itself. So a cut need not be
// settled: draw, then check what lies above the winner. A winner that fails raises the floor for the next try.
TD_DEVICE int race(View<LogitScale> view, Cut cut) {
  constexpr int kTries = 8;
  if (cut.listed != kOverflow) return race_in_shortlist(view.scale, cut.listed, cut.floor);
  for (int tries = 0;; ++tries) {
    if (tries == kTries) settle(view, cut);
    const int token = race_in_row(view, cut.floor);
    if (cut.settled()) return token;
    const float x = processed_value(token);
    if (x == view.max) return token;
    const KeptSet betters = tally(view, just_above(x), cut.mass_limit);
    if ((!cut.count_limit || betters.count < cut.count_limit) && (!cut.mass_limit || betters.mass < cut.mass_limit)) {
      return token;
    }
    cut.floor = betters.floor;
  }
}

TD_DEVICE int first_in_block(int block, float value) {
  return block * kBlock + __ffs(__ballot_sync(kWholeWarp, processed_value(block * kBlock + lane()) == value)) - 1;
}

}  // namespace tokendraw::cuda

// An exponential race among the tokens from a floor up. common/noise.h defines it.
#pragma once

#include "cuda/draw/noise_bounds.cuh"
#include "cuda/primitives/token_list.cuh"

namespace tokendraw::cuda {

// A token with its score in place of its value.
template <class View>
TD_DEVICE Ranked scored(View view, Ranked token) {
  const int id = ranked_id(token);
  return ranked(race_score(view.scale.log2_weight(ranked_value(token)), view.row.noise.of(id)), id);
}

// This thread's best among the listed tokens at or above `floor`. A late filter may have dropped the list's head.
template <class View>
TD_DEVICE Ranked race_in_list(View view, const TokenList& list, int listed, float floor) {
  Ranked winner = 0;
  TD_ROLLED
  for (int i = thread(); i < listed; i += kThreads) {
    const Ranked token = list.entries()[i];
    const float x = ranked_value(token);
    if (x >= floor && (!View::kAmended || x <= view.max)) winner = greater(winner, scored(view, token));
  }
  return winner;
}

// Says which tokens are kept and, by their chunk's noise bound, might score as much as `bar`.
struct Contenders {
  LogitScale scale;
  float floor, bar;

  TD_DEVICE uint32_t include(float x, uint32_t bound) const {
    return (x >= floor) & (most_score(scale.log2_weight(x), bound) >= bar - kScoreSlack);
  }
};

// This thread's best among the contenders in the queued chunks. They are listed first, so that the threads share the
// hashing evenly.
template <class View>
TD_DEVICE Ranked race_in_queue(View view, TokenList& list, NoiseBounds bounds, int queued, Contenders contenders) {
  Ranked* entries = list.entries();
  const int capacity = list.capacity;
  Ranked winner = 0;
  read_queue(view, queued, [&](const QueuedGroup& read) {
    const Group& x = read.values;
    const int group = read.group;
    uint32_t chosen = 0;
    TD_UNROLLED
    for (int i = 0; i < kGroup; ++i) chosen |= contenders.include(x[i], bounds.of_chunk(read.own_chunk)) << i;
    if (!chosen) return;
    int place = list.claim(__popc(chosen));
    TD_UNROLLED
    for (int i = 0; i < kGroup; ++i) {
      const Ranked token = ranked(x[i], group * kGroup + i);
      if ((chosen >> i & 1) & (place < capacity)) entries[place++] = token, chosen ^= 1 << i;
    }
    for (; TD_RARELY(chosen); chosen &= chosen - 1) {  // the list is full
      const int i = __ffs(chosen) - 1;
      winner = greater(winner, scored(view, ranked(pick(x.values, i), group * kGroup + i)));
    }
  });
  return greater(winner, race_in_list(view, list, lesser(list.length, capacity), contenders.floor));
}

// In a short queue every thread can take the four tokens of one hash, and work that out while they are on their way.
constexpr int kTokensPerHash = 4, kHashesPerChunk = kChunk / kTokensPerHash;
constexpr int kShortQueue = kThreads / kHashesPerChunk;

// The same as `race_in_queue`, for a short queue in a row without edits.
template <class View>
TD_DEVICE Ranked race_in_short_queue(View view, int queued, float floor) {
  Ranked winner = 0;
  if (thread() / kHashesPerChunk < queued) {
    const int chunk = view.share.row_chunk(view.queue.chunks[thread() / kHashesPerChunk]);
    const int place = thread() % kHashesPerChunk * kTokensPerHash, first = chunk * kChunk + place;
    const auto reader = view.reader();
    float x[kTokensPerHash];
    for (int i = 0; i < kTokensPerHash; ++i) x[i] = reader.load_token(lesser(first + i, reader.vocab - 1));
    const Noise noise = view.row.noise;
    const uint64_t chunk_bits = noise.chunk_bits(chunk);
    const Words drawn = noise.token_words(first >> 2);
    const uint32_t words[] = {drawn.x, drawn.y, drawn.z, drawn.w};
    for (int i = 0; i < kTokensPerHash; ++i) {
      const float score = race_score(view.scale.log2_weight(x[i]), token_noise(chunk_bits, words[i], place + i));
      if ((x[i] >= floor) & (first + i < reader.vocab)) winner = greater(winner, ranked(score, first + i));
    }
  }
  view.queue.release();
  return winner;
}

// The winner scores log2(kept weight / E), where E is a standard exponential. So it falls more than this short of
// log2(kept weight) with probability exp(-2^2.3): about once in 140 rows.
constexpr float kBarMargin = 2.3f;

// A higher bar, for when `queued` chunks, too many, pass this one.
template <class View>
TD_DEVICE float raised_bar(View view, float bar, int queued) {
  const Share share = view.share;
  // Each unit more halves the number that pass. Aim for a short queue in each rank, and a step's worth more in all.
  const float wanted = kShortQueue + float(kChunksPerStep) / share.ranks;
  if (2 * queued < share.chunks) return bar + quick_log2(float(queued)) - quick_log2(wanted);
  // So many pass that their number says little. Estimate the row's weight from this rank's maxima.
  float weight = 0;
  for_each_quad(view, [&](int, const float (&maxima)[kQuad]) {
    for (float max : maxima) weight += quick_exp2(view.scale.log2_weight(max));
  });
  const Mass own = view.cluster.template reduce_in_cta<Sum>({to_mass(weight), 0}).wide;
  return greater(bar + 1.0f, quick_log2(to_weight(own) * share.ranks) - kBarMargin);
}

// Looks only at tokens whose score could reach a bar. The best of them is the winner if it does reach every rank's bar.
// If not, the cluster goes again with a lower one. `known_mass` is at most the kept mass, or else it costs a round.
template <class View>
TD_DEVICE int race_in_row(View view, TokenList& list, NoiseBounds bounds, float floor, Mass known_mass) {
  constexpr int kLongQueue = 2 * kChunksPerStep;  // raising the bar is quicker than reading more
  constexpr float kMostLowering = 1.5f;           // which lets in three times as many, not most of a flat row
  Contenders contenders{view.scale, floor, quick_log2(greater(to_weight(known_mass), 1.0f)) - kBarMargin};
  for (bool may_raise = true;;) {
    const int queued = queue_chunks(view, [&](int quad, const float (&maxima)[kQuad]) {
      uint32_t chosen = 0;
      for (int i = 0; i < kQuad; ++i)
        chosen |= contenders.include(maxima[i], bounds.in_quad(bounds.quads[quad], i)) << i;
      return chosen;
    });
    if (TD_RARELY(may_raise && queued > kLongQueue)) {
      view.queue.release();
      contenders.bar = raised_bar(view, contenders.bar, queued);
      __syncthreads();
      continue;
    }
    const bool is_short = !View::kAmended && queued <= kShortQueue && !view.edited();
    const Ranked own =
        is_short ? race_in_short_queue(view, queued, floor) : race_in_queue(view, list, bounds, queued, contenders);
    const Pair best = reduce<Max>(view, {own, key_of(contenders.bar)});
    const uint32_t best_score = ranked_key(best.wide), highest_bar = best.narrow;
    list.release();
    if (!TD_RARELY(best_score < highest_bar && highest_bar > key_of(kLeastWinningScore))) return ranked_id(best.wide);
    contenders.bar = value_of(greater(best_score, key_of(value_of(highest_bar) - kMostLowering)));
    may_raise = false;
  }
}

}  // namespace tokendraw::cuda

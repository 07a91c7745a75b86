// The draw: an exponential race among the kept tokens. common/noise.h defines it.
#pragma once

#include "cuda/filter.cuh"

namespace tokendraw::cuda {

TD_DEVICE int race_in_shortlist(LogitScale scale, const Cut& cut) {
  Ranked winner = 0;
  TD_ROLLED for (int i = thread(); i < cut.listed; i += kThreads) {
    const float x = ranked_value(shortlist()[i]);
    const int id = ranked_id(shortlist()[i]);
    if (x >= cut.floor) winner = greater(winner, ranked(race_score(scale.log2_weight(x), shared.row.noise.of(id)), id));
  }
  return ranked_id(over_block<Max>({winner, 0}).wide);
}

// A block's luck is twice the most that its noise can add to a score, rounded up. Its least noise is at least
// word / 2^37, and a float's top bits never overstate its logarithm. None of this depends on the logits, so it is
// best done while they are on their way.
TD_DEVICE void draw_luck() {
  const Team team = shared.team;
  const Noise noise = shared.row.noise;
  const auto luck = [](uint32_t word) { return lesser(2 * (37 + 127) - (bit_cast<uint32_t>(float(word)) >> 22), 255u); };
  TD_ROLLED for (int quad = thread(); quad < team.blocks / 4; quad += kThreads) {
    const int pair = team.row_block(4 * quad) >> 1;
    const Words a = noise.block_pair(pair), b = noise.block_pair(pair + 1);
    shared.luck[quad] = luck(a.x) | luck(a.z) << 8 | luck(b.x) << 16 | luck(b.z) << 24;
  }
}

template <class V>
TD_DEVICE int queue_hopeful_blocks(V view, float floor, float bar) {
  const uint32_t* luck = shared.luck;
  return queue_blocks(view, [&](int quad, const float(&maxima)[4]) {
    const uint32_t bytes = luck[quad];
    uint32_t chosen = 0;
    for (int i = 0; i < 4; ++i) {
      const float hope = fmaf(float(bytes >> 8 * i & 255), 0.5f, view.scale.log2_weight(maxima[i]));
      chosen |= uint32_t((maxima[i] >= floor) & (hope >= bar - kScoreSlack)) << i;
    }
    return chosen;
  });
}

// The best of a group's kept tokens, if its score reaches `bar`.
TD_DEVICE Ranked race_in_group(LogitScale scale, int group, const Group& x, float floor, float bar) {
  const Noise noise = shared.row.noise;
  const uint64_t block_bits = noise.block_bits(group >> 2);
  const Words a = noise.token_words(2 * group), b = noise.token_words(2 * group + 1);
  const uint32_t words[] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
  const int first_lane = (group & 3) * kGroup, holder = int(block_bits % kBlock) - first_lane;
  const float least_noise = block_noise(block_bits);
  uint32_t hopeful = 0;
  for (int i = 0; i < kGroup; ++i) {
    const float extra = i == holder ? 0.0f : bit_cast<float>(words[i] >> 9 | 0x3f800000) - 1.0f;  // u <= -ln(1 - u)
    const float hope = scale.log2_weight(x[i]) - quick_log2(least_noise + extra);
    hopeful |= uint32_t((x[i] >= floor) & (hope >= bar - kScoreSlack)) << i;
  }
  Ranked winner = 0;
  for (; hopeful; hopeful &= hopeful - 1) {
    const int i = __ffs(hopeful) - 1;
    const float score = race_score(scale.log2_weight(pick(x.values, i)), token_noise(block_bits, pick(words, i), first_lane + i));
    winner = greater(winner, ranked(score, group * kGroup + i));
  }
  return winner;
}

// Looks only at tokens whose score could reach a bar. No winner is below the first bar, but on a flat row too many
// blocks pass it. A member then bets on a higher one, and if the winner falls short of that, the team goes again.
template <class V>
TD_DEVICE int race_in_row(V view, float floor) {
  constexpr int kCrowd = 256, kFew = 160;
  float bar = kLeastWinningScore;
  for (bool betting = true;;) {
    const int queued = queue_hopeful_blocks(view, floor, bar);
    if (TD_RARELY(betting && queued > kCrowd)) {
      bar += quick_log2(queued * (1.0f / kFew));
      empty_queue();
      __syncthreads();
      continue;
    }
    Ranked own = 0;
    read_queue(view, queued, [&](int group, const Group& x) { own = greater(own, race_in_group(view.scale, group, x, floor, bar)); });
    const Pair best = over_team<Max>({own, key_of(bar)});
    if (!TD_RARELY(betting && best.wide >> 32 < best.narrow)) return ranked_id(best.wide);
    bar = value_of(greater(uint32_t(best.wide >> 32), key_of(kLeastWinningScore)));
    betting = false;
  }
}

// Whether the tokens better than x are within the cut's limits. An estimate of their mass nearly always settles it.
template <class V>
TD_DEVICE bool is_kept(V view, const Cut& cut, float x) {
  const float floor = just_above(x);
  Pair betters{};
  revisit(view, floor, [&](int, const Group& values) {
    float weight = 0;
    for (float value : values.values) {
      const float estimate = quick_exp2(view.scale.log2_weight(value));
      if (value >= floor) weight += estimate, ++betters.narrow;
    }
    betters.wide += to_mass(weight);
  });
  betters = over_team<Sum>(betters);
  if (cut.count_limit && int(betters.narrow) >= cut.count_limit) return false;
  if (!cut.mass_limit) return true;
  const Mass doubt = (cut.mass_limit >> 16) + 2 * betters.narrow;  // the estimate's error, and each token's rounding
  const bool close = betters.wide + doubt >= cut.mass_limit && betters.wide < cut.mass_limit + doubt;
  return (TD_RARELY(close) ? tally(view, floor, true).mass : betters.wide) < cut.mass_limit;
}

// The winner among more tokens is also the winner among the kept ones, if it is kept itself. So a cut need not be
// settled: draw, then check what lies above the winner. A winner that fails raises the floor for the next try.
template <class V>
TD_DEVICE int race(V view, Cut cut, bool has_luck) {
  constexpr int kTries = 8;
  if (cut.listed != kOverflow) return race_in_shortlist(view.scale, cut);
  if (TD_RARELY(!has_luck)) draw_luck();  // each thread reads back only what it wrote
  for (int tries = 1;; ++tries) {
    const int token = race_in_row(view, cut.floor);
    if (cut.settled()) return token;
    const float x = processed_value<V>(token);
    if (x == view.max || is_kept(view, cut, x)) return token;
    cut.floor = just_above(x);
    if (TD_RARELY(tries == kTries)) settle(view, cut);
  }
}

template <class V>
TD_DEVICE int first_in_block(int block, float value) {
  const int id = lesser(block * kBlock + lane(), shared.row.vocab - 1);
  return block * kBlock + __ffs(__ballot_sync(kWholeWarp, processed_value<V>(id) == value)) - 1;
}

}  // namespace tokendraw::cuda

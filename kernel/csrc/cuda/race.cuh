// The draw: an exponential race among the kept tokens. common/noise.h defines it.
#pragma once

#include "cuda/filter.cuh"

namespace tokendraw::cuda {

// A token's score, from its value.
TD_DEVICE Ranked run(LogitScale scale, Ranked token) {
  const int id = ranked_id(token);
  return ranked(race_score(scale.log2_weight(ranked_value(token)), shared.row.noise.of(id)), id);
}

// This thread's best among the listed tokens at or above `floor`.
TD_DEVICE Ranked run_list(LogitScale scale, int listed, float floor) {
  Ranked winner = 0;
  TD_ROLLED for (int i = thread(); i < listed; i += kThreads) {
    const Ranked token = shortlist()[i];
    if (ranked_value(token) >= floor) winner = greater(winner, run(scale, token));
  }
  return winner;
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

// Says which tokens are kept and, with their block's luck, might score as much as `bar`.
struct Hope {
  LogitScale scale;
  float floor, bar;

  TD_DEVICE uint32_t of(float x, uint32_t luck) const {
    return (x >= floor) & (fmaf(float(luck), 0.5f, scale.log2_weight(x)) >= bar - kScoreSlack);
  }
};

// This thread's best among the hopeful tokens of the queued blocks.
template <class V>
TD_DEVICE Ranked run_queue(V view, int queued, Hope hope) {
  Ranked* list = shortlist();
  const int capacity = shared.team.capacity;
  const uint8_t* luck = reinterpret_cast<const uint8_t*>(shared.luck);
  Ranked winner = 0;
  read_queue(view, queued, [&](int group, const Group& x, int own) {
    uint32_t chosen = 0;
    TD_UNROLLED for (int i = 0; i < kGroup; ++i) chosen |= hope.of(x[i], luck[own]) << i;
    if (!chosen) return;
    int place = claim(&shared.listed, __popc(chosen));
    TD_UNROLLED for (int i = 0; i < kGroup; ++i) {
      const Ranked token = ranked(x[i], group * kGroup + i);
      if ((chosen >> i & 1) & (place < capacity)) list[place++] = token, chosen ^= 1 << i;
    }
    for (; TD_RARELY(chosen); chosen &= chosen - 1) {  // the list is full
      const int i = __ffs(chosen) - 1;
      winner = greater(winner, run(view.scale, ranked(pick(x.values, i), group * kGroup + i)));
    }
  });
  return greater(winner, run_list(view.scale, lesser(shared.listed, capacity), hope.floor));
}

// The same for a queue so short that eight lanes can take a block, and hash while its values are on their way.
template <class V>
TD_DEVICE Ranked run_short_queue(V view, int queued, float floor) {
  Ranked winner = 0;
  if (thread() / 8 < queued) {
    const int block = shared.team.row_block(shared.queue[thread() / 8]), first = block * kBlock + thread() % 8 * 4;
    const Reader<V::kDtype> reader;
    float x[4];
    for (int i = 0; i < 4; ++i) x[i] = reader.load_token(lesser(first + i, reader.vocab - 1));
    const Noise noise = shared.row.noise;
    const uint64_t block_bits = noise.block_bits(block);
    const Words drawn = noise.token_words(first >> 2);
    const uint32_t words[] = {drawn.x, drawn.y, drawn.z, drawn.w};
    for (int i = 0; i < 4; ++i) {
      const float score = race_score(view.scale.log2_weight(x[i]), token_noise(block_bits, words[i], thread() % 8 * 4 + i));
      if ((x[i] >= floor) & (first + i < reader.vocab)) winner = greater(winner, ranked(score, first + i));
    }
  }
  empty_queue();
  return winner;
}

// Looks only at tokens whose score could reach a bar, and bets that the winner does. It falls short of the first bar
// about once in 3,000 rows, and the team then goes again. A member raises its bar if too many blocks pass it.
template <class V>
TD_DEVICE int race_in_row(V view, float floor, Mass known_mass) {
  const int kCrowd = shared.tune[0] ? 32 * shared.tune[0] : 256;
  Hope hope{view.scale, floor, quick_log2(greater(to_weight(known_mass), 1.0f)) - 3.0f + 0.25f * shared.tune[2]};
  const uint32_t* luck = shared.luck;
  for (bool betting = true;;) {
    const int queued = queue_blocks(view, [&](int quad, const float(&maxima)[4]) {
      uint32_t chosen = 0;
      for (int i = 0; i < 4; ++i) chosen |= hope.of(maxima[i], luck[quad] >> 8 * i & 255) << i;
      return chosen;
    });
    if (TD_RARELY(betting && queued > kCrowd)) {
      hope.bar += quick_log2(float(queued)) - quick_log2(float(32 + (shared.tune[1] ? 32 * shared.tune[1] : 160) / shared.team.members));
      empty_queue();
      __syncthreads();
      continue;
    }
    const bool is_short = queued <= kThreads / 8 && !view.edited();
    const Ranked own = is_short ? run_short_queue(view, queued, floor) : run_queue(view, queued, hope);
    const Pair best = over_team<Max>({own, key_of(hope.bar)});
    if (thread() == 0) shared.listed = 0;
    if (!TD_RARELY(betting && best.wide >> 32 < best.narrow)) return ranked_id(best.wide);
    hope.bar = value_of(greater(uint32_t(best.wide >> 32), key_of(kLeastWinningScore)));
    betting = false;
  }
}

// Whether the tokens better than x are within the cut's limits. An estimate of their mass nearly always settles it.
template <class V>
TD_DEVICE bool is_kept(V view, const Cut& cut, float x) {
  const float floor = just_above(x);
  Pair betters{};
  const auto add = [&](const Group& values) {
    float weight = 0;
    TD_UNROLLED for (int i = 0; i < kGroup; ++i) {
      const float estimate = quick_exp2(view.scale.log2_weight(values[i]));
      if (values[i] >= floor) weight += estimate, ++betters.narrow;
    }
    betters.wide += to_mass(weight);
  };
  if (!view.edited() && is_dense(view, floor)) {
    read_all(view, add);
  } else {
    revisit(view, floor, [&](int, const Group& values) { add(values); });
  }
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
TD_DEVICE int race(V view, Cut cut, Mass whole_mass, bool has_luck) {
  constexpr int kTries = 8;
  if (cut.listed != kOverflow) return ranked_id(over_block<Max>({run_list(view.scale, cut.listed, cut.floor), 0}).wide);
  if (TD_RARELY(!has_luck)) draw_luck();
  // The winner's score grows with the kept mass, of which only top-p gives a floor.
  const bool only_top_p = !shared.row.top_k && shared.row.min_p == 0.0f;
  const Mass known_mass = !only_top_p ? 0 : cut.mass_limit ? cut.mass_limit : shared.row.filtered ? 0 : whole_mass;
  for (int tries = 1;; ++tries) {
    const int token = race_in_row(view, cut.floor, known_mass);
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

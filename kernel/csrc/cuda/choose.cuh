// From a cut, settled or not, to the token.
#pragma once

#include "cuda/filter.cuh"
#include "cuda/race.cuh"

namespace tokendraw::cuda {

// Whether the tokens better than x are within the cut's limits. An estimate of their mass nearly always settles it.
template <class V>
TD_DEVICE bool is_kept(V view, const Cut& cut, float x) {
  const float floor = just_above(x);
  Pair betters{};
  for_each_group<true>(view, floor, [&](const Group& values) {
    float weight = 0;
    TD_UNROLLED for (int i = 0; i < kGroup; ++i) {
      const float estimate = quick_exp2(view.scale.log2_weight(values[i]));
      if (values[i] >= floor) weight += estimate, ++betters.narrow;
    }
    betters.wide += to_mass(weight);
  });
  betters = over_team<Sum>(betters);
  if (cut.count_limit && int(betters.narrow) >= cut.count_limit) return false;
  const Mass doubt = (cut.mass_limit >> 16) + 2 * betters.narrow;  // the estimate's error, and each token's rounding
  if (!cut.mass_limit || betters.wide + doubt < cut.mass_limit) return true;
  return TD_RARELY(betters.wide < cut.mass_limit + doubt) && tally(view, floor, true).mass < cut.mass_limit;
}

// The winner among more tokens is also the winner among the kept ones, if it is kept itself. So a cut need not be
// settled: draw, then check what lies above the winner. A winner that fails raises the floor for the next try.
template <bool kSettled, class V>
TD_DEVICE int race(V view, Cut cut, Mass whole_mass, bool has_luck) {
  constexpr int kTries = 8;
  if (cut.listed != kOverflow) return ranked_id(over_block<Max>({run_list(view.scale, cut.listed, cut.floor), 0}).wide);
  for (Luck luck = Luck::of_row(); TD_RARELY(!has_luck) && !luck.done();) luck.draw_some();
  // The winner's score grows with the kept mass, of which only top-p gives a floor.
  const bool only_top_p = !shared.row.top_k && shared.row.min_p == 0.0f;
  const Mass known_mass = !only_top_p ? 0 : cut.mass_limit ? cut.mass_limit : shared.row.filtered ? 0 : whole_mass;
  TD_ROLLED for (int tries = 1;; ++tries) {
    const int token = race_in_row(view, cut.floor, known_mass);
    if (kSettled || cut.settled()) return token;
    const float x = processed_value<V>(token);
    if (x == view.max || is_kept(view, cut, x)) return token;
    cut.floor = just_above(x);
    if (TD_RARELY(tries == kTries)) settle<false>(view, cut);
  }
}

template <class V>
TD_DEVICE int first_in_block(int block, float value) {
  const int id = lesser(block * kBlock + lane(), shared.row.vocab - 1);
  return block * kBlock + __ffs(__ballot_sync(kWholeWarp, processed_value<V>(id) == value)) - 1;
}

}  // namespace tokendraw::cuda

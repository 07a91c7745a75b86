// The draw stage: from a cut, settled or not, to the token.
#pragma once

#include "cuda/draw/race.cuh"
#include "cuda/filter/filter.cuh"

namespace tokendraw::cuda {

enum class Verdict { kKept, kCut, kTooClose };

// Whether the tokens better than x are within the cut's limits. An estimate of their mass nearly always settles it.
template <class View>
TD_DEVICE Verdict check_against_cut(View view, const Cut& cut, float x) {
  const float floor = just_above(x);
  Pair betters{};
  for_each_group<true>(view, floor, [&](const Group& values) {
    float weight = 0;
    TD_UNROLLED
    for (int i = 0; i < kGroup; ++i) {
      const float estimate = quick_exp2(view.scale.log2_weight(values[i]));
      if (values[i] >= floor) weight += estimate, ++betters.narrow;
    }
    betters.wide += to_mass(weight);
  });
  betters = reduce<Sum>(view, betters);
  // The two exp2s and a group's seven additions differ by under 2^-19 of the mass, and that matters only where the mass
  // is close to the limit. Besides, the exact sum truncates once per token, and the estimate no more often.
  constexpr int kTrustedBits = 16;
  const Mass error = (cut.mass_limit >> kTrustedBits) + 2 * betters.narrow;
  if (cut.admits(betters.narrow, betters.wide + error)) return Verdict::kKept;
  return cut.admits(betters.narrow, betters.wide - lesser(error, betters.wide)) ? Verdict::kTooClose : Verdict::kCut;
}

// The winner among more tokens is also the winner among the kept ones, if it is kept itself. So a cut need not be
// settled: draw, then check what lies above the winner. A winner that fails raises the floor for the next try.
template <bool kSettled, class View>
TD_DEVICE int draw(View view, Histogram& histogram, TokenList& list, const NoiseBounds& bounds, bool has_bounds,
                   Cut cut, Mass whole_mass) {
  // A failed try halves the mass that is left, on average. After this many, settling the cut is quicker.
  constexpr int kTries = 6;
  const Row& row = view.row;
  if (cut.listed != kNoList) {  // every rank has the list, so none needs the others
    return ranked_id(
        view.cluster.template reduce_in_cta<Max>({race_in_list(view, list, cut.listed, cut.floor), 0}).wide);
  }
  NoiseBounder::start(bounds, row.noise, view.share, !has_bounds).finish();
  // The winner's score grows with the kept mass, of which only top-p gives a floor.
  const bool only_top_p = !row.top_k && row.min_p == 0.0f;
  const Mass known_mass = !row.filtered ? whole_mass : only_top_p && !kSettled ? cut.mass_limit : cut.kept_mass;

  TD_ROLLED
  for (int tries = 0; !kSettled && tries < kTries; ++tries) {
    const int token = race_in_row(view, list, bounds, cut.floor, known_mass);
    if (cut.settled()) return token;
    const float x = processed_value(view, token);
    const Verdict verdict = x == view.max ? Verdict::kKept : check_against_cut(view, cut, x);
    if (verdict == Verdict::kKept) return token;
    if (TD_RARELY(verdict == Verdict::kTooClose)) break;
    cut.floor = just_above(x);
  }

  // The same again, exactly, and in the end with a settled cut. Were this in the loop above, the compiler would
  // prepare for it on every row.
  TD_ROLLED
  for (int tries = 1;; ++tries) {
    const int token = race_in_row(view, list, bounds, cut.floor, known_mass);
    if (kSettled || cut.settled()) return token;
    const KeptSet betters = tally(view, just_above(processed_value(view, token)), cut.mass_limit);
    if (cut.admits(betters.count, betters.mass)) return token;
    cut.floor = betters.floor;
    if (tries == kTries) cut = settle(view, histogram, list, cut);
  }
}

// A greedy row's token: the first that has the row's maximum, in the first chunk that has it.
template <class View>
TD_DEVICE int best_in_chunk(View view, int chunk) {
  static_assert(kChunk == kWarpSize);
  const int id = lesser(chunk * kChunk + lane(), view.row.vocab - 1);
  if constexpr (View::kAmended) return ranked_id(reduce<Max>(view, {amended_if_own(view, id), 0}).wide);
  return chunk * kChunk + __ffs(__ballot_sync(kWholeWarp, processed_value(view, id) == view.max)) - 1;
}

}  // namespace tokendraw::cuda

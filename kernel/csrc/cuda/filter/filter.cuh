// The filter stage: top-k, top-p and min-p. Each is a floor on the value. An ordinary row finds it at the first
// attempt; the others cut through the row itself.
#pragma once

#include "cuda/filter/attempt.cuh"

namespace tokendraw::cuda {

// Finds what the attempt did not: as much of the cut as is cheap, or needed in any case. With `kExact`, it settles it.
template <bool kExact, class View>
TD_DEVICE Cut finish_cut(View view, Histogram& histogram, TokenList& list, RowMass mass, const Attempt& attempt) {
  if (attempt.has_succeeded) return attempt.cut;
  const Row& row = view.row;
  const float least = row.least_kept<typename View::Scale>(view.max);
  const bool whole_row = row.top_p_on_whole_row, needs_reference = row.has_top_p && !whole_row;
  float floor = attempt.cut.floor;

  // Top-k stays a limit, unless its set is wanted or top-p needs its mass.
  int count_limit = row.top_k;
  if (TD_RARELY(count_limit && (kExact || needs_reference))) {
    const Band band = estimate_count_band(view, histogram, floor, count_limit);
    floor = cut_at<uint32_t, true>(view, histogram, list, floor, count_limit, band).value;
    count_limit = 0;
  }

  // So does top-p.
  const Mass reference = TD_RARELY(needs_reference) ? tally<!kExact>(view, floor, true).mass : mass.whole;
  const Mass mass_limit = row.has_top_p ? top_p_limit(row.top_p, reference) : 0;
  if (!kExact || !TD_RARELY(mass_limit)) return {greater(floor, least), kNoList, count_limit, mass_limit};

  const Band band =
      estimate_mass_band(view, histogram, whole_row ? View::Scale::kLowest : floor, reference - mass_limit);
  const Edge<Mass> edge = cut_at<Mass>(view, histogram, list, greater(floor, least), mass_limit, band);
  Cut cut{edge.value};
  cut.kept_mass = edge.kept;
  return cut;
}

template <bool kExact, class View>
TD_DEVICE Cut narrow(View view, Histogram& histogram, TokenList& list, RowMass mass) {
  return finish_cut<kExact>(view, histogram, list, mass, try_shortlist<kExact>(view, histogram, list, mass));
}

// Turns a cut's limits into its floor.
template <class View>
TD_DEVICE Cut settle(View view, Histogram& histogram, TokenList& scratch, Cut cut) {
  if (cut.count_limit) cut.floor = cut_at<uint32_t>(view, histogram, scratch, cut.floor, cut.count_limit).value;
  if (cut.mass_limit) cut.floor = cut_at<Mass>(view, histogram, scratch, cut.floor, cut.mass_limit).value;
  cut.count_limit = 0;
  cut.mass_limit = 0;
  return cut;
}

// The size and the mass of a settled cut. If its mass is known already, the count is just an upper bound unless asked
// for.
template <class View>
TD_DEVICE KeptSet measure(View view, const TokenList& list, const Cut& cut, Mass whole_mass, bool with_count) {
  const Mass known = view.row.filtered ? cut.kept_mass : whole_mass;
  if (cut.listed == kNoList) {
    if (known && !with_count) return {cut.floor, view.row.vocab, known};
    const KeptSet kept = tally(view, cut.floor, !known);
    return {kept.floor, kept.count, known ? known : kept.mass};
  }
  Pair total{};
  TD_ROLLED
  for (int i = lane(); i < cut.listed; i += kWarpSize) {  // each warp for itself, which needs no barrier
    const float x = ranked_value(list.entries()[i]);
    if (x < cut.floor) break;
    total.wide += token_mass(view.scale, x), ++total.narrow;
  }
  total = Sum::over_warp(total);
  return {cut.floor, int(total.narrow), total.wide};
}

}  // namespace tokendraw::cuda

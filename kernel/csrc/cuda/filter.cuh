// Top-k, top-p and min-p on the GPU. Each is a floor on the value. An ordinary row finds it in the shortlist; the
// others select over the row itself.
#pragma once

#include "cuda/shortlist.cuh"

namespace tokendraw::cuda {

// The kept set is the tokens at or above `floor` whose betters are within both limits. A limit of 0 is already
// part of the floor.
struct Cut {
  float floor;
  int listed;  // the shortlist has this many tokens, the kept set among them; or kOverflow
  int count_limit;
  Mass mass_limit;

  TD_DEVICE bool settled() const { return !count_limit && !mass_limit; }
  TD_DEVICE bool admits(int betters, Mass their_mass) const {
    return (!count_limit || betters < count_limit) && (!mass_limit || their_mass < mass_limit);
  }
};

constexpr int kQuickList = 256;  // up to here, listing is quicker than drawing first and checking afterwards

// Fails, with kOverflow, if the tokens from `floor` up do not fit, or if the nucleus may reach below them.
template <class V>
TD_DEVICE Cut cut_in_shortlist(V view, float floor, bool complete, Mass whole_mass) {
  const Row& row = shared.row;
  const int n = collect(view, floor);
  if (TD_RARELY(n == kOverflow)) return {floor, kOverflow, 0, 0};
  const Ranked* list = shortlist();
  if (row.top_k && row.top_k <= n) floor = ranked_value(list[row.top_k - 1]);
  if (!row.has_top_p) return {floor, n, 0, 0};

  const int each = ceil_div(n, kThreads), begin = thread() * each, end = lesser(begin + each, n);
  const auto mass_at = [&](int i) {
    const float x = ranked_value(list[i]);
    return x >= floor ? token_mass(view.scale, x) : 0;
  };
  Mass own = 0;
  TD_ROLLED
  for (int i = begin; i < end; ++i) own += mass_at(i);
  const Prefix prefix = prefix_sum(own);
  const Mass limit = top_p_limit(row.top_p, row.top_p_on_whole_row ? whole_mass : prefix.total);
  if (prefix.before < limit && limit - prefix.before <= own) {
    int last = begin;
    Mass reached = prefix.before;
    TD_ROLLED
    while (last + 1 < end && (reached += mass_at(last)) < limit) last += 1;
    shared.crossing.bin = last;
  }
  __syncthreads();
  if (prefix.total < limit) return {floor, complete ? n : kOverflow, 0, 0};
  return {ranked_value(list[shared.crossing.bin]), n, 0, 0};
}

// Finds as much of the cut as is cheap, or needed in any case. With `kExact`, the caller is going to settle it.
template <bool kExact, class V>
TD_DEVICE Cut narrow(V view, Mass whole_mass) {
  constexpr int kFirstReach = 96, kSecondReach = 640;  // in blocks; 640 of a real row hold up to 1,800 tokens
  const Row& row = shared.row;
  const float least = row.least_kept<typename V::Scale>(view.max);
  const bool whole_row = row.top_p_on_whole_row, needs_reference = row.has_top_p && !whole_row;
  float floor = row.top_p_before_min_p ? V::Scale::kLowest : least;

  // Top-k says how long the list is. A nucleus does not, so try a short list and then a long one.
  const int longest = kExact || needs_reference ? shared.team.capacity : kQuickList;
  TD_ROLLED
  for (int reach = row.top_k ? row.top_k : kExact && row.has_top_p ? kFirstReach : 0; reach;) {
    const Bound rough = bound(view, floor, reach);
    const bool complete = row.top_k || rough.floor == floor;
    if (complete) floor = rough.floor;
    if (greater(reach, rough.blocks) <= longest && (complete || whole_row)) {
      Cut cut = cut_in_shortlist(view, rough.floor, complete, whole_mass);
      cut.floor = greater(cut.floor, least);
      if (cut.listed != kOverflow) return cut;
    }
    reach = !complete && reach == kFirstReach ? kSecondReach : 0;
  }

  int count_limit = row.top_k;
  if (TD_RARELY(count_limit && (kExact || needs_reference))) {
    floor = cut_at<uint32_t, true>(view, floor, count_limit).value;
    count_limit = 0;
  }
  const Mass reference = TD_RARELY(needs_reference) ? tally<!kExact>(view, floor, true).mass : whole_mass;
  return {greater(floor, least), kOverflow, count_limit, row.has_top_p ? top_p_limit(row.top_p, reference) : 0};
}

// `kExact` is as it was for `narrow`.
template <bool kExact, class V>
TD_DEVICE void settle(V view, Cut& cut) {
  if (!kExact && cut.count_limit) cut.floor = cut_at<uint32_t>(view, cut.floor, cut.count_limit).value;
  if (TD_RARELY(cut.mass_limit)) cut.floor = cut_at<Mass>(view, cut.floor, cut.mass_limit).value;
  cut.count_limit = 0;
  cut.mass_limit = 0;
}

// For a settled cut. An unfiltered row has `whole_mass`, and is counted only `with_count`.
template <class V>
TD_DEVICE KeptSet measure(V view, const Cut& cut, Mass whole_mass, bool with_count) {
  const bool filtered = shared.row.filtered;
  if (!filtered && !with_count) return {cut.floor, shared.row.vocab, whole_mass};
  if (cut.listed == kOverflow) {
    const KeptSet kept = tally(view, cut.floor, filtered);
    return {kept.floor, kept.count, filtered ? kept.mass : whole_mass};
  }
  Pair total{};
  TD_ROLLED
  for (int i = lane(); i < cut.listed; i += 32) {  // each warp for itself, which needs no barrier
    const float x = ranked_value(shortlist()[i]);
    if (x < cut.floor) break;
    total.wide += token_mass(view.scale, x), ++total.narrow;
  }
  total = Sum::over_warp(total);
  return {cut.floor, int(total.narrow), total.wide};
}

}  // namespace tokendraw::cuda

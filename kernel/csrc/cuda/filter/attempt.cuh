// The first attempt at top-k, top-p and min-p, for a row that should keep few tokens: bound them by the chunks' maxima,
// list them, and read the filters off the list.
#pragma once

#include "cuda/filter/longlist.cuh"
#include "cuda/scan/row_mass.cuh"

namespace tokendraw::cuda {

// What the filter stage returns. The kept set is the tokens at or above `floor` whose betters are within both limits.
// A limit of 0 is already part of the floor, and a cut with neither limit is settled.
struct Cut {
  float floor;
  int listed = kNoList;  // or the length of a shortlist that has all of the kept set
  int count_limit = 0;
  Mass mass_limit = 0;
  Mass kept_mass = 0;  // if it came out along the way

  TD_DEVICE bool settled() const { return !count_limit && !mass_limit; }
  TD_DEVICE bool admits(int betters, Mass their_mass) const {
    return (!count_limit || betters < count_limit) && (!mass_limit || their_mass < mass_limit);
  }
};

constexpr int kQuickList = 256;  // up to here, listing is quicker than drawing first and checking afterwards
constexpr int kLongList = 576;   // and up to here, quicker than cutting through the row

// Reads the filters off a shortlist of the `n` tokens from `floor` up. `complete` says that no token under it can be
// kept. It fails, with kNoList, if the nucleus may reach below them.
template <class View>
TD_DEVICE Cut cut_in_shortlist(View view, TokenList& list, int n, float floor, bool complete, Mass whole_mass) {
  const Row& row = view.row;
  const Ranked* entries = list.entries();
  if (row.top_k && row.top_k <= n) floor = ranked_value(entries[row.top_k - 1]);
  if (!row.has_top_p) return {floor, n};

  // Each thread adds up a stretch of the list. The one whose stretch reaches the limit looks for the last token kept.
  const int each = ceil_div(n, kThreads), begin = thread() * each, end = lesser(begin + each, n);
  const auto mass_at = [&](int i) {
    const float x = ranked_value(entries[i]);
    return x >= floor ? token_mass(view.scale, x) : 0;
  };
  Mass own = 0;
  TD_ROLLED
  for (int i = begin; i < end; ++i) own += mass_at(i);
  const Prefix prefix = view.cluster.prefix_sum_in_cta(own);
  const Mass limit = top_p_limit(row.top_p, row.top_p_on_whole_row ? whole_mass : prefix.total);
  if (prefix.before < limit && limit - prefix.before <= own) {
    int last = begin;
    Mass reached = prefix.before;
    TD_ROLLED
    while (last + 1 < end && (reached += mass_at(last)) < limit) last += 1;
    list.found = last;
  }
  __syncthreads();
  if (prefix.total < limit) return {floor, complete ? n : kNoList};
  return {ranked_value(entries[list.found]), n};
}

// How many chunks should hold the nucleus. It is short if top-p may drop all the faint chunks, and grows with what it
// may not. Fitted to SmolLM2's and GPT-2's rows.
TD_DEVICE int reach_of_nucleus(RowMass mass, float top_p) {
  constexpr float kShortReach = 64;
  return int(kShortReach * greater(1.0f, __fdividef(mass.faint_weight, 1.0f - top_p)));
}

// What an attempt may list besides the shortlist. Only a row with details has a use for them.
struct Extras {
  bool raws, longlist;
};

struct Attempt {
  Cut cut;  // unless it has succeeded, only a floor under which no token counts
  bool has_succeeded = false;
  int raws = 0;  // the best raw values, in the list's spare half
  Longlist longlist;
};

template <bool kExact, class View>
TD_DEVICE Attempt try_shortlist(View view, Histogram& histogram, TokenList& list, RowMass mass, Extras extras = {}) {
  const Row& row = view.row;
  const float least = row.least_kept<typename View::Scale>(view.max);
  const bool whole_row = row.top_p_on_whole_row, needs_reference = row.has_top_p && !whole_row;
  const float floor = row.top_p_before_min_p ? View::Scale::kLowest : least;
  const int reach = row.top_k ? row.top_k : kExact && row.has_top_p ? reach_of_nucleus(mass, row.top_p) : 0;
  const bool may_be_wide = extras.longlist && whole_row && !row.top_k;
  const int longest = may_be_wide                 ? most_longlisted_chunks(view.cluster, list)
                      : kExact || needs_reference ? kLongList
                                                  : kQuickList;
  if (!reach || (!row.top_k && reach > longest)) return {{floor}};

  const Bound rough = bound(view, histogram, floor, reach);
  const bool complete = row.top_k || rough.floor == floor;
  Attempt failed{{complete ? rough.floor : floor}};
  if (TD_RARELY(greater(reach, rough.chunks) > longest || !(complete || whole_row))) return failed;

  // Raw values come along if few should reach the floor. Many would, if a mask left fewer chunks than were sought.
  Listing listing{};
  listing.with_raw = extras.raws && rough.chunks >= reach && rough.chunks <= kMostWithRaw / 2;
  Listed listed;
  TD_ROLLED
  for (;; listing.with_raw = false) {
    listing.most_chunks = listing.with_raw ? kMostWithRaw : INT32_MAX;
    listed = collect(view, histogram, list, rough.floor, listing);
    if (!TD_RARELY(listed.count == kNoList)) break;
    if (may_be_wide) failed.longlist = {listed.own, rough.floor};
    if (!listing.with_raw) return failed;
    __syncthreads();
  }
  Cut cut = cut_in_shortlist(view, list, listed.count, rough.floor, complete, mass.whole);
  cut.floor = greater(cut.floor, least);
  return TD_RARELY(cut.listed == kNoList) ? failed : Attempt{cut, true, listed.raws};
}

// A second attempt, if the first left a longlist. It fails if the nucleus may reach below that.
template <class View>
TD_DEVICE void try_longlist(View view, Histogram& histogram, const TokenList& list, Mass whole_mass, Attempt& attempt) {
  const Mass limit = top_p_limit(view.row.top_p, whole_mass);
  const Edge<Mass> edge = cut_in_longlist(view, histogram, list, attempt.longlist, limit);
  if (edge.kept < limit) return;
  attempt.cut.floor = edge.value, attempt.cut.kept_mass = edge.kept;
  attempt.has_succeeded = true;
}

}  // namespace tokendraw::cuda

// The longlist: a few thousand tokens, too many to sort. It is what remains of a shortlist that did not fit. Each rank
// has its own tokens, in the whole room of its token list, and the cluster adds up what the ranks find there.
#pragma once

#include "cuda/filter/shortlist.cuh"

namespace tokendraw::cuda {

struct Longlist {
  int own = kNoList;  // entries in this rank
  float floor = 0;    // it has every token from here up
};

// So many chunks' maxima let in up to three times as many tokens.
TD_DEVICE int most_longlisted_chunks(const Cluster& cluster, const TokenList& list) {
  constexpr int kMostChunks = 2048;  // beyond it most of a row is read, and a band is quicker
  return lesser(cluster.ranks * list.whole_room() / 3, kMostChunks);
}

// Calls `visit(value)` for this thread's part of it.
template <class Visit>
TD_DEVICE void for_each_longlisted(const TokenList& list, Longlist longlist, Visit visit) {
  const Ranked* entries = list.entries();
#pragma unroll 2
  for (int i = thread(); i < longlist.own; i += kThreads) visit(ranked_value(entries[i]));
}

// Like `cut_at`, for the listed tokens alone.
template <class View>
TD_DEVICE Edge<Mass> cut_in_longlist(View view, Histogram& histogram, const TokenList& list, Longlist longlist,
                                     Mass limit) {
  // The cut is near the floor. The first search has a bin for each bfloat16 there, and the last for all that is above.
  constexpr uint32_t kNearSpan = (kBins - 1) << (kMantissaBits - kBFloat16MantissaBits);
  const uint32_t spare = spare_bits(view), best = key_of(view.max);
  uint32_t least = key_of(longlist.floor), most = least + lesser(best - least, kNearSpan);
  TD_ROLLED
  for (;; least = most, most = best) {
    const Search<Mass> search{least, most, spare, /*first_span=*/~0u, limit, /*slack=*/0};
    const Found<Mass> found = select(view, histogram, search, [&](auto add, uint32_t) {
      for_each_longlisted(list, longlist, [&](float x) { add(lesser(key_of(x), most), token_mass(view.scale, x)); });
    });
    if (most == best || (found.key | spare) < most) return {least_value_from(found.key, spare), 0, found.total};
  }
}

// Like `bound`: a floor that `n` of its tokens reach, or else its own.
template <class View>
TD_DEVICE float bound_in_longlist(View view, Histogram& histogram, const TokenList& list, Longlist longlist, int n) {
  const Search<uint32_t> search{key_of(longlist.floor), key_of(view.max), spare_bits(view),
                                /*first_span=*/~0u,     uint32_t(n),      kMostSlack};
  const Found<uint32_t> found = select(view, histogram, search, [&](auto count, uint32_t) {
    for_each_longlisted(list, longlist, [&](float x) { count(key_of(x)); });
  });
  return value_of(found.key);
}

}  // namespace tokendraw::cuda

// The shortlist: the few tokens that matter on an ordinary row, sorted, with a copy in every rank's token list.
#pragma once

#include "cuda/filter/cut.cuh"
#include "cuda/primitives/sort.cuh"

namespace tokendraw::cuda {

struct Listing {
  int most_chunks = INT32_MAX;  // that a rank may read
  int last_id = INT32_MAX;      // of the tokens that equal the floor
  bool is_sorted = true;        // a race and the late filters take the tokens in any order
  // It also lists the tokens that reached the floor before the edits, and puts every listed token's raw value in the
  // list's spare half, unsorted.
  bool with_raw = false;
};

constexpr int kMostWithRaw = kThreads;  // longer lists need the spare half for sorting

// Lists this rank's tokens from `floor` up, unsorted. Returns their number, which is more than the list's whole room if
// they do not fit or are in too many chunks.
template <class View>
TD_DEVICE int collect_own(View view, TokenList& list, float floor, Listing listing) {
  Ranked *entries = list.entries(), *raw_entries = list.spare();
  const int room = listing.with_raw ? kMostWithRaw : list.whole_room();
  const int queued = queue_chunks_from(view, floor, listing.with_raw);
  read_queue(view, queued > listing.most_chunks ? 0 : queued, [&](const QueuedGroup& x) {
    const int first = x.group * kGroup;
    uint32_t chosen = 0;
    for (int i = 0; i < kGroup; ++i) {
      const bool reaches = first + i <= listing.last_id ? x.values[i] >= floor : x.values[i] > floor;
      chosen |= uint32_t(reaches | (listing.with_raw & (x.raw[i] >= floor))) << i;
    }
    const int start = chosen ? list.claim(__popc(chosen)) : 0;
    if (start + __popc(chosen) > room) chosen = 0;
    const auto append = [&](Ranked* to, const Group& values) {
      for (int i = 0; i < kGroup; ++i) {
        const Ranked entry = ranked(values[i], first + i);
        if (chosen >> i & 1) *to++ = entry;
      }
    };
    append(entries + start, x.values);
    if (listing.with_raw) append(raw_entries + start, x.raw);
  });
  return queued > listing.most_chunks ? list.whole_room() + 1 : list.length;
}

template <class View>
TD_DEVICE void sort_long_list(View view, Histogram& histogram, TokenList& list, int n, float floor) {
  // Tokens lie most evenly along their logits, and a key is about the logarithm of a probability.
  const auto height = [](float x) { return std::is_same_v<typename View::Scale, LogitScale> ? x : float(key_of(x)); };
  const float top = height(view.max), per_unit = __fdividef(1.0f, top - height(floor));
  const auto depth = [&](float x) { return (top - height(x)) * per_unit; };
  if (!sort_by_buckets(view.cluster, histogram, list.entries(), list.spare(), n, depth)) {
    sort_by_merging(list.entries(), list.spare(), n);
  }
}

struct Listed {
  int count;          // or kNoList, if the tokens do not fit or are in too many chunks
  int raws = 0;       // in the spare half, and no other raw value is as great
  int own = kNoList;  // if they do not fit, but each rank's own do: this rank's part of a longlist
};

// Of `n` tokens listed `with_raw`, drops those that the edits took under the floor. If they lifted one over it, some of
// its raw betters may be missing, and the raw values are of no use. The list's length goes on counting from `own`.
TD_DEVICE Listed drop_lowered(TokenList& list, int own, int n, float floor) {
  const Ranked entry = list.entries()[thread()], raw = list.spare()[thread()];
  const bool stays = (thread() < n) & (ranked_key(entry) >= key_of(floor));
  const int count = __syncthreads_count(stays);
  if (stays) list.entries()[atomicAdd(&list.length, 1) - own] = entry;
  return {count, __syncthreads_or((thread() < n) & (ranked_key(raw) < key_of(floor))) ? 0 : n};
}

// From each rank's `own` tokens to the shortlist. It releases the list.
template <class View>
TD_DEVICE Listed share_and_sort(View view, Histogram& histogram, TokenList& list, int own, float floor,
                                Listing listing) {
  const int room = listing.with_raw ? kMostWithRaw : list.capacity;
  const auto [total, longest] = list.all_gather(view.cluster, own, room, listing.with_raw);
  Listed listed{total};
  if (TD_RARELY(total > room)) {
    listed = {kNoList, 0, longest <= list.whole_room() && !listing.with_raw ? own : kNoList};
  } else if (listing.with_raw) {
    listed = drop_lowered(list, own, total, floor);
  }
  if (TD_RARELY(!listing.is_sorted || listed.count == kNoList)) {
    __syncthreads();
  } else if (TD_RARELY(listed.count > kThreads)) {
    sort_long_list(view, histogram, list, listed.count, floor);
  } else {
    sort_by_rank(list.entries(), listed.count);
  }
  list.release();
  return listed;
}

// Lists the row's tokens from `floor` up.
template <class View>
TD_DEVICE Listed collect_in_line(View view, Histogram& histogram, TokenList& list, float floor, Listing listing) {
  return share_and_sort(view, histogram, list, collect_own(view, list, floor, listing), floor, listing);
}

template <class View>
TD_OUT_OF_LINE int collect_out_of_line(ScannedRow scanned, bool processed, float max, Histogram& histogram,
                                       TokenList& list, float floor, Listing listing) {
  __builtin_assume(__isShared(&histogram)), __builtin_assume(__isShared(&list));
  listing.with_raw = false;
  return collect_in_line(View::of(scanned.in_shared_memory(), processed, max, 0.0f), histogram, list, floor, listing)
      .count;
}

template <class View>
TD_DEVICE Listed collect(View view, Histogram& histogram, TokenList& list, float floor, Listing listing = {}) {
  if constexpr (View::kAmended)
    return {collect_out_of_line<View>(view, view.processed, view.max, histogram, list, floor, listing)};
  return collect_in_line(view, histogram, list, floor, listing);
}

// Lists at least the n best tokens at or above `floor`, however many tie with the last of them. A `trial_floor` above
// `floor` is tried first, and saves the search for a bound if it lets enough tokens in, but not too many chunks.
template <class View>
TD_DEVICE int collect_best(View view, Histogram& histogram, TokenList& list, float floor, int n, float trial_floor) {
  constexpr int kMostTrialChunks = 2 * kChunksPerStep;  // to read more would cost what the search does
  constexpr int kLeastSought = 48;  // a longer list costs no more, and usually gives the drawn token's rank too
  if (!TD_RARELY(trial_floor <= floor)) {
    const int listed = collect(view, histogram, list, trial_floor, {kMostTrialChunks}).count;
    if (!TD_RARELY(listed < n)) return listed;
    __syncthreads();
  }
  const Bound rough = bound(view, histogram, floor, greater(n, kLeastSought));
  // If the bound lets in more than fits, cut at exactly n tokens, even through ties. That always fits.
  TD_ROLLED
  for (bool crowded = rough.chunks > list.capacity;; crowded = true) {
    Edge<uint32_t> last{rough.floor, 0, 0};
    if (TD_RARELY(crowded) && rough.floor < view.max) last = cut_at<uint32_t>(view, histogram, list, rough.floor, n);
    const int last_id = TD_RARELY(crowded) ? nth_tied_id(view, histogram, last.value, n - last.above) : INT32_MAX;
    const int listed = collect(view, histogram, list, last.value, {INT32_MAX, last_id}).count;
    if (listed != kNoList) return listed;
    __syncthreads();
  }
}

}  // namespace tokendraw::cuda

// The logprobs and ranks of a row's scored ids, however many, from one pass over the row. Their values are sorted, and
// each token of the row counts itself in at the first one that it beats.
#pragma once

#include "common/report.h"
#include "cuda/filter/shortlist.cuh"

namespace tokendraw::cuda {

// What `report_token` asks about one scored id, for a thread by itself.
template <class View>
struct ScoredStats {
  View view;
  int betters;

  TD_DEVICE float raw(int id) const { return view.reader().load_token(id); }
  TD_DEVICE float processed(int id) const {
    // A scored row has no history, and so no marks that only their owner would see.
    if constexpr (View::kAmended)
      return pick(load_amended<View::kDtype>(view.row, group_of(id), true).values, id % kGroup);
    return processed_value(view, id);
  }
  TD_DEVICE int count_above(bool, float) const { return betters; }
};

// Adds 1 to `counts` at the first of the `n` sorted entries that each token of this rank beats.
template <class View>
TD_DEVICE void count_first_beaten(View view, const Ranked* sorted, int n, uint32_t* counts) {
  const float floor = just_above(ranked_value(sorted[n - 1]));
  reread(view, floor, [&](int, const Group& x) {
    int places[kGroup] = {};  // eight binary searches, so that their loads overlap
    TD_ROLLED
    for (int step = 1 << 31 - __clz(n); step; step /= 2) {
      TD_UNROLLED
      for (int i = 0; i < kGroup; ++i) {
        if (ranked_key(sorted[lesser(places[i] + step, n) - 1]) >= key_of(x[i])) places[i] += step;
      }
    }
    for (int i = 0; i < kGroup; ++i) {
      if (x[i] >= floor) atomicAdd(counts + places[i], 1);
    }
  });
}

// `ranked_view` has the values that ranks go by. `sorted` has room for `scored_bytes` of launch/layout.h.
template <class View>
TD_DEVICE void report_scores(const Job& job, View view, View ranked_view, const Distributions& found, Ranked* sorted) {
  const Row& row = view.row;
  const int n = job.batch.columns, padded = padded_scores(n);
  const auto id_at = [&](int column) { return job.batch.ids[row.cell + column]; };

  // Padding and dropped tokens need no count, so they go where nothing beats them.
  __syncthreads();  // the token list may still be in use
  TD_ROLLED
  for (int column = thread(); column < n; column += kThreads) {
    const ScoredStats<View> stats{view};
    const int64_t id = id_at(column);
    float x = id < 0 ? kInfinity : job.options.processed ? stats.processed(int(id)) : stats.raw(int(id));
    if (job.options.processed && x < found.kept.floor) x = kInfinity;
    sorted[column] = ranked(lesser(x, ranked_view.max), column);
  }
  __syncthreads();
  n <= kThreads ? sort_by_rank(sorted, n) : sort_by_merging(sorted, sorted + padded, n);

  uint32_t* counts = reinterpret_cast<uint32_t*>(sorted + padded);
  TD_ROLLED
  for (int i = thread(); i < padded; i += kThreads) counts[i] = 0;
  count_first_beaten(ranked_view, sorted, n, counts);
  TD_ROLLED
  for (int first = 0; first < padded; first += kThreads) view.cluster.add_up(counts + first);
  if (view.share.rank != 0) return;

  // An entry's betters are the counts up to its own. Each thread takes a stretch.
  const int each = padded / kThreads, begin = thread() * each, end = lesser(begin + each, n);
  uint32_t own = 0;
  TD_ROLLED
  for (int i = begin; i < end; ++i) own += counts[i];
  ScoredStats<View> stats{view, int(view.cluster.prefix_sum_in_cta(own).before)};
  TD_ROLLED
  for (int i = begin; i < end; ++i) {
    const int column = ranked_id(sorted[i]);
    stats.betters += counts[i];
    report_token(job, row, found, stats, id_at(column), row.cell + column, true);
  }
}

}  // namespace tokendraw::cuda

// The stages after the scan, for a row whose kept set has to be known exactly: one with details to report, or a rare
// one.
#pragma once

#include "common/outcome.h"
#include "cuda/draw/draw.cuh"
#include "cuda/draw/ranks.cuh"
#include "cuda/draw/stats.cuh"
#include "cuda/kernels/shared_storage.cuh"
#include "cuda/scan/scan.cuh"

namespace tokendraw::cuda {

struct Filtered {
  Cut cut;          // settled
  Mass whole_mass;  // if the scan made sums, else 0
};

TD_DEVICE bool has_sums(const Row& row) { return row.needs_row_mass(row.reports.any()); }

// Top-k, top-p and min-p.
template <class View>
TD_DEVICE Filtered filter_exactly(View view, SharedStorage& shared) {
  if (view.row.greedy) return {{view.max}, 0};
  // `narrow` would give the same, after five long jumps through code that few rows keep in the cache.
  if (View::kAmended && !(view.row.top_k | view.row.has_top_p | has_sums(view.row))) {
    return {{view.row.template least_kept<LogitScale>(view.max)}, 0};
  }
  const RowMass mass = has_sums(view.row) ? row_mass</*kWithFaint=*/true>(view) : RowMass{};
  return {narrow</*kExact=*/true>(view, shared.histogram, shared.list, mass), mass.whole};
}

// A `forced` token takes the place of a greedy row's best.
template <class View>
TD_DEVICE int draw_settled(View view, SharedStorage& shared, Peak peak, const Filtered& filtered, int forced) {
  if (view.row.greedy) return forced != kNoToken ? forced : best_in_chunk(view, peak.chunk);
  return draw</*kSettled=*/true>(view, shared.histogram, shared.list, shared.noise_bounds, /*has_bounds=*/false,
                                 filtered.cut, filtered.whole_mass);
}

// What is known before the kept set is measured. A raw mass that is not yet among it is sent on its way to rank 0.
template <class View>
TD_DEVICE Distributions start_distributions(View view, SharedStorage& shared, Peak peak, Mass whole_mass) {
  const View raw = View::of(view, false, peak.raw_max, kRawSharpness);
  const bool is_raw = !view.edited() && view.row.sharpness == kRawSharpness;
  const Distributions found{view.scale, raw.scale, {view.max, 1, 0}, is_raw ? whole_mass : 0, 0};
  if (view.row.reports.has_logprobs() && !found.raw_mass) shared.raw_mass.add(view.share.ranks, own_mass(raw).whole);
  return found;
}

// By rank 0.
TD_DEVICE void finish_raw_mass(SharedStorage& shared, Distributions& found) {
  if (shared.row.reports.has_logprobs() && !found.raw_mass) found.raw_mass = shared.raw_mass.total(shared.share.ranks);
}

// By rank 0, with `stats` that need no collective: one warp reports on the token, and the others write the lists.
template <class Stats>
TD_DEVICE void report_side_by_side(const Job& job, const Row& row, const Distributions& found, Stats& stats) {
  if (uniform_warp() < kWarps - 1) {
    report_lists(job, row, found, stats, {thread(), kThreads - kWarpSize}, true);
  } else if (job.out.logprob) {
    report_token(job, row, found, stats, found.token, row.cell, lane() == 0);
  }
}

// Scoring is the same without the draw, and reports on the job's ids in place of the drawn token. It has no kernel of
// its own, because that would make the build a third longer.
template <class View>
TD_DEVICE int draw_and_report(const Job& job, View view, SharedStorage& shared, Peak peak, const Filtered& filtered,
                              int forced = kNoToken) {
  const SharedRow& row = shared.row;
  const bool scoring = job.task == Task::kScore, writes = shared.share.rank == 0;
  Distributions found = start_distributions(view, shared, peak, filtered.whole_mass);
  if (!row.greedy && row.reports.any()) {
    const bool with_count = row.reports.has_kept_set() || (scoring && job.options.processed);  // a dropped token's rank
    found.kept = measure(view, shared.list, filtered.cut, filtered.whole_mass, with_count);
  }
  if (row.greedy || !scoring) found.token = draw_settled(view, shared, peak, filtered, forced);

  Stats<View> stats(view, peak.raw_max, shared.histogram, shared.list, filtered.cut.listed, found.token, !scoring);
  if (writes) finish_raw_mass(shared, found);
  report_lists(job, row, found, stats, whole_cta(), writes);
  if (job.out.logprob && !(scoring && job.batch.columns != 1)) {
    report_token(job, row, found, stats, scoring ? job.batch.ids[row.cell] : found.token, row.cell,
                 writes && thread() == 0);
  } else if (scoring && job.batch.columns) {
    report_scores(job, view, stats.view_of(job.options.processed), found, shared.scored);
  }
  return found.token;
}

}  // namespace tokendraw::cuda

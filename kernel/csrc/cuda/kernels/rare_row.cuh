// What follows the scan in a rare row. It is out of line, and the last thing that its caller does, so that it costs the
// other rows neither registers nor instructions. It runs the same stages as they do, on a view that knows of marks.
#pragma once

#include "common/filters.h"
#include "common/thinking.h"
#include "cuda/kernels/commit_row.cuh"
#include "cuda/kernels/draw_and_report.cuh"
#include "cuda/rare/marks.cuh"
#include "cuda/rare/passes.cuh"

namespace tokendraw::cuda {

// The scan knew nothing of the history's order. This marks the tokens that it touches, and says whether this CTA has
// any chunks for `rescan`.
TD_DEVICE bool mark_row(SharedStorage& shared) {
  SharedRow& row = shared.row;
  if (thread() == 0) row.unbanned = {LogitScale::kLowest, FLT_MAX};
  row.marked_chunks.clear();
  if (!row.has_marks()) return false;
  const Marks marks(row, shared.share, shared.summaries[true]);
  row.fetch_recent(whole_cta());
  marks.clear();
  __syncthreads();  // and every warp has finished its scan
  find_marks(row, whole_cta(), marks);
  const bool has_window_left = row.rare.penalty_window && !row.edited;
  if (has_window_left) marks.leave_window_to_rescan();
  __syncthreads();
  return has_window_left || row.marked_chunks.any();
}

// The filters after min-p, and then the temperature if it is last. They may lower the `peak`.
template <class View>
TD_DEVICE void run_late_filters(View view, SharedStorage& shared, Peak& peak, Cut& cut) {
  constexpr int kMostListedChunks = 4 * kChunksPerStep;  // more would seldom fit
  SharedRow& row = shared.row;
  if (cut.listed == kNoList && row.filtered) {
    __syncthreads();  // a list that did not fit has been released
    cut.listed =
        collect(view, shared.histogram, shared.list, cut.floor, {kMostListedChunks, INT32_MAX, row.reports.any()})
            .count;
    __syncthreads();
  }
  if (!row.is_rare) return;

  const Passes<View> passes{view, shared.histogram, shared.list, cut.listed};
  const Interval kept = run_filters<FilterStage::kAfterMinP>(row, {cut.floor, peak.max}, passes);
  cut = {kept.floor, cut.listed};
  if (kept.max < peak.max) {
    // A race in the list passes over what is above the best kept token. Any other stage needs that banned.
    if (cut.listed == kNoList || row.reports.any() || row.rare.greedy_last) {
      peak = restrict_to<View>(kept, row, view, peak.raw_max, false);
      cut.listed = kNoList;
    }
    peak.max = kept.max;
  }
  if (row.rare.last_sharpness != 0.0f) change_row([&] { row.take_last_temperature(); });
}

// `peak` is what the scan found, in this thread or in the row. A row that only its stop tokens' ban has emptied
// comes here too.
template <Dtype kDtype, bool kDetailed>
TD_DEVICE Outcome draw_rare_row(const Job& job, SharedStorage& shared, Peak peak) {
  using View = RowView<Reader<kDtype, false>, LogitScale, Editing::kAmended>;
  SharedRow& row = shared.row;
  const ScannedRow scanned = shared.scanned_row();
  const auto view_at = [&](Peak peak) { return View::of(scanned, true, peak.max, row.sharpness); };
  const bool with_sums = has_sums(row);
  const float raw_max = peak.raw_max;

  // Amend.
  peak = mark_row(shared) ? rescan<View>(scanned, raw_max, with_sums) : peak_of_row(shared.cluster, peak);
  const int forced = row.has_marks() ? forced_token(row.rare.order->thinking, row.history()) : kNoToken;
  if (!peak.is_finite()) return Outcome::failure(Status::kNonFinite);
  if (forced != kNoToken) {
    change_row([&] { row.greedy = true; });
  } else if (peak.is_empty() && row.bans_stop_tokens()) {
    peak = allow_stop_tokens<View>(row, scanned, raw_max, with_sums);
  }
  const bool has_token = forced != kNoToken ? row.can_force(forced, peak.raw_max) : !peak.is_empty();
  if (!has_token) return Outcome::failure(Status::kEmpty);

  // Filter.
  if (!row.greedy && row.is_rare && row.rare.early_filters) {
    const Passes<View> passes{view_at(peak), shared.histogram, shared.list, kNoList};
    const Interval kept = run_filters<FilterStage::kBeforeTopK>(row, {LogitScale::kLowest, peak.max}, passes);
    peak = restrict_to<View>(kept, row, scanned, raw_max, with_sums);
  }
  Filtered filtered = filter_exactly(view_at(peak), shared);
  if (!row.greedy) run_late_filters(view_at(peak), shared, peak, filtered.cut);

  // Draw and report.
  if constexpr (!kDetailed) return {Status::kOk, draw_settled(view_at(peak), shared, peak, filtered, forced)};
  return {Status::kOk, draw_and_report(job, view_at(peak), shared, peak, filtered, forced)};
}

template <Dtype kDtype, bool kDetailed>
[[noreturn]] TD_OUT_OF_LINE void finish_rare_row(const Job& job, SharedStorage& shared, Peak peak) {
  __builtin_assume(__isShared(&shared));
  if (uniform_warp() == kWarps - 1) fetch_into_cache(job);  // here it is read as global memory is
  const Outcome outcome = draw_rare_row<kDtype, kDetailed>(job, shared, peak);
  deliver<kDetailed>(job, shared, outcome);
  if (committer_of(job) == Committer::kRows) commit_row(job, shared, outcome);
  exit_thread();
}

}  // namespace tokendraw::cuda

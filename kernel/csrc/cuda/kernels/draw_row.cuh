// One row on the GPU, from logits to results: scan, filter, draw and report. Start reading here. Every thread of the
// cluster takes the same route, and rank 0 delivers the outcome.
#pragma once

#include "cuda/kernels/listed_row.cuh"
#include "cuda/kernels/rare_row.cuh"
#include "cuda/kernels/unfiltered_row.cuh"
#include "cuda/kernels/wide_row.cuh"
#include "cuda/scan/full_scan.cuh"
#include "cuda/scan/plain_scan.cuh"

namespace tokendraw::cuda {

// From each thread's peak to the row's. A rare row does not come back from here.
template <Dtype kDtype, bool kDetailed>
TD_DEVICE Peak peak_of_common_row(const Job& job, Peak peak, SharedStorage& shared) {
  if (TD_RARELY(shared.row.is_rare)) finish_rare_row<kDtype, kDetailed>(job, shared, peak);
  peak = peak.over(shared.cluster);
  if (TD_RARELY(peak.is_empty() && shared.row.bans_stop_tokens()))
    finish_rare_row<kDtype, kDetailed>(job, shared, peak);
  return peak;
}

// For a job that wants only tokens. `scan` was started before the row's settings were known.
template <bool kMayBeEdited, class Reader>
TD_DEVICE Outcome draw_token(const Job& job, PlainScan<Reader>& scan, SharedStorage& shared) {
  using View = RowView<Reader, LogitScale, kMayBeEdited ? Editing::kEdited : Editing::kNone>;
  const SharedRow& row = shared.row;
  const bool with_sums = row.needs_row_mass(false);

  // Scan. A plain scan has time to spare, in which it bounds the noise unless a shortlist will make that needless.
  Peak peak;
  bool has_bounds = false;
  if (kMayBeEdited && row.edited) {
    FullScan<Reader> full_scan({row.data, row.vocab}, shared.share);
    full_scan.load();
    peak = full_scan.template finish</*kEdited=*/true>(row, shared.summaries, with_sums, false);
  } else {
    has_bounds = !row.greedy && !(kMayBeEdited && row.is_rare) && (!row.top_k || row.top_k > kQuickList);
    auto bounder = NoiseBounder::start(shared.noise_bounds, row.noise, shared.share, has_bounds);
    peak = scan.template finish<LogitScale>(shared.summaries[true], with_sums, row.sharpness, [&] { bounder.step(); });
  }
  peak = kMayBeEdited ? peak_of_common_row<Reader::kDtype, false>(job, peak, shared) : peak.over(shared.cluster);
  if (TD_RARELY(!peak.is_finite())) return Outcome::failure(Status::kNonFinite);
  if (TD_RARELY(peak.is_empty())) return Outcome::failure(Status::kEmpty);
  const View view = View::of(shared.scanned_row(), true, peak.max, row.sharpness);

  // Filter and draw. The first two cases have nothing to select, and skip all that prepares for it.
  int token;
  if (row.greedy) {
    token = best_in_chunk(view, peak.chunk);
  } else if (has_bounds && !row.top_k && !row.has_top_p) {
    token = race_in_row(view, shared.list, shared.noise_bounds, row.least_kept<LogitScale>(view.max), 0);
  } else {
    const RowMass mass = with_sums ? row_mass(view) : RowMass{};
    const Cut cut = narrow</*kExact=*/false>(view, shared.histogram, shared.list, mass);
    token =
        draw</*kSettled=*/false>(view, shared.histogram, shared.list, shared.noise_bounds, has_bounds, cut, mass.whole);
  }
  return {Status::kOk, token};
}

// Takes the shortest of four routes, which all give the same results.
template <class View>
TD_DEVICE int filter_draw_and_report(const Job& job, View view, SharedStorage& shared, Peak peak) {
  const SharedRow& row = shared.row;
  if (wants_only_unfiltered_logprob(job, row)) return draw_and_report_unfiltered(job, view, shared, peak);

  const RowMass mass = has_sums(row) ? row_mass</*kWithFaint=*/true>(view) : RowMass{};
  Cut cut{row.greedy ? view.max : LogitScale::kLowest};
  if (!row.greedy && row.filtered) {
    const Extras extras{/*raws=*/row.edited && row.reports.has_logprobs(), /*longlist=*/true};
    Attempt attempt = try_shortlist</*kExact=*/true>(view, shared.histogram, shared.list, mass, extras);
    if (shortlist_is_enough(job, row, attempt)) {
      return draw_and_report_from_list(job, view, shared, peak, mass.whole, attempt);
    }
    if (attempt.longlist.own != kNoList) {
      try_longlist(view, shared.histogram, shared.list, mass.whole, attempt);
      const int token = draw_and_report_from_longlist(job, view, shared, peak, mass.whole, attempt);
      if (token != kNoToken) return token;
    }
    cut = finish_cut</*kExact=*/true>(view, shared.histogram, shared.list, mass, attempt);
  }
  return draw_and_report(job, view, shared, peak, {cut, mass.whole});
}

// For a job that wants logprobs or kept sets, or scores given tokens.
template <class Reader>
TD_DEVICE Outcome draw_with_details(const Job& job, FullScan<Reader>& scan, SharedStorage& shared) {
  using View = RowView<Reader, LogitScale, Editing::kEdited>;
  const SharedRow& row = shared.row;
  if (job.task == Task::kScore && __syncthreads_or(scores_unknown_id(job, row, whole_cta()))) {
    return Outcome::failure(Status::kBadSetting);
  }

  const bool with_sums = has_sums(row), with_raw = row.reports.has_logprobs();
  Peak peak = row.edited ? scan.template finish</*kEdited=*/true>(row, shared.summaries, with_sums, with_raw)
                         : scan.template finish</*kEdited=*/false>(row, shared.summaries, with_sums, with_raw);
  peak = peak_of_common_row<Reader::kDtype, true>(job, peak, shared);
  if (TD_RARELY(!peak.is_finite())) return Outcome::failure(Status::kNonFinite);
  if (TD_RARELY(peak.is_empty())) return Outcome::failure(Status::kEmpty);
  const View view = View::of(shared.scanned_row(), true, peak.max, row.sharpness);
  return {Status::kOk, filter_draw_and_report(job, view, shared, peak)};
}

}  // namespace tokendraw::cuda

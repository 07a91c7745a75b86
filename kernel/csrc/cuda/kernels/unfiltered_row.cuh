// Drawing and reporting in a row without filters, whose only details are its token's. It gives what `draw_and_report`
// does, with no rare case to jump over.
#pragma once

#include "cuda/kernels/draw_and_report.cuh"

namespace tokendraw::cuda {

TD_DEVICE bool wants_only_unfiltered_logprob(const Job& job, const Row& row) {
  const bool has_lists = job.out.widths.top || job.out.kept_count;
  return !row.greedy & !row.filtered & row.reports.has_logprobs() & !has_lists & (job.task != Task::kScore);
}

template <class View>
TD_DEVICE int draw_and_report_unfiltered(const Job& job, View view, SharedStorage& shared, Peak peak) {
  const SharedRow& row = shared.row;
  const bool writes = shared.share.rank == 0;
  // The first warps bound the noise, while the last ones add up the mass.
  NoiseBounder::start(shared.noise_bounds, row.noise, shared.share, true).finish();
  const Mass mass = row_mass(view).whole;
  Distributions found = start_distributions(view, shared, peak, mass);
  found.kept = {LogitScale::kLowest, row.vocab, mass};
  found.token = race_in_row(view, shared.list, shared.noise_bounds, LogitScale::kLowest, mass);

  Stats<View> stats(view, peak.raw_max, shared.histogram, shared.list, kNoList, found.token, false);
  if (writes) finish_raw_mass(shared, found);
  report_token(job, row, found, stats, found.token, row.cell, writes && thread() == 0);
  return found.token;
}

}  // namespace tokendraw::cuda

// Drawing and reporting in the usual row with details, whose shortlist answers every question. It gives what
// `draw_and_report` does. But one CTA does it alone, its warps work side by side, and there is no rare case to jump
// over.
#pragma once

#include "cuda/kernels/draw_and_report.cuh"

namespace tokendraw::cuda {

// What common/report.h asks of a device. Without edits, the raw entries are the processed ones.
struct ListedStats {
  Entries kept, raws;
  const Ranked* best_raws;

  TD_DEVICE float processed(int id) const { return kept.value_of_token(id); }
  TD_DEVICE float raw(int id) const { return raws.value_of_token(id); }
  TD_DEVICE int count_above(bool processed, float x) const { return (processed ? kept : raws).count_above(x); }
  TD_DEVICE Best best(bool processed, float, int n) const {
    return processed ? Best{kept.entries, kept.count} : Best{best_raws, n};
  }
};

TD_DEVICE bool shortlist_is_enough(const Job& job, const Row& row, const Attempt& attempt) {
  const int raws = row.edited ? attempt.raws : attempt.cut.listed;
  const bool has_raws = !row.reports.has_logprobs() || raws >= greater<int>(asked_from(job, false, row).top, 1);
  return attempt.cut.listed != kNoList && has_raws && job.task != Task::kScore;
}

// Only rank 0 learns the token.
template <class View>
TD_DEVICE int draw_and_report_from_list(const Job& job, View view, SharedStorage& shared, Peak peak, Mass whole_mass,
                                        const Attempt& attempt) {
  const SharedRow& row = shared.row;
  const TokenList& list = shared.list;
  const Cut& cut = attempt.cut;
  Distributions found = start_distributions(view, shared, peak, whole_mass);
  if (shared.share.rank != 0) return 0;

  // The last warps are adding up the raw mass. The first race, and one between puts the best raw values in order.
  Ranked* best_raws = list.spare() + kMostWithRaw;
  if (attempt.raws && uniform_warp() == kWarps / 2 - 1) {
    pick_best(list.spare(), attempt.raws, asked_from(job, false, row).top, best_raws);
  }
  const bool has_choice = cut.listed > 1 && ranked_value(list.entries()[1]) >= cut.floor;
  Pair kept{};
  Ranked winner = 0;
  TD_ROLLED
  for (int i = thread(); i < cut.listed && ranked_value(list.entries()[i]) >= cut.floor; i += kThreads) {
    const Ranked token = list.entries()[i];
    winner = greater(winner, has_choice ? scored(view, token) : token);
    kept.wide += token_mass(view.scale, ranked_value(token)), ++kept.narrow;
  }
  shared.cluster.sum_and_max_in_cta(kept, winner);
  found.kept = {cut.floor, int(kept.narrow), kept.wide};
  found.token = ranked_id(winner);
  finish_raw_mass(shared, found);

  const Entries entries{list.entries(), found.kept.count};
  ListedStats stats = row.edited ? ListedStats{entries, {list.spare(), attempt.raws}, best_raws}
                                 : ListedStats{entries, {list.entries(), cut.listed}, list.entries()};
  report_side_by_side(job, row, found, stats);
  return found.token;
}

}  // namespace tokendraw::cuda

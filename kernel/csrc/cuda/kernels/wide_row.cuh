// Drawing and reporting in a row whose nucleus is too wide for the shortlist, from its longlist alone.
#pragma once

#include "cuda/kernels/draw_and_report.cuh"

namespace tokendraw::cuda {

// What common/report.h asks of a device, for the drawn token of a row without edits or without logprobs.
struct WideStats {
  float x;
  int betters;
  Best shortlist;

  TD_DEVICE float processed(int) const { return x; }
  TD_DEVICE float raw(int) const { return x; }
  TD_DEVICE int count_above(bool, float) const { return betters; }
  TD_DEVICE Best best(bool, float, int) const { return shortlist; }
};

// After `try_longlist`. Only rank 0 reports. If the list is not enough, it returns kNoToken instead.
template <class View>
TD_DEVICE int draw_and_report_from_longlist(const Job& job, View view, SharedStorage& shared, Peak peak,
                                            Mass whole_mass, const Attempt& attempt) {
  const SharedRow& row = shared.row;
  TokenList& list = shared.list;
  const bool needs_raws = row.edited && row.reports.has_logprobs();
  if (!attempt.has_succeeded || needs_raws || job.task == Task::kScore) return kNoToken;

  // Draw, and count the kept tokens on the way.
  const Longlist nucleus{list.keep_from(attempt.longlist.own, attempt.cut.floor), attempt.cut.floor};
  const Pair own{race_in_list(view, list, nucleus.own, nucleus.floor), thread() == 0 ? uint32_t(nucleus.own) : 0};
  const Pair race = reduce<MaxAndSum>(view, own);
  const int token = ranked_id(race.wide);
  const KeptSet kept{nucleus.floor, int(race.narrow), attempt.cut.kept_mass};
  WideStats stats{view.reader().load_token(token)};
  if (kept.count < row.reports.top_n) return kNoToken;

  // Shorten the list to what is reported. Before that, rank a token that will not be in it.
  const int wanted = greater(row.reports.top_n, row.reports.max_kept);
  const float floor = wanted > 0 ? bound_in_longlist(view, shared.histogram, list, nucleus, wanted) : kInfinity;
  const bool is_unlisted = row.reports.has_logprobs() && stats.x < floor;
  if (is_unlisted) {
    uint32_t betters = 0;
    for_each_longlisted(list, nucleus, [&](float x) { betters += x > stats.x; });
    stats.betters = int(reduce<Sum>(view, {0, betters}).narrow);
  }
  if (wanted > 0) {
    const Listed listed = share_and_sort(view, shared.histogram, list, list.keep_from(nucleus.own, floor), floor, {});
    if (TD_RARELY(listed.count == kNoList)) return kNoToken;
    stats.shortlist = {list.entries(), listed.count};
  }

  // Report.
  Distributions found = start_distributions(view, shared, peak, whole_mass);
  if (shared.share.rank != 0) return token;
  found.kept = kept, found.token = token;
  if (!is_unlisted) stats.betters = Entries{list.entries(), stats.shortlist.count}.count_above(stats.x);
  finish_raw_mass(shared, found);
  report_side_by_side(job, row, found, stats);
  return token;
}

}  // namespace tokendraw::cuda

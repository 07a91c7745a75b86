// One row on the GPU, from logits to results. Every thread of the team runs it and arrives at the same outcome.
#pragma once

#include "cuda/race.cuh"
#include "cuda/scan.cuh"

namespace tokendraw::cuda {

TD_DEVICE Crew block_crew() { return {thread(), kThreads}; }

// What common/report.h asks of a device. It answers from the shortlist where it can.
struct Stats {
  View<LogitScale> raw, final;
  int listed;
  bool list_is_processed;

  TD_DEVICE bool lists(bool processed) const {
    return listed > 0 && (processed == list_is_processed || !shared.row.edited());
  }

  TD_DEVICE int count_above(bool processed, float x) const {
    const Ranked* list = shortlist();
    if (!lists(processed) || x < ranked_value(list[listed - 1])) {
      return tally(processed ? final : raw, just_above(x), false).count;
    }
    int count = 0;
    for (int i = lane(); i < listed; i += 32) count += ranked_value(list[i]) > x;
    return __reduce_add_sync(kWholeWarp, count);
  }

  TD_DEVICE Best best(bool processed, float floor, int n) {
    constexpr int kLeastListed = 48;  // a longer list costs no more, and usually gives the drawn token's rank too
    if (!lists(processed) || (listed < n && !processed)) {
      listed = collect_best(processed ? final : raw, floor, greater(n, kLeastListed));
      list_is_processed = processed;
    }
    return {shortlist(), listed};
  }
};

TD_STEP void report_row(View<LogitScale> view, float raw_max, KeptSet kept, int listed, int token) {
  const Job& job = shared.job;
  const View<LogitScale> raw{false, raw_max, LogitScale::at(raw_max, kRawSharpness)};
  const Distributions distributions{view.scale, raw.scale, kept, job.out.logprob ? row_mass(raw) : 0};
  Stats stats{raw, view, listed, true};
  report(job, shared.row, distributions, token, stats, block_crew(), shared.member == 0);
}

// A greedy or random draw that reports nothing but its token.
TD_DEVICE int draw_token(View<LogitScale> view, int best_block) {
  if (shared.row.greedy) return first_in_block(best_block, view.max);
  return race(view, narrow(view, shared.row.needs_row_mass(false) ? row_mass(view) : 0, false));
}

TD_STEP int draw_and_report(View<LogitScale> view, int best_block, float raw_max) {
  const Job& job = shared.job;
  if (shared.row.greedy) {
    const int token = first_in_block(best_block, view.max);
    report_row(view, raw_max, {view.max, 1, 0}, kOverflow, token);
    return token;
  }
  const bool scoring = job.task == Task::kScore;
  const Mass whole_mass = shared.row.needs_row_mass(true) ? row_mass(view) : 0;
  Cut cut = narrow(view, whole_mass, true);
  settle(view, cut);
  const int token = scoring ? 0 : race(view, cut);
  const bool with_count = job.out.kept_count || (scoring && job.options.processed);
  report_row(view, raw_max, measure(view, cut, whole_mass, with_count), cut.listed, token);
  return token;
}

TD_DEVICE Outcome draw_row() {
  const Job& job = shared.job;
  if (job.task == Task::kScore && __syncthreads_or(scores_unknown_id(job, shared.row, block_crew()))) {
    return {Status::kBadSetting, -1};
  }
  const Scanned scanned = scan<LogitScale>(shared.row.needs_row_mass(job.needs_kept_set()), job.out.logprob);
  if (!(scanned.raw_max < kInfinity)) return {Status::kNonFinite, -1};
  if (scanned.max == -kInfinity) return {Status::kEmpty, -1};
  const View<LogitScale> view{true, scanned.max, LogitScale::at(scanned.max, shared.row.sharpness)};
  return {Status::kOk, job.needs_kept_set() ? draw_and_report(view, scanned.best_block, scanned.raw_max)
                                            : draw_token(view, scanned.best_block)};
}

}  // namespace tokendraw::cuda

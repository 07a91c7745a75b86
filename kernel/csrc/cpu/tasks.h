// The four tasks on the CPU, each for one request. They compose the stages: open, scan, filter, draw and report.
#pragma once

#include "common/accept.h"
#include "common/filters.h"
#include "common/open_row.h"
#include "common/thinking.h"
#include "cpu/passes.h"
#include "cpu/race.h"
#include "cpu/ranks.h"
#include "cpu/scanned_row.h"

namespace tokendraw::cpu {

// Every filter in turn, for a row that is not greedy. Only a row that reports gets more of the result than its floor.
inline KeptSet filter_logits(Row& row, ScannedRow& scanned) {
  const auto values = [&]() -> const Values& { return scanned.values(true); };
  if (row.is_rare && row.rare.early_filters) {
    const Interval all{LogitScale::kLowest, values().max()};
    scanned.restrict_to(run_filters<FilterStage::kBeforeTopK>(row, all, Passes{values()}));
  }
  const Mass row_mass = row_mass_if_needed<LogitScale>(row, values(), row.reports.any());
  Interval kept{find_floor<LogitScale>(row, values(), row_mass), values().max()};
  if (row.is_rare) {
    kept = run_filters<FilterStage::kAfterMinP>(row, kept, Passes{values()});
    if (kept.max < values().max()) scanned.restrict_to(kept);
    row.take_last_temperature();
  }
  return row.reports.any() ? measure<LogitScale>(row, values(), kept.floor, row_mass) : KeptSet{kept.floor, 0, 0};
}

// The kept set of a scanned row and, for logprobs, its raw mass. Until a draw replaces it, the token is the best one.
inline Distributions find_distributions(Row& row, ScannedRow& scanned) {
  const KeptSet kept = row.greedy ? KeptSet{} : filter_logits(row, scanned);
  const Values &values = scanned.values(true), &raw = scanned.values(false);
  const LogitScale raw_scale = LogitScale::at(raw.max(), kRawSharpness);
  return {LogitScale::at(values.max(), row.sharpness), raw_scale,
          row.greedy ? KeptSet{values.max(), 1, 0} : kept,  // which its filters may have made it
          row.reports.has_logprobs() ? raw.row_mass(raw_scale) : 0, values.best_id()};
}

inline Outcome draw_row(const Job& job, const Request& request, int column, ScannedRow& scanned) {
  const int drawn = job.drawn ? job.drawn[request.first_cell + column] : kNoToken;
  if (drawn != kNoToken) return {Status::kOk, drawn};
  Row row{};
  const Presence presence = open_row(job, request, column, row);
  if (presence != Presence::kLive) return Outcome::without_row(presence);
  Status status = scanned.scan(row);
  if (status == Status::kNonFinite) return Outcome::failure(status);
  const int forced = row.has_marks() ? forced_token(row.rare.order->thinking, row.history()) : kNoToken;
  if (forced != kNoToken) {
    status = row.can_force(forced, scanned.values(false).max()) ? Status::kOk : Status::kEmpty;
    row.greedy = true;
  }
  if (status != Status::kOk) return Outcome::failure(status);

  Distributions found = find_distributions(row, scanned);
  if (forced != kNoToken) found.token = forced;
  if (!row.greedy) found.token = race(row, scanned.values(true), found.kept.floor, found.token);
  report_lists(job, row, found, scanned, ThreadGroup::alone(), true);
  if (job.out.logprob) report_token(job, row, found, scanned, found.token, row.cell, true);
  return {Status::kOk, found.token};
}

inline Outcome score_row(const Job& job, const Request& request, ScannedRow& scanned) {
  Row row{};
  const Presence presence = open_row(job, request, 0, row);
  if (presence != Presence::kLive) return Outcome::without_row(presence);
  if (scores_unknown_id(job, row, ThreadGroup::alone())) return Outcome::failure(Status::kBadSetting);
  if (const Status status = scanned.scan(row); status != Status::kOk) return Outcome::failure(status);
  const Distributions found = find_distributions(row, scanned);
  report_lists(job, row, found, scanned, ThreadGroup::alone(), true);
  const std::vector<int> betters = betters_of_ids(job, row, scanned.values(job.options.processed), found.kept.floor);
  for (int column = 0; column < job.batch.columns; ++column) {
    const CountedStats stats{scanned, betters[column]};
    report_token(job, row, found, stats, job.batch.ids[row.cell + column], row.cell + column, true);
  }
  return {Status::kOk, found.token};
}

inline void sample(const Job& job, int index, ScannedRow& scanned) {
  write_outcome(job, ThreadGroup::alone(), index, draw_row(job, locate(job, index), 0, scanned));
}

inline void verify(const Job& job, int index, ScannedRow& scanned) {
  const Request request = locate(job, index);
  for (int column = 0; column >= 0;) {  // rows off the accepted path are never read
    const Outcome outcome = draw_row(job, request, column, scanned);
    job.out.tokens[request.first_cell + column] = outcome.packed();
    column = accepted_child(job.batch, request, column, outcome.token);
  }
  Path path;
  accept(job, index, path, ThreadGroup::alone());
}

inline void score(const Job& job, int index, ScannedRow& scanned) {
  write_outcome(job, ThreadGroup::alone(), index, score_row(job, locate(job, index), scanned));
}

// A bad row becomes zeros. The output may be the input, so each token is read for the last time as it is written.
inline void renormalise(const Job& job, int index, ScannedRow& scanned) {
  Row row{};
  const bool is_good = open_row(job, locate(job, index), 0, row) == Presence::kLive &&
                       scanned.scan(row) == Status::kOk && scanned.values(false).max() > 0.0f;
  float* out = job.out.probs + int64_t(index) * job.logits.vocab;
  if (!is_good) return std::fill(out, out + job.logits.vocab, 0.0f);
  const Values& probs = scanned.values(false);
  const Mass row_mass = row_mass_if_needed<ProbabilityScale>(row, probs, true);
  const KeptSet kept =
      measure<ProbabilityScale>(row, probs, find_floor<ProbabilityScale>(row, probs, row_mass), row_mass);
  const ProbabilityScale scale = ProbabilityScale::at(probs.max(), 0.0f);
  const float* in = reinterpret_cast<const float*>(row.data);
  std::transform(in, in + row.vocab, out,
                 [=](float x) { return scale.renormalised(x >= kept.floor ? x : 0.0f, kept.mass); });
}

}  // namespace tokendraw::cpu

// Logprobs, ranks and lists of a row whose kept set is known.
//
// `Stats` is the device's side of it. With `processed` choosing between the filters' values and the model's own:
//   int count_above(bool processed, float x)          tokens strictly better than x
//   Best best(bool processed, float floor, int n)     at least the n best tokens at or above floor, sorted
#pragma once

#include "common/results.h"

namespace tokendraw {

struct Best {
  const Ranked* entries;
  int count;
};

struct Distributions {
  LogitScale final_scale, raw_scale;
  KeptSet kept;
  Mass raw_mass;
};

// `token` is the one drawn; when scoring, it matters only for a greedy row. `writes` is false in threads that only
// help with `stats`.
template <class Stats>
TD_SHARED void report(const Job& job, const Row& row, const Distributions& d, int token, Stats& stats,
                      Crew crew, bool writes) {
  const int64_t cell = row.cell;
  const Outputs& out = job.out;
  const Options& options = job.options;
  const auto final_logprob = [&](float x) { return row.greedy ? 0.0f : d.final_scale.logprob(x, d.kept.mass); };
  const auto raw_logprob = [&](float x) { return d.raw_scale.logprob(x, d.raw_mass); };

  if (const int n = greater(options.max_kept, options.processed ? options.top_n : 0)) {
    const Ranked only = ranked(0.0f, token);
    Best best = row.greedy ? Best{&only, 1} : stats.best(true, d.kept.floor, n);
    best.count = lesser(best.count, d.kept.count);
    if (writes) {
      write_list(crew, best.entries, best.count, out.kept_ids, nullptr, options.max_kept, cell, final_logprob);
      const int top_n = options.processed ? options.top_n : 0;
      write_list(crew, best.entries, best.count, out.top_ids, out.top_logprobs, top_n, cell, final_logprob);
    }
  }
  if (options.top_n && !options.processed) {
    const Best best = stats.best(false, LogitScale::kLowest, options.top_n);
    if (writes) write_list(crew, best.entries, best.count, out.top_ids, out.top_logprobs, options.top_n, cell, raw_logprob);
  }
  writes &= crew.lane == 0;
  if (out.kept_count && writes) out.kept_count[cell] = d.kept.count;
  if (!out.logprob) return;

  const bool scoring = job.task == Task::kScore;
  for (int64_t at = cell; at < cell + (scoring ? job.batch.columns : 1); ++at) {
    const int64_t id = scoring ? job.batch.ids[at] : token;
    float logprob = 0.0f, raw = 0.0f;
    int rank = 0;
    if (id >= 0) {
      const float x = row.processed(int(id)), raw_x = row.raw(int(id));
      const bool kept = row.greedy ? id == token : x >= d.kept.floor;
      logprob = kept ? final_logprob(x) : -kInfinity;
      raw = raw_logprob(raw_x);
      const bool outside = options.processed && !kept;
      rank = 1 + (outside ? d.kept.count : stats.count_above(options.processed, options.processed ? x : raw_x));
    }
    if (writes) out.logprob[at] = logprob, out.raw_logprob[at] = raw, out.rank[at] = rank;
  }
}

// Whether any of this crew member's share of a row's ids to score is past the vocabulary.
TD_SHARED bool scores_unknown_id(const Job& job, const Row& row, Crew crew) {
  bool unknown = false;
  for (int i = crew.lane; i < job.batch.columns; i += crew.lanes) unknown |= job.batch.ids[row.cell + i] >= job.logits.vocab;
  return unknown;
}

}  // namespace tokendraw

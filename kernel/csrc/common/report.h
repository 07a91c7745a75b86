// The last stage of a row whose kept set is known: its lists, logprobs and ranks.
//
// `Stats` is the device's side of it. With `processed` choosing between the filters' values and the model's own:
//   float processed(int id), raw(int id)              one token's value
//   int count_above(bool processed, float x)          tokens strictly better than x
//   Best best(bool processed, float floor, int n)     at least the n best tokens at or above floor, sorted
// On the GPU these are collective calls, so all threads come here, but `writes` is set in only one CTA of a cluster.
#pragma once

#include "common/row.h"
#include "common/thread_group.h"

namespace tokendraw {

struct Best {
  const Ranked* entries;
  int count;
};

// What the earlier stages found.
struct Distributions {
  LogitScale final_scale, raw_scale;
  KeptSet kept;
  Mass raw_mass;
  int token;  // the one drawn; without a draw it matters only in a greedy row

  // Of a value that is in the distribution.
  TD_HOST_DEVICE float logprob(const Row& row, bool processed, float x) const {
    const float logprob = (processed ? final_scale : raw_scale).logprob(x, processed ? kept.mass : raw_mass);
    return processed && row.greedy ? 0.0f : logprob;
  }
};

// Of the two lists, those that come from the final distribution, or else those from the model's own. The others are 0.
TD_HOST_DEVICE Widths lists_from(const Job& job, bool processed, Widths widths) {
  return {processed == job.options.processed ? widths.top : 0, processed ? widths.kept : 0};
}

TD_HOST_DEVICE Widths asked_from(const Job& job, bool processed, const Row& row) {
  return lists_from(job, processed, {row.reports.top_n, row.reports.max_kept});
}

// Cells past what the row asked for are spare, or blank if it asked for no logprobs.
TD_HOST_DEVICE void write_lists(const Job& job, const Row& row, const Distributions& found, bool processed, Best best,
                                ThreadGroup threads) {
  const Outputs& out = job.out;
  const Widths widths = lists_from(job, processed, out.widths), asked = asked_from(job, processed, row);
  const int count = processed ? lesser(best.count, found.kept.count) : best.count;
  TD_ROLLED
  for (int i = threads.index; i < greater(widths.kept, widths.top); i += threads.size) {
    const Ranked entry = i < count && best.entries ? best.entries[i] : ranked(0.0f, found.token);
    if (i < widths.kept)
      out.kept_ids[row.list * widths.kept + i] = i < lesser(count, asked.kept) ? ranked_id(entry) : -1;
    if (i >= widths.top) continue;
    // A finite logit can be so far below the best that its logprob overflows. Only spare cells hold -inf.
    const float logprob =
        i < lesser(count, asked.top) ? found.logprob(row, processed, ranked_value(entry)) : -kInfinity;
    out.top_ids[row.list * widths.top + i] = logprob > -kInfinity ? ranked_id(entry) : -1;
    out.top_logprobs[row.list * widths.top + i] = asked.top == Reports::kUnasked ? 0.0f : logprob;
  }
}

// The top tokens, and the kept set.
template <class Stats>
TD_HOST_DEVICE void report_lists(const Job& job, const Row& row, const Distributions& found, Stats& stats,
                                 ThreadGroup threads, bool writes) {
  // The final distribution's lists, which few calls ask for, then the model's own.
  TD_UNROLLED
  for (int pass = 0; pass < 2; ++pass) {
    const bool processed = pass == 0;
    const Widths widths = lists_from(job, processed, job.out.widths);
    if (processed ? !TD_RARELY(widths.kept | widths.top) : !widths.top) continue;
    const Widths asked = asked_from(job, processed, row);
    const int longest = greater(asked.kept, asked.top);
    Best best{nullptr, 1};  // a greedy row's token
    if (longest > 0 && !(processed && row.greedy)) {
      best = stats.best(processed, processed ? found.kept.floor : LogitScale::kLowest, longest);
    }
    if (writes) write_lists(job, row, found, processed, best, threads);
  }
  if (job.out.kept_count && writes && threads.index == 0) {
    job.out.kept_count[row.cell] = row.reports.has_kept_set() ? found.kept.count : 0;
    if (TD_RARELY(job.out.edges)) job.out.edges[row.cell] = edge_of(row, found.kept.floor, found.token);
  }
}

// The logprobs and the rank of token `id`, into `cell`. A negative id is padding.
template <class Stats>
TD_HOST_DEVICE void report_token(const Job& job, const Row& row, const Distributions& found, Stats& stats, int64_t id,
                                 int64_t cell, bool writes) {
  const bool processed = job.options.processed;
  float logprob = 0.0f, raw_logprob = 0.0f;
  int rank = 0;
  if (id >= 0 && row.reports.has_logprobs()) {
    const float x = stats.processed(int(id)), raw_x = stats.raw(int(id));
    const bool kept = row.greedy ? id == found.token : x >= found.kept.floor;
    logprob = kept ? found.logprob(row, true, x) : -kInfinity;
    raw_logprob = found.logprob(row, false, raw_x);
    if (processed && (!kept || row.greedy)) {  // a forced token need not be the best
      rank = 1 + (kept ? 0 : found.kept.count);
    } else {
      rank = 1 + stats.count_above(processed, processed ? x : raw_x);
    }
  }
  if (!writes) return;
  job.out.logprob[cell] = logprob;
  job.out.raw_logprob[cell] = raw_logprob;
  job.out.rank[cell] = rank;
}

// Whether any of this thread's share of a row's ids to score is past the vocabulary.
TD_HOST_DEVICE bool scores_unknown_id(const Job& job, const Row& row, ThreadGroup threads) {
  bool unknown = false;
  TD_ROLLED
  for (int i = threads.index; i < job.batch.columns; i += threads.size) {
    unknown |= job.batch.ids[row.cell + i] >= job.logits.vocab;
  }
  return unknown;
}

}  // namespace tokendraw

// The stage that settles, for one column of one request. A device has opened the row into `shared`.
#pragma once

#include "common/screening/settler.h"

namespace tokendraw::screening {

TD_HOST_DEVICE bool needs_whole_row(const Row& row) {
  if (row.reports.has_logprobs()) return true;  // the raw one comes with them
  if (row.greedy) return false;
  const bool cut_is_local = (row.top_k || row.min_p != 0.0f) && !row.top_p_on_whole_row;
  return (row.is_rare && row.rare.early_filters) || (needs_exact_cut(row) && !cut_is_local);
}

// Whether the race's winner is all that the sampler would make of the row.
TD_HOST_DEVICE bool wants_only_winner(const Job& draw, const Row& row) {
  return !draw.needs_kept_set() && !needs_exact_cut(row) && !(row.has_marks() && row.rare.order->thinking.is_on);
}

// The `Marks` of common/marks.h, for a whole row.
template <class Threads>
struct RowMarks {
  Mark* marks;
  int vocab;

  TD_HOST_DEVICE bool covers(int id) const { return uint32_t(id) < uint32_t(vocab); }
  TD_HOST_DEVICE void raise(int id, Mark mark) const { Threads::raise(marks, id, mark); }
};

// What does not depend on the bounds, and so can be done while they are computed.
template <class Threads>
TD_HOST_DEVICE void prepare(Row& row, Scratch scratch, Threads threads) {
  const int chunks = ceil_div(row.vocab, kChunk);
  if (!row.greedy && !row.top_k) {
    const Noise noise = row.noise;
    for (int pair = threads.index; 2 * pair < chunks; pair += threads.size) {
      const Words words = noise.chunk_pair(pair);
      scratch.noises[2 * pair] = uint8_t(noise_bound(words.x));
      scratch.noises[2 * pair + 1] = uint8_t(noise_bound(words.z));
    }
  }
  if (TD_RARELY(row.has_marks())) {
    for (int id = threads.index; id < chunks * kChunk; id += threads.size) scratch.marks[id] = kUnmarked;
    row.fetch_recent(threads);
    threads.sync();
    RowMarks<Threads> marks{scratch.marks, row.vocab};
    find_marks(row, threads, marks);
  }
  threads.sync();
}

template <class Threads>
TD_HOST_DEVICE void settle_cell(const SettleJob& job, int cell, Threads threads, SharedState& shared) {
  Row& row = shared.row;
  const bool is_first = threads.index == 0;
  if (is_first) job.drawn[cell] = kNoToken, shared.opened_count = shared.listed_count = 0;
  if (shared.presence != Presence::kLive) return;

  const Terms terms = job.terms[shared.index];
  const float margin = *job.usual_residual * terms.length;
  Verdict verdict = Verdict::kDense;
  if (terms.offset < kInfinity && !needs_whole_row(row)) {
    const Scratch scratch(job, cell);
    const bool is_ours = wants_only_winner(job.draw, row);  // or else the sampler draws from the settled row
    BoundedRow<Threads> bounds(job, scratch, shared, threads);
    Settler<Threads> settler(bounds, scratch.noises);
    prepare(row, scratch, threads);
    threads.await_bounds();
    bounds.apply_edits();
    if (TD_RARELY(!is_ours)) bounds.write_out();
    verdict = settler.run(margin);
    if (is_first && is_ours && verdict == Verdict::kSettled) job.drawn[cell] = settler.winner();
    if (TD_RARELY(verdict == Verdict::kInDoubt)) {
      settler.describe(*scratch.doubt, threads);
      if (is_first) scratch.doubt->row = row, scratch.doubt->index = shared.index, job.doubts.push<Threads>(cell);
    }
  }
  if (is_first && verdict == Verdict::kDense) job.dense.rows.push<Threads>(shared.index);
}

}  // namespace tokendraw::screening

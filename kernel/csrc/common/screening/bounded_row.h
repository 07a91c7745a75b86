// A row of upper bounds, in which exact logits take the place of some. No edit makes a greater logit the lesser, so a
// bound's processed value is a bound on the token's.
//
// `Threads` is a `ThreadGroup` with the device's side of it:
//   max(Ranked), max(float), sum(Mass)                  combine a value from each thread
//   float nth_greatest(n, count, value_at)              a value that n of them reach, or -inf; see kPiles
//   void compute(product, row, entries, count, done)    calls `done(i, logit)` once for the token of each entry
//   void raise(Mark* marks, id, mark)                   keeps the greater mark
//   int count_up(uint32_t* count)                       for a count that all rows share
#pragma once

#include "common/marks.h"
#include "common/screening/arithmetic.h"

namespace tokendraw::screening {

// `nth_greatest` deals the values into this many piles, and ranks only the piles' maxima: a CTA's threads hold one
// each.
constexpr int kPiles = 1024;

// What the threads share.
struct SharedState {
  Row row;
  uint32_t opened, listed;
};

template <class Threads>
class BoundedRow {
 public:
  TD_HOST_DEVICE BoundedRow(const SettleJob& job, int index, Scratch scratch, SharedState& shared, Threads threads)
      : job_(job), index_(index), scratch_(scratch), shared_(shared), threads_(threads) {}

  // Comes first. False if the edits leave no token.
  TD_HOST_DEVICE bool apply_edits() {
    if (row().has_marks()) mark_tokens();
    if (find_maxima() > -kInfinity) return true;
    if (!row().bans_stop_tokens()) return false;
    threads_.sync();
    if (threads_.index == 0) shared_.row.allow_stop_tokens();
    threads_.sync();
    return find_maxima() > -kInfinity;
  }

  TD_HOST_DEVICE const Row& row() const { return shared_.row; }

  // Processed. It is exact if the token has been settled, and otherwise a bound.
  TD_HOST_DEVICE float value(int id) const {
    if (id >= row().vocab || !(row().allowed_bits(chunk_of(id)) >> id % kChunk & 1)) return -kInfinity;
    const float raw = logits()[id], edited = row().tables.hints ? row().edit(id, raw) : raw;
    const Mark mark = row().has_marks() ? scratch_.marks[id] : kUnmarked;
    return TD_RARELY(mark != kUnmarked) ? amended_logit(row(), id, raw, edited, mark) : edited;
  }

  // Settles each token for which `wants(id, value)`, in the chunks for which `may_want(chunk, greatest value)`. After
  // one call too many, the row `is_full` and of no further use.
  template <class MayWant, class Wants>
  TD_HOST_DEVICE void settle(MayWant may_want, Wants wants) {
    if (is_full()) return;
    for (int chunk = threads_.index; chunk < chunks(); chunk += threads_.size) {
      if (may_want(chunk, scratch_.maxima[chunk])) scratch_.opened[fetch_add(&shared_.opened, 1)] = chunk;
    }
    threads_.sync();
    for (int i = threads_.index; i < int(shared_.opened) * kChunk; i += threads_.size) {
      const int id = scratch_.opened[i / kChunk] * kChunk + i % kChunk;
      if (is_settled(id) || !wants(id, value(id))) continue;
      const int place = int(fetch_add(&shared_.listed, 1));
      if (place < Scratch::capacity(row().vocab)) scratch_.list[place] = ranked(0.0f, id);
    }
    threads_.sync();
    Ranked* const fresh = scratch_.list + listed_;
    const int count = int(shared_.listed) - listed_;
    listed_ += count;
    if (threads_.index == 0) shared_.opened = 0;
    threads_.compute(job_.dense.product, index_, fresh, is_full() ? 0 : count, [&](int i, float logit) {
      const int id = ranked_id(fresh[i]);
      logits()[id] = logit;
      fresh[i] = ranked(value(id), id);
      fetch_add(scratch_.settled + chunk_of(id), 1u << id % kChunk);
    });
    threads_.sync();
  }

  TD_HOST_DEVICE bool is_full() const { return listed_ > Scratch::capacity(row().vocab); }

  // A value that n tokens' bounds reach, or n settled tokens. With too few, the least that can be kept.
  TD_HOST_DEVICE float nth_bound(int n) const {
    const auto value_at = [&](int chunk) { return scratch_.maxima[chunk]; };
    return greater(threads_.nth_greatest(n, chunks(), value_at), LogitScale::kLowest);
  }

  TD_HOST_DEVICE float nth_settled(int n) const {
    const auto value_at = [&](int i) { return ranked_value(scratch_.list[i]); };
    return greater(threads_.nth_greatest(n, is_full() ? 0 : listed_, value_at), LogitScale::kLowest);
  }

  // Each calls `visit(id, value)` for this thread's share of the tokens.
  template <class Visit>
  TD_HOST_DEVICE void for_each_settled(Visit visit) const {
    for (int i = threads_.index; i < listed_; i += threads_.size) {
      visit(ranked_id(scratch_.list[i]), ranked_value(scratch_.list[i]));
    }
  }

  template <class Visit>
  TD_HOST_DEVICE void for_each_unsettled(Visit visit) const {
    for (int id = threads_.index; id < row().vocab; id += threads_.size) {
      if (!is_settled(id)) visit(id, value(id));
    }
  }

 private:
  struct Marks {
    Mark* marks;
    int vocab;

    TD_HOST_DEVICE bool covers(int id) const { return uint32_t(id) < uint32_t(vocab); }
    TD_HOST_DEVICE void raise(int id, Mark mark) const { Threads::raise(marks, id, mark); }
  };

  TD_HOST_DEVICE int chunks() const { return ceil_div(row().vocab, kChunk); }
  TD_HOST_DEVICE float* logits() const { return job_.dense.product.logits + int64_t(index_) * row().vocab; }
  TD_HOST_DEVICE bool is_settled(int id) const { return scratch_.settled[chunk_of(id)] >> id % kChunk & 1; }

  TD_HOST_DEVICE void mark_tokens() {
    for (int id = threads_.index; id < chunks() * kChunk; id += threads_.size) scratch_.marks[id] = kUnmarked;
    shared_.row.fetch_recent(threads_);
    threads_.sync();
    Marks marks{scratch_.marks, row().vocab};
    find_marks(row(), threads_, marks);
    threads_.sync();
  }

  TD_HOST_DEVICE bool is_edited(int chunk) const {
    bool found = row().has_marks() || row().allowed_bits(chunk) != ~0u;
    if (!row().tables.hints) return found;
    for (int group = 0; group < kGroupsPerChunk; ++group) found |= row().tables.hints[chunk * kGroupsPerChunk + group];
    for (int i = 0; i < row().draft_count; ++i) found |= chunk_of(row().draft(i)) == chunk;
    return found;
  }

  // Returns the row's.
  TD_HOST_DEVICE float find_maxima() {
    float own_max = -kInfinity;
    for (int chunk = threads_.index; chunk < chunks(); chunk += threads_.size) {
      float max = job_.maxima[int64_t(index_) * chunks() + chunk];
      if (is_edited(chunk)) {
        max = -kInfinity;
        for (uint32_t left = row().allowed_bits(chunk); left; left &= left - 1) {
          max = greater(max, value(chunk * kChunk + lowest_bit(left)));
        }
      }
      scratch_.maxima[chunk] = max, scratch_.settled[chunk] = 0;
      own_max = greater(own_max, max);
    }
    return threads_.max(own_max);
  }

  const SettleJob& job_;
  const int index_;  // among the rows of logits
  const Scratch scratch_;
  SharedState& shared_;
  const Threads threads_;
  int listed_ = 0;
};

}  // namespace tokendraw::screening

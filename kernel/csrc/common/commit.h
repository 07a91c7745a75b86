// Advancing a request by the tokens that a step emitted.
#pragma once

#include "common/job.h"
#include "common/thinking.h"
#include "common/thread_group.h"

namespace tokendraw {

// Several threads may count the same token at once: every update is an addition. `amount` is kOneOutput or minus that.
TD_HOST_DEVICE void count_plain_token(Tables tables, int id, uint32_t amount) {
  const uint32_t before = fetch_add(&tables.entries[id], amount);
  fetch_add(&tables.hints[id / kGroup], (hint_of(before + amount) - hint_of(before)) << kHintBits * (id % kGroup));
}

// The same for one that may be banned or biased.
TD_HOST_DEVICE void count_token(Tables tables, int id, uint32_t amount = kOneOutput) {
  const uint32_t entry = tables.entries[id];  // only its flags matter, and they never change
  if (entry & kBanned) return;
  if (entry & kBiased) {
    fetch_add(&tables.biases[entry & kHistoryBits].history, amount);
    return;
  }
  count_plain_token(tables, id, amount);
}

// A step's only token need not wait for its entry, which no cache holds, if its hint tells the count.
TD_HOST_DEVICE void count_only_token(Tables tables, int id, uint32_t hints) {
  const uint32_t shift = kHintBits * (id % kGroup), hint = hint_at(hints, id % kGroup);
  if (hint >= kHintBanned) return count_token(tables, id);
  const uint32_t entry = (count_in_hint(hint) + 1) * kOneOutput;  // once counted, being in the prompt adds nothing
  tables.entries[id] = entry;
  tables.hints[id / kGroup] = hints + ((hint_of(entry) - hint) << shift);
}

// If the slot keeps its history in order, appends the job's `length` tokens from `first` on, and moves the penalty
// window and the thought along. Past `max_history` there is nothing to keep, since every later step fails.
TD_HOST_DEVICE void extend_order(const CommitJob& job, RareRules rules, Tables tables, int64_t position, int64_t first,
                                 int length, ThreadGroup threads) {
  if (!rules.order || position + length > job.pool.max_history) return;
  int32_t* ids = rules.order->ids();
  const int committed = int(position), window = rules.penalty_window;
  const bool thinks = rules.order->thinking.is_on, is_plain = !rules.edits_outside_window;

  // Each new token is two pieces of work: it enters the window, and an old one leaves. A token that would do both in
  // this step does neither, so no count is ever negative.
  TD_ROLLED
  for (int piece = threads.index; piece < 2 * length; piece += threads.size) {
    const int i = piece / 2, leaving = committed + i - window;
    const bool enters = piece % 2 == 0;
    const bool counts = window && (enters ? length - i <= window : leaving >= 0 && leaving < committed);
    const int64_t id = enters ? job.tokens[first + i] : counts ? ids[leaving] : kNoToken;
    const bool is_known = id >= 0 && id < job.pool.vocab;
    if (enters) ids[committed + i] = is_known ? int32_t(id) : kNoToken;
    if (!counts || !is_known) continue;
    const uint32_t amount = enters ? kOneOutput : -kOneOutput;
    is_plain ? count_plain_token(tables, int(id), amount) : count_token(tables, int(id), amount);
  }
  if (!thinks) return;
  threads.sync();
  Thinking& thinking = rules.order->thinking;
  const History history = History::without_drafts(ids, committed + length);
  if (threads.index == 0) thinking.thought = follow_thought(thinking, history, committed);
}

// What a step gave a request. `id` is the token of this thread's index, if there are so many.
struct Emitted {
  int64_t slot, id;
  int length;
  bool failed;
};

// On a GPU a commit's time is that of the loads that wait for each other, so they come in two batches. To keep this
// first one free of branches, what is absent is read from `slots`.
TD_HOST_DEVICE Emitted read_emitted(const CommitJob& job, int request, ThreadGroup threads) {
  const int64_t cell = int64_t(request) * job.columns + lesser(threads.index, job.columns - 1);
  const int64_t slot = job.slots[request], status = (job.status ? job.status : job.slots)[request];
  const int64_t id = (job.tokens ? job.tokens : job.slots)[job.tokens ? cell : request], length = job.lengths[request];
  threads.sync();  // or the compiler puts some of those off
  return {slot, id, int(lesser<int64_t>(greater<int64_t>(length, 0), job.columns)),
          job.status && status != int(Status::kOk)};
}

// One request's commit. Constructing it reads the slot, and every thread must have done that before any calls `apply`.
class PendingCommit {
 public:
  TD_HOST_DEVICE PendingCommit(const CommitJob& job, int request, ThreadGroup threads, Emitted emitted)
      : job_(job), threads_(threads), first_(int64_t(request) * job.columns), emitted_(emitted) {
    if (!job.tokens || !job.pool.is_live(emitted.slot)) return;
    if (job.pool.tables.hints) tables_ = job.pool.tables_of(emitted.slot);
    if ((threads.index == 0) & is_countable(emitted.id)) hints_ = tables_.hints[uint32_t(emitted.id) / kGroup];
    position_ = job.pool.positions[emitted.slot];
    rules_ = job.pool.rules[emitted.slot];
    if (!job.status) last_id_ = job.tokens[first_ + greater(emitted.length - 1, 0)];
  }

  TD_HOST_DEVICE void apply() const {
    if (!job_.pool.is_live(emitted_.slot)) return;
    const CommonRules& rules = rules_.common;
    uint8_t& failed_at = job_.pool.rules[emitted_.slot].common.failed_at;
    if (!job_.tokens) {  // they will be committed later, perhaps without the step's status
      if (threads_.index == 0) failed_at = uint8_t(emitted_.failed ? emitted_.length : 0);
      return;
    }

    // A failed step ends in a placeholder 0. It is left out, unless the engine has put a token in its place.
    const bool has_placeholder = job_.status ? emitted_.failed : (rules.failed_at == emitted_.length) & (last_id_ == 0);
    const int length = emitted_.length - ((emitted_.length > 0) & has_placeholder);
    const bool has_window = rules.may_be_rare && rules_.rare.penalty_window;
    if (rules.penalties.any() && !has_window) count(length);
    if (threads_.index == 0) {
      job_.pool.positions[emitted_.slot] = position_ + length;
      if (rules.failed_at) failed_at = 0;
    }
    if (TD_RARELY(rules.may_be_rare)) extend_order(job_, rules_.rare, tables_, position_, first_, length, threads_);
  }

 private:
  TD_HOST_DEVICE bool is_countable(int64_t id) const {
    return bool(tables_.hints) & (uint64_t(id) < uint64_t(job_.pool.vocab));
  }

  TD_HOST_DEVICE void count(int length) const {
    if (length == 1) {
      if (threads_.index == 0 && is_countable(emitted_.id)) count_only_token(tables_, int(emitted_.id), hints_);
      return;
    }
    TD_ROLLED
    for (int i = threads_.index; i < length; i += threads_.size) {
      const int64_t id = i < threads_.size ? emitted_.id : job_.tokens[first_ + i];
      if (is_countable(id)) count_token(tables_, int(id));
    }
  }

  const CommitJob& job_;
  ThreadGroup threads_;
  int64_t first_;
  Emitted emitted_;
  Tables tables_{};
  uint32_t hints_ = 0;
  int64_t position_ = 0, last_id_ = 0;
  SlotRules rules_;
};

// For a job that commits its own results.
TD_HOST_DEVICE CommitJob commit_of(const Job& job) {
  const Integers tokens{job.options.commit == Commit::kTokens ? job.out.tokens : nullptr};
  return {job.pool, job.batch.requests, job.batch.columns, job.batch.slots, {job.out.accept_length},
          tokens,   {job.out.status}};
}

TD_HOST_DEVICE void commit_request(const CommitJob& job, int request, ThreadGroup threads) {
  const PendingCommit commit(job, request, threads, read_emitted(job, request, threads));
  threads.sync();
  commit.apply();
}

}  // namespace tokendraw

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

TD_HOST_DEVICE int length_of(const CommitJob& job, int request) {
  return int(lesser<int64_t>(greater<int64_t>(job.lengths[request], 0), job.columns));
}

// For a step whose tokens will be committed later, perhaps without its status.
TD_HOST_DEVICE void note_failure(const CommitJob& job, int request) {
  const int64_t slot = job.slots[request];
  const bool failed = job.status && job.status[request] != int(Status::kOk);
  if (job.pool.is_live(slot)) job.pool.rules[slot].common.failed_at = uint8_t(failed ? length_of(job, request) : 0);
}

// On a GPU its time is that of the loads that wait for each other, so they come in two batches. To keep the first free
// of branches, an absent status is read from `slots`.
TD_HOST_DEVICE void commit_tokens(const CommitJob& job, int request, ThreadGroup threads) {
  const int64_t first = int64_t(request) * job.columns;
  const int64_t slot = job.slots[request], status = (job.status ? job.status : job.slots)[request];
  int64_t id = job.tokens[first + lesser(threads.index, job.columns - 1)];
  int length = length_of(job, request);
  threads.sync();  // or the compiler puts some of those off
  if (!job.pool.is_live(slot)) return;

  const Tables tables = job.pool.tables.hints ? job.pool.tables_of(slot) : Tables{};
  const auto countable = [&] { return bool(tables.hints) & (uint64_t(id) < uint64_t(job.pool.vocab)); };
  const uint32_t hints = (threads.index == 0) & countable() ? tables.hints[uint32_t(id) / kGroup] : 0;
  const int64_t position = job.pool.positions[slot], last_id = job.tokens[first + greater(length - 1, 0)];
  const CommonRules rules = job.pool.rules[slot].common;
  threads.sync();  // every thread has read the position and the rules

  // A failed step ends in a placeholder 0. It is left out, unless the engine has put a token in its place.
  const bool has_placeholder = (rules.failed_at == length) & (last_id == 0);
  length -= (length > 0) & (job.status ? status != int(Status::kOk) : has_placeholder);

  const bool has_window = TD_RARELY(rules.may_be_rare) && job.pool.rules[slot].rare.penalty_window;
  const int counted = rules.penalties.any() && !has_window ? length : 0;
  if (counted == 1) {
    if (threads.index == 0 && countable()) count_only_token(tables, int(id), hints);
  } else {
    TD_ROLLED
    for (int i = threads.index; i < counted; i += threads.size) {
      if (i >= threads.size) id = job.tokens[first + i];
      if (countable()) count_token(tables, int(id));
    }
  }
  if (threads.index == 0) {
    job.pool.positions[slot] = position + length;
    if (rules.failed_at) job.pool.rules[slot].common.failed_at = 0;
  }
  if (TD_RARELY(rules.may_be_rare))
    extend_order(job, job.pool.rules[slot].rare, tables, position, first, length, threads);
}

// For a job that commits its own results.
TD_HOST_DEVICE CommitJob commit_of(const Job& job) {
  const Integers tokens{job.options.commit == Commit::kTokens ? job.out.tokens : nullptr};
  return {job.pool, job.batch.requests, job.batch.columns, job.batch.slots, {job.out.accept_length},
          tokens,   {job.out.status}};
}

TD_HOST_DEVICE void commit_request(const CommitJob& job, int request, ThreadGroup threads) {
  if (job.tokens) {
    commit_tokens(job, request, threads);
  } else if (threads.index == 0) {
    note_failure(job, request);
  }
}

}  // namespace tokendraw

// Giving a slot to a new request: writes into the pool what cpu/admission.cc encoded.
#pragma once

#include "common/job.h"
#include "common/thread_group.h"

namespace tokendraw {

// A token whose entry is not the background.
struct OwnEntry {
  int32_t id;
  uint32_t entry;
};

template <class T>
struct Staged {
  const T* items;  // on the pool's device
  int count;

  TD_HOST_DEVICE void copy_to(T* target, ThreadGroup threads) const {
    for (int i = threads.index; i < count; i += threads.size) target[i] = items[i];
  }
};

// A word of a common setting, each of which has a tensor of its own.
struct SettingWord {
  uint32_t* address;
  uint32_t value;
};

struct InstallJob {
  SlotRules rules;
  Pool pool;
  int slot;
  SettingWord settings[2 * kCommonSettingCount];  // none is wider than two words; the spare ones have no address
  bool has_tables;                                // without them, no step looks at what the last request left there
  uint32_t background;
  Staged<OwnEntry> entries;
  Staged<Bias> biases;
  Staged<uint32_t> order_start;
  uint32_t* order;  // the request's own memory, if it keeps its history's order

  // The tokens that one group of threads writes: whole chunks. Each group reads all of `entries`, so on a GPU this is
  // enough to give every thread a few stores, and the CPU takes the vocabulary at once.
  int part_tokens = 8192;

  int parts() const { return has_tables ? ceil_div(pool.vocab, part_tokens) : 1; }
};

TD_HOST_DEVICE void install_tables(const InstallJob& job, int part, ThreadGroup threads) {
  const Tables tables = job.pool.tables_of(job.slot);
  const int first = part * job.part_tokens;
  const int end = lesser(first + job.part_tokens, groups_per_slot(job.pool.vocab) * kGroup);
  const uint32_t background = job.background, background_hint = hint_of(background);
  for (int id = first + threads.index; id < end; id += threads.size) tables.entries[id] = background;
  for (int group = first / kGroup + threads.index; group < end / kGroup; group += threads.size)
    tables.hints[group] = background_hint * kEachHint;
  threads.sync();

  for (int i = threads.index; i < job.entries.count; i += threads.size) {
    const OwnEntry own = job.entries.items[i];
    if (own.id < first || own.id >= end) continue;
    tables.entries[own.id] = own.entry;
    fetch_add(&tables.hints[own.id / kGroup], (hint_of(own.entry) - background_hint) << kHintBits * (own.id % kGroup));
  }
  if (part == 0) job.biases.copy_to(tables.biases, threads);
}

// The parts may run in any order, or side by side.
TD_HOST_DEVICE void install_part(const InstallJob& job, int part, ThreadGroup threads) {
  if (job.has_tables) install_tables(job, part, threads);
  if (part != 0) return;
  job.order_start.copy_to(job.order, threads);
  if (threads.index != 0) return;
  job.pool.rules[job.slot] = job.rules;
  for (SettingWord word : job.settings) {
    if (word.address) *word.address = word.value;
  }
}

}  // namespace tokendraw

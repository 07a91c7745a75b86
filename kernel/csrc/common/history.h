// What a slot remembers about each token. cpu/admission.cc encodes it, and common/commit.h keeps it up to date.
//
// An entry has the whole truth: bit 0 says that the token is in the prompt, the next 27 bits count it in the output
// (with a penalty window, in that), and the top four are flags. A biased token's entry indexes the bias table instead,
// which holds its count.
// A hint sums an entry up in 4 bits: 0 for nothing, 1 for the prompt only, else one more than a count of up to 12.
// Steps read entries only where a hint sends them there, so a long history adds little to their time.
#pragma once

#include "common/order.h"

namespace tokendraw {

constexpr uint32_t kInPrompt = 1, kOneOutput = 2;
constexpr uint32_t kBannedFirst = 1u << 28, kStop = 1u << 29, kBiased = 1u << 30, kBanned = 1u << 31;
constexpr uint32_t kHistoryBits = kBannedFirst - 1;

constexpr int kHintBits = 4, kHintValues = 1 << kHintBits;  // so a group's hints are one word
constexpr uint32_t kHintBanned = 14, kHintSeeEntry = 15;
constexpr uint32_t kEachHint = 0x11111111;  // the lowest bit of each hint in a word

TD_HOST_DEVICE uint32_t hint_of(uint32_t entry) {
  const uint32_t small = entry < kOneOutput ? entry : entry / kOneOutput + 1;
  return small < kHintBanned ? small : entry & kBanned ? kHintBanned : kHintSeeEntry;
}

// The hint of the token at `place` in its group.
TD_HOST_DEVICE uint32_t hint_at(uint32_t hints, int place) { return hints >> kHintBits * place & (kHintValues - 1); }

TD_HOST_DEVICE uint32_t count_in_hint(uint32_t hint) { return hint ? hint - 1 : 0; }

// For a hint that is neither 0 nor kHintSeeEntry.
TD_HOST_DEVICE float edit_by_hint(const Penalties& penalties, uint32_t hint, float x) {
  const float penalised = penalties.apply(x, count_in_hint(hint));
  return (hint == kHintBanned) | (x == -kInfinity) ? -kInfinity : penalised;
}

struct Bias {
  float value;
  uint32_t history;
};

// The lengths of the lists that a row reports, or kUnasked. With 0 it has the other details of that part.
struct Reports {
  static constexpr int16_t kUnasked = -1;
  int16_t top_n, max_kept;

  TD_HOST_DEVICE bool has_logprobs() const { return top_n >= 0; }
  TD_HOST_DEVICE bool has_kept_set() const { return max_kept >= 0; }
  TD_HOST_DEVICE bool any() const { return has_logprobs() | has_kept_set(); }
};

// What every step reads of a slot. It is one 32-byte sector of memory, which a GPU fetches in two loads.
struct alignas(32) CommonRules {
  static constexpr int8_t kBackendsOrder = -1;

  Penalties penalties = {1, 1, 0, 0};
  int64_t stop_until = 0;  // stop tokens are banned before this position
  Reports reports = {Reports::kUnasked, Reports::kUnasked};
  int8_t filter_order = kBackendsOrder;
  bool edits = false;        // whether the tables matter at every position
  bool may_be_rare = false;  // whether the `RareRules` matter
  uint8_t failed_at = 0;     // the length of the last uncommitted step if it failed, else 0
};

struct alignas(16) RareRules {
  static constexpr int64_t kNowhere = -1;  // among positions

  int64_t first_output = kNowhere;    // the position at which kBannedFirst holds
  OrderRules* order = nullptr;        // if a setting needs the history's order
  int32_t penalty_window = 0;         // 0 is off
  bool reads_order = false;           // `order` is for more than a penalty window
  bool edits_outside_window = false;  // a lasting edit may touch a token that is not in the penalty window
  int16_t sequence_count = 0;         // in `order`, so that they can be prefetched without waiting for it
  RareSettings settings = RareSettings::defaults();

  // Whether that row of a step has marks. The slot's counts are right for a window as they stand, until drafts move it.
  TD_HOST_DEVICE bool marks_column(int column) const { return order && (reads_order || column > 0); }
};

struct SlotRules {
  CommonRules common;
  RareRules rare;
};
static_assert(kMaxDraftTokens <= UINT8_MAX && kMaxKept <= INT16_MAX && 2 * kMaxSequences <= INT16_MAX);

struct Tables {
  uint32_t *entries, *hints;
  Bias* biases;
};

// A slot's tables are padded to whole chunks, so that a chunk can be read without looking where the row ends.
TD_HOST_DEVICE int groups_per_slot(int vocab) { return ceil_div(vocab, kChunk) * kGroupsPerChunk; }
TD_HOST_DEVICE int biases_per_slot(int vocab) { return lesser(vocab, int(kMaxLogitBiasEntries)); }

struct Pool {
  int slots;  // index `slots` is the sink
  int vocab;
  int max_history, max_columns;  // that a slot's `order` has room for
  SlotRules* rules;
  int64_t* positions;
  Tables tables;  // null in a pool without history

  TD_HOST_DEVICE bool is_live(int64_t slot) const { return slot >= 0 && slot < slots; }
  TD_HOST_DEVICE bool is_padding(int64_t slot) const { return slot == -1 || slot == slots; }

  TD_HOST_DEVICE Tables tables_of(int64_t slot) const {
    const int groups = groups_per_slot(vocab);
    return {tables.entries + slot * groups * kGroup, tables.hints + slot * groups,
            tables.biases + slot * biases_per_slot(vocab)};
  }
};

}  // namespace tokendraw

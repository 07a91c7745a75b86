// One row of logits with everything that decides its token.
#pragma once

#include "common/job.h"
#include "common/noise.h"
#include "common/thread_group.h"

namespace tokendraw {

// Some of the table's filters, by their settings.
struct FilterSet {
  uint32_t bits;

  TD_HOST_DEVICE explicit operator bool() const { return bits; }
  TD_HOST_DEVICE bool has(SettingIndex index) const { return bits >> index & 1; }
  TD_HOST_DEVICE void add(SettingIndex index) { bits |= 1u << index; }
};

// What only a rare row has: one with a filter from filters/, its temperature last, or marks. All zeros is none of them.
struct RareRow {
  RareSettings settings;
  FilterSet early_filters, late_filters;  // those that apply to this row

  // While the filters see temperature 1, what the draw will see. Otherwise 0 and false.
  float last_sharpness;
  bool greedy_last;

  OrderRules* order;  // null: nothing to mark
  int committed;
  int penalty_window;

  TD_HOST_DEVICE FilterSet filters(FilterStage stage) const {
    return stage == FilterStage::kBeforeTopK ? early_filters : late_filters;
  }
};

// What a marked token has besides its entry.
struct Amendment {
  float sequence_bias;
  uint32_t expired;  // occurrences that have left the penalty window
};

struct Row {
  const char* data;
  Dtype dtype;
  int vocab;
  int64_t cell, list;  // where its results go, and its lists
  Reports reports;

  bool greedy;
  int top_k;  // 0 is off
  float temperature, sharpness, top_p, min_p;
  Noise noise;

  const uint32_t* mask;
  int mask_words;
  Tables tables;  // null hints: the slot edits nothing
  Penalties penalties;
  uint32_t banning_flags;  // an entry with any of them is banned at this position
  int depth;               // drafts on the path to this row, if it has a slot
  int draft_count;         // the same if penalties count them, else 0

  // It ends with the drafts. A row with marks puts the last committed tokens before them.
  static constexpr int kRecent = kMaxRun + kMaxDraftTokens;
  int32_t recent[kRecent];

  bool edited;  // by the mask or the tables

  // What `derive` works out from the filters.
  bool filtered, has_top_p;
  bool top_p_on_whole_row;  // top-p's reference mass is that of the whole row, not of what another filter kept
  bool top_p_before_min_p;  // it counts what top-k kept, even the tokens that min-p drops

  bool is_rare;
  RareRow rare;  // filled in only if so

  TD_HOST_DEVICE void derive(FilterOrder order) {
    const bool has_top_k = top_k, has_min_p = min_p != 0.0f;
    const bool narrowed = has_top_k | (has_min_p & (order == FilterOrder::kMinPFirst));
    has_top_p = top_p < 1.0f;
    filtered = has_top_k | has_top_p | has_min_p;
    top_p_on_whole_row = has_top_p & (!narrowed | (order == FilterOrder::kJoint));
    top_p_before_min_p = has_top_p & has_top_k & (order == FilterOrder::kSequential);
  }

  TD_HOST_DEVICE bool needs_row_mass(bool needs_kept_set) const {
    return !greedy & (top_p_on_whole_row | (needs_kept_set & !filtered));
  }

  // Min-p's floor, which is known as soon as the row's maximum is.
  template <class Scale>
  TD_HOST_DEVICE float least_kept(float max) const {
    return min_p != 0.0f ? lesser(least_logit_with(min_p, max, temperature), max) : Scale::kLowest;
  }

  // The last one first.
  TD_HOST_DEVICE int draft(int i) const { return recent[kRecent - 1 - i]; }

  TD_HOST_DEVICE uint32_t allowed_bits(int chunk) const { return !mask ? ~0u : chunk < mask_words ? mask[chunk] : 0; }

  // The slot's bans, bias and penalties for one token.
  TD_HOST_DEVICE float edit(int id, float x, Amendment amendment = {}) const {
    uint32_t entry = tables.entries[id];
    if (entry & banning_flags || x == -kInfinity) return -kInfinity;
    if (entry & kBiased) {
      const Bias bias = tables.biases[entry & kHistoryBits];
      x = saturate(x + bias.value);
      entry = bias.history;
    }
    if (amendment.sequence_bias != 0.0f) x = saturate(x + amendment.sequence_bias);
    entry &= kHistoryBits;
    TD_ROLLED
    for (int i = 0; i < draft_count; ++i) entry += draft(i) == id ? kOneOutput : 0;
    entry -= amendment.expired * kOneOutput;
    return entry ? penalties.apply(x, entry / kOneOutput) : x;
  }

  // The ban on stop tokens is lifted if it leaves nothing, as it does once a grammar has finished.
  TD_HOST_DEVICE bool bans_stop_tokens() const { return banning_flags & kStop; }
  TD_HOST_DEVICE void allow_stop_tokens() { banning_flags &= ~kStop; }

  TD_HOST_DEVICE bool has_marks() const { return is_rare && rare.order; }

  // The rest is for rare rows. A forced token overrides any ban, but a row of nothing but -inf has no raw distribution.
  TD_HOST_DEVICE bool can_force(int id, float raw_max) const { return id < vocab && raw_max > -kInfinity; }

  TD_HOST_DEVICE void fetch_recent(ThreadGroup threads) {
    TD_ROLLED
    for (int back = threads.index; back < kMaxRun; back += threads.size) {
      const int place = rare.committed - 1 - back;
      recent[kRecent - 1 - depth - back] = place >= 0 ? rare.order->ids()[place] : kNoToken;
    }
  }

  // After `fetch_recent`.
  TD_HOST_DEVICE History history() const {
    return {rare.order->ids(), rare.committed, rare.committed + depth, recent + kRecent};
  }

  // Once the filters have run.
  TD_HOST_DEVICE void take_last_temperature() {
    if (rare.last_sharpness != 0.0f) sharpness = rare.last_sharpness, greedy = rare.greedy_last;
  }
};

// The tokens at or above `floor`, or a greedy row's one token. Any above a filter's ceiling count as banned by now.
struct KeptSet {
  float floor;
  int count;
  Mass mass;
};

// A kept set in one word is its edge: the tokens whose `ranked` is at least that. No real edge is as low as this one,
// which says that no filter acted, so that the row's mass is summed by chunks.
constexpr Ranked kWholeRow = 0;

TD_HOST_DEVICE Ranked edge_of(const Row& row, float floor, int greedy_token) {
  return row.greedy ? ranked(floor, greedy_token) : row.filtered ? ranked(floor, UINT32_MAX) : kWholeRow;
}

}  // namespace tokendraw

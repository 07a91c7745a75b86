// Bans, bias and penalties, a group at a time. `Row::edit` defines them for one token.
#pragma once

#include "cuda/scan/reader.cuh"
#include "cuda/scan/share.cuh"

namespace tokendraw::cuda {

// Sets of a group's tokens are laid out like its hints, so that they can be worked out from those all at once.
TD_DEVICE uint32_t token_bit(int place) { return 1u << kHintBits * place; }

TD_DEVICE uint32_t special_hints(uint32_t hints) {
  static_assert(kHintBanned == 0b1110 && kHintSeeEntry == 0b1111);
  return hints >> 1 & hints >> 2 & hints >> 3 & kEachHint;
}

// There is no branch per token, so more hints in a group cost no more, short of high counts. Only the tokens in
// `one_by_one` go through `Row::edit`: drafts, to which this adds those with a bias or a passing ban, and overflows.
TD_DEVICE Group apply_history(const SharedRow& row, const Group& x, int group, uint32_t hints, uint32_t one_by_one) {
  const uint32_t special = special_hints(hints), banned = special & ~hints, see_entry = special & hints;

  // The hints nearly always say all. An entry has a greater count, or a flag.
  const Penalties penalties = row.penalties;
  Deduction deductions[kGroup];
  TD_UNROLLED
  for (int i = 0; i < kGroup; ++i) deductions[i] = row.deductions[hint_at(hints, i)];
  if (TD_RARELY(see_entry)) {
    const uint4* table = reinterpret_cast<const uint4*>(row.tables.entries) + 2 * group;
    const uint4 low = load_global(table), high = load_global(table + 1);
    const uint32_t entries[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    TD_UNROLLED
    for (int i = 0; i < kGroup; ++i) {
      one_by_one |= entries[i] > kHistoryBits ? token_bit(i) & see_entry : 0;
      deductions[i] = penalties.deduction(entries[i] / kOneOutput);
    }
  }
  Group edited;
  float trouble = 0;  // NaN once any result is not finite, and so may have had to saturate
  TD_UNROLLED
  for (int i = 0; i < kGroup; ++i) {
    edited[i] = deductions[i].from(hint_at(hints, i) ? penalties.discourage(x[i]) : x[i]);
    trouble = fmaf(edited[i], 0.0f, trouble);
  }
  if (!TD_RARELY(banned | one_by_one | (trouble != 0))) return edited;

  TD_UNROLLED
  for (int i = 0; i < kGroup; ++i) {
    const bool out = (banned >> kHintBits * i & 1) | (x[i] == -kInfinity);
    one_by_one |= !out & !(fabsf(edited[i]) < kInfinity) ? token_bit(i) : 0;
    edited[i] = out ? -kInfinity : edited[i];
  }
  TD_ROLLED
  for (; one_by_one; one_by_one &= one_by_one - 1) {
    const int place = (__ffs(one_by_one) - 1) / kHintBits;
    const float value = row.edit(group * kGroup + place, pick(x.values, place));
    TD_UNROLLED
    for (int i = 0; i < kGroup; ++i) edited[i] = i == place ? value : edited[i];
  }
  return edited;
}

// One group's byte of the mask, and its hints.
struct Edits {
  uint32_t allowed, hints;
};

// Whether some lane's two groups are too much for `edited_max`, which takes a turn for each hint and reads no entries.
TD_DEVICE bool has_many_hints(const Edits (&edits)[2]) {
  constexpr int kMostTurns = 3;  // `apply_history` is quicker than more
  const auto in_use = [](uint32_t hints) { return __popc((hints | hints >> 1 | hints >> 2 | hints >> 3) & kEachHint); };
  const uint32_t a = edits[0].hints, b = edits[1].hints;
  if (!__any_sync(kWholeWarp, a | b)) return false;
  return __any_sync(kWholeWarp, (in_use(a) + in_use(b) > kMostTurns) | special_hints(a) | special_hints(b));
}

// The greatest edited value of two groups from `Editor::load_two`, in a row without drafts.
TD_DEVICE float edited_max(const SharedRow& row, const Edits (&edits)[2], const Group& a, const Group& b) {
  uint32_t allowed = edits[0].allowed;
  float max_a = -kInfinity, max_b = -kInfinity;
  TD_ROLLED
  for (uint64_t hints = uint64_t(edits[1].hints) << 32 | edits[0].hints; hints;) {
    const int place = (63 - __clzll(hints)) / kHintBits;
    const uint32_t hint = uint32_t(hints >> kHintBits * place);
    const float x = place & kGroup ? pick(b.values, place) : pick(a.values, place);
    if (allowed >> place & 1) max_a = fmaxf(max_a, edit_by_hint(row.penalties, hint, x));
    hints ^= uint64_t(hint) << kHintBits * place, allowed &= ~(1u << place);
  }
  TD_UNROLLED
  for (int i = 0; i < kGroup; ++i) max_a = max_if(allowed & 1 << i, max_a, a[i]);
  TD_UNROLLED
  for (int i = 0; i < kGroup; ++i) max_b = max_if(allowed & 1 << (kGroup + i), max_b, b[i]);
  return fmaxf(max_a, max_b);
}

// The row's tables, in registers for the length of a loop.
struct Editor {
  const SharedRow& row;
  const uint8_t* mask = reinterpret_cast<const uint8_t*>(row.mask);
  const uint32_t* hints = row.tables.hints;
  int mask_words = mask ? row.mask_words : 0;
  int hinted_tokens = hints ? row.vocab : 0;
  int draft_count = row.draft_count;

  // Without a mask all is allowed, but past the end of one nothing is.
  TD_DEVICE Edits load(int group) const {
    Edits edits{mask ? 0u : 0xffu, 0};
    if (chunk_of_group(group) < mask_words) edits.allowed = load_global(mask + group);
    if (group * kGroup < hinted_tokens) edits.hints = load_global(hints + group);
    return edits;
  }

  // The same for an even group and the next.
  TD_DEVICE void load_two(int group, Edits (&edits)[2]) const {
    uint32_t allowed = mask ? 0 : 0xffff;
    uint2 both{};
    if (chunk_of_group(group) < mask_words) allowed = load_global(reinterpret_cast<const uint16_t*>(mask + group));
    if (group * kGroup < hinted_tokens) both = load_global(reinterpret_cast<const uint2*>(hints + group));
    edits[0] = {allowed, both.x}, edits[1] = {allowed >> kGroup, both.y};
  }

  TD_DEVICE Group apply(Edits edits, Group x, int group) const { return masked(edits, with_history(edits, x, group)); }

  // A loop, so that there is one copy of the history's code to fetch.
  TD_DEVICE void apply_to_two(const Edits (&edits)[2], Group& a, Group& b, int group) const {
    const bool has_history = edits[0].hints | edits[1].hints | draft_count;
    TD_ROLLED
    for (int i = 0; (i < 2) & has_history; ++i) {
      const Group edited = with_history(i ? edits[1] : edits[0], a, group + i);
      a = b, b = edited;
    }
    a = masked(edits[0], a), b = masked(edits[1], b);
  }

 private:
  // It changes nothing in a group without hints, unless there are drafts.
  TD_DEVICE Group with_history(Edits edits, Group x, int group) const {
    uint32_t drafted = 0;
    TD_ROLLED
    for (int i = 0; TD_RARELY(i < draft_count); ++i) {
      const int id = row.draft(i);
      drafted |= group_of(id) == group ? token_bit(id & (kGroup - 1)) : 0;
    }
    if (edits.hints | drafted) x = apply_history(row, x, group, edits.hints, drafted);
    return x;
  }

  TD_DEVICE static Group masked(Edits edits, Group x) {
    TD_UNROLLED
    for (int i = 0; i < kGroup; ++i) x[i] = edits.allowed >> i & 1 ? x[i] : -kInfinity;
    return x;
  }
};

}  // namespace tokendraw::cuda

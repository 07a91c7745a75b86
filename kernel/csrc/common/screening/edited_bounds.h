// A row's bounds after its masks, bans, bias and penalties. No edit makes a greater logit the lesser, so a bound's
// processed value is a bound on the token's.
#pragma once

#include "common/marks.h"
#include "common/screening/bounds.h"

namespace tokendraw::screening {

// Out of line, because it is long and several loops may need it.
TD_HOST_DEVICE_CALL float edited_logit(const Row& row, const Mark* marks, int id, float raw) {
  if (raw == -kInfinity || !(row.allowed_bits(chunk_of(id)) >> id % kChunk & 1)) return -kInfinity;
  const float edited = row.tables.hints ? row.edit(id, raw) : raw;
  const Mark mark = row.has_marks() ? marks[id] : kUnmarked;
  return TD_RARELY(mark != kUnmarked) ? amended_logit(row, id, raw, edited, mark) : edited;
}

// A bit for each token of the chunk that the slot may change.
TD_HOST_DEVICE_CALL uint32_t tokens_in_history(const Row& row, const Mark* marks, int chunk) {
  uint32_t bits = 0;
  if (row.has_marks()) {
    for (int i = 0; i < kChunk; ++i) bits |= uint32_t(marks[chunk * kChunk + i] != kUnmarked) << i;
  }
  if (!row.tables.hints) return bits;
  uint32_t hints[kGroupsPerChunk];
  for (int group = 0; group < kGroupsPerChunk; ++group)
    hints[group] = row.tables.hints[chunk * kGroupsPerChunk + group];
  for (int group = 0; group < kGroupsPerChunk; ++group) {
    TD_ROLLED
    for (uint32_t left = hints[group]; left; left &= left - 1)
      bits |= 1u << (group * kGroup + lowest_bit(left) / kHintBits);
  }
  TD_ROLLED
  for (int i = 0; i < row.draft_count; ++i) bits |= uint32_t(chunk_of(row.draft(i)) == chunk) << row.draft(i) % kChunk;
  return bits;
}

struct EditedBounds {
  const Row& row;
  Bounds raw;
  const Mark* marks;
  bool has_edits = row.edited || row.has_marks();

  // Of a token's bound, or of its logit.
  TD_HOST_DEVICE float processed(int id, float x) const {
    return TD_RARELY(has_edits) ? edited_logit(row, marks, id, x) : x;
  }

  TD_HOST_DEVICE float operator[](int id) const { return processed(id, raw[id]); }

  // These two are quick, and may say yes where nothing changes. A mask makes no token greater.
  TD_HOST_DEVICE bool may_rise(int id) const {
    return may_change_any() | (row.tables.hints && hint_at(row.tables.hints[group_of(id)], id & (kGroup - 1)));
  }

  TD_HOST_DEVICE bool may_change(int chunk) const {
    uint32_t found = ~row.allowed_bits(chunk);
    for (int i = 0; row.tables.hints && i < kGroupsPerChunk; ++i)
      found |= row.tables.hints[chunk * kGroupsPerChunk + i];
    return may_change_any() | bool(found);
  }

  TD_HOST_DEVICE bool may_change_any() const { return row.has_marks() || (row.tables.hints && row.draft_count); }

  // Calls `visit(value)` for each token of a chunk, in no set order. It may add values of -inf.
  template <class Visit>
  TD_HOST_DEVICE void for_each_in(int chunk, Visit visit) const {
    const float max = raw.maxima[chunk];
    const ChunkGaps gaps = raw.gaps[chunk];
    if (!has_edits) {
      TD_UNROLLED
      for (const Gap gap : gaps.of) visit(bound_from(max, gap));
      return;
    }
    const uint32_t allowed = row.allowed_bits(chunk), changed = tokens_in_history(row, marks, chunk);
    TD_UNROLLED
    for (int i = 0; i < kChunk; ++i) visit((allowed & ~changed) >> i & 1 ? bound_from(max, gaps.of[i]) : -kInfinity);
    TD_ROLLED
    for (uint32_t left = allowed & changed; left; left &= left - 1) visit((*this)[chunk * kChunk + lowest_bit(left)]);
  }
};

}  // namespace tokendraw::screening

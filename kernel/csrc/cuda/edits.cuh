// Bans, bias and penalties, eight tokens at a time. `Row::edit` defines them for one token.
#pragma once

#include "cuda/load.cuh"

namespace tokendraw::cuda {

// Penalties and bans take no branch per token, so a long history costs about what a short one does. Only bias, stop
// tokens and drafts go one by one.
TD_DEVICE Group apply_history(Group x, int group, uint32_t hints, uint32_t one_by_one) {
  const Row& row = shared.row;
  uint32_t entries[kGroup];
  const uint32_t high_bits = hints & hints >> 2;
  if (high_bits & high_bits >> 1 & 0x11111111) {  // some hint is kHintSeeEntry
    const uint4* table = reinterpret_cast<const uint4*>(row.tables.entries) + 2 * group;
    const uint4 a = __ldg(table), b = __ldg(table + 1);
    const uint32_t loaded[] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
    for (int i = 0; i < kGroup; ++i) {
      entries[i] = loaded[i];
      one_by_one |= loaded[i] & (kStop | kBiased) ? 1 << i : 0;
    }
  } else {
    for (int i = 0; i < kGroup; ++i) {
      const uint32_t hint = hints >> 4 * i & 15;
      entries[i] = hint == kHintBanned ? kBanned : hint;
    }
  }

  const Penalties penalties = row.penalties;
  Group edited;
  for (int i = 0; i < kGroup; ++i) {
    const float penalised = entries[i] & kBanned ? -kInfinity : penalties.apply(x[i], entries[i] / kOneOutput);
    edited[i] = entries[i] && x[i] != -kInfinity ? penalised : x[i];
  }
  for (; TD_RARELY(one_by_one); one_by_one &= one_by_one - 1) {
    const int place = __ffs(one_by_one) - 1;
    const float value = row.edit(group * kGroup + place, pick(x.values, place));
    for (int i = 0; i < kGroup; ++i) edited[i] = i == place ? value : edited[i];
  }
  return edited;
}

// A group on its way from memory, with all that is needed to edit it.
template <Dtype kDtype>
struct Fetched {
  Packed<kDtype> packed[1];
  uint32_t allowed, hints;

  TD_DEVICE void start(int group, bool edited) {
    const Row& row = shared.row;
    Reader<kDtype>().load(group, packed);
    if (!edited) return;
    const auto* mask = reinterpret_cast<const uint8_t*>(row.mask);
    const uint32_t* table = row.tables.hints;
    allowed = mask ? 0 : 0xff;
    hints = 0;
    if (mask && group >> 2 < row.mask_words) allowed = __ldg(mask + group);
    if (table && group * kGroup < row.vocab) hints = __ldg(table + group);
  }

  TD_DEVICE Group raw() const { return packed[0].unpack(); }

  TD_DEVICE Group edit(Group x, int group) const {
    const Row& row = shared.row;
    uint32_t drafted = 0;
    TD_ROLLED for (int i = 0; TD_RARELY(i < row.draft_count); ++i) {
      drafted |= row.drafts[i] >> 3 == group ? 1 << (row.drafts[i] & 7) : 0;
    }
    if (hints | drafted) x = apply_history(x, group, hints, drafted);
    for (int i = 0; i < kGroup; ++i) x[i] = allowed >> i & 1 ? x[i] : -kInfinity;
    return x;
  }
};

TD_DEVICE float edit_token(int id, float x) {
  const Row& row = shared.row;
  const uint32_t allowed = row.allowed_bits(id / kBlock);
  if (row.tables.hints) x = row.edit(id, x);
  return allowed >> id % kBlock & 1 ? x : -kInfinity;
}

// The value that the filters see.
template <class V>
TD_DEVICE float processed_value(int id) {
  const float x = Reader<V::kDtype>().load_token(id);
  return V::kEditable && shared.row.edited ? edit_token(id, x) : x;
}

}  // namespace tokendraw::cuda

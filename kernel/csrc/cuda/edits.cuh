// Bans, bias and penalties, eight tokens at a time. `Row::processed` is the same for one token.
#pragma once

#include "cuda/shared.cuh"

namespace tokendraw::cuda {

struct Edits {
  uint32_t allowed = 0xff, hints = 0;

  // Apart from `apply`, so that these loads are in flight together with the logits'.
  TD_DEVICE void fetch(int group) {
    const Row& row = shared.row;
    if (group * kGroup >= row.vocab) return;
    const int block = group >> 2;
    if (row.mask) allowed = block < row.mask_words ? __ldg(reinterpret_cast<const uint8_t*>(row.mask) + group) : 0;
    if (row.tables.hints) hints = __ldg(row.tables.hints + group);
  }

  TD_DEVICE void apply(int group, float (&x)[kGroup]) {
    const Row& row = shared.row;
    for (int i = 0; i < row.draft_count; ++i) {
      if (row.drafts[i] >> 3 == group) hints |= kHintSeeEntry << 4 * (row.drafts[i] & 7);
    }
    if (hints) apply_hints(group, x);
    for (int i = 0; i < kGroup; ++i) x[i] = allowed >> i & 1 ? x[i] : -kInfinity;
  }

  TD_DEVICE static void prefetch_tile(int tile) {
    const Row& row = shared.row;
    const int block = tile * kTileBlocks + lane();
    if (block * kBlock >= row.vocab) return;
    if (row.mask && block < row.mask_words) prefetch(row.mask + block);
    if (row.tables.hints) prefetch(row.tables.hints + block * (kBlock / kGroup));
  }

 private:
  TD_DEVICE void apply_hints(int group, float (&x)[kGroup]) {
    const Row& row = shared.row;
    uint32_t see_entry = hints & hints >> 2;
    see_entry &= see_entry >> 1 & 0x11111111;
    if (see_entry) prefetch(row.tables.entries + group * kGroup);
    const uint32_t small = hints & ~(see_entry * kHintSeeEntry);
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      if (const uint32_t hint = small >> 4 * i & 15) x[i] = row.edit_by_hint(hint, x[i]);
    }
    for (; see_entry; see_entry &= see_entry - 1) {
      const int place = (__ffs(see_entry) - 1) / 4;
      float value = x[0];
      for (int i = 1; i < kGroup; ++i) value = i == place ? x[i] : value;  // indexing would spill x to memory
      value = row.edit(group * kGroup + place, value);
      for (int i = 0; i < kGroup; ++i) x[i] = i == place ? value : x[i];
    }
  }
};

}  // namespace tokendraw::cuda

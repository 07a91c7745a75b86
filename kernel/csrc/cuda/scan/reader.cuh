// Reading a row eight tokens at a time, at any alignment. It reads nothing past the row's end, and before its start
// only the rest of an aligned 32-bit word, which is in the same allocation.
#pragma once

#include "cuda/scan/group.cuh"

namespace tokendraw::cuda {

// A strip is a group for each lane of a warp.
constexpr int kStripChunks = kWarpSize / kGroupsPerChunk;

// Tokens past the end of the row read as -inf. `kAligned` promises whole groups on 16-byte boundaries.
template <Dtype kDtypeOfRow, bool kAligned>
struct Reader {
  static constexpr Dtype kDtype = kDtypeOfRow;
  static constexpr int kWords = Packed<kDtype>::kWords, kGroupBytes = 4 * kWords, kTokenBytes = kGroupBytes / kGroup;
  // A warp reads a stretch of the row in runs, of 64 bytes a lane.
  static constexpr int kStripsPerRun = 64 / kGroupBytes, kRunChunks = kStripsPerRun * kStripChunks;
  // A 16-bit row may start in the middle of a word. Each of its groups then reaches into one word more.
  static constexpr int kExtraWords = !kAligned && kTokenBytes == 2;

  // The words that hold a group. Nothing waits for them until `arrived`.
  struct Loading {
    uint32_t words[kWords + kExtraWords];
  };

  const char* data;
  int vocab;

  // Groups `first + offset(i)`.
  template <int kCount, class Offset>
  TD_DEVICE void load(int first, Offset offset, Loading (&groups)[kCount]) const {
    const int whole_groups = group_of(vocab - skew());  // those whose last word ends in the row
    const char* at = data + uint32_t(first) * kGroupBytes - skew() * kTokenBytes;
    const auto load_each = [&](auto load_group) {
      TD_UNROLLED
      for (int i = 0; i < kCount; ++i) {
        if (first + offset(i) < whole_groups) load_group(at + offset(i) * kGroupBytes, groups[i].words);
      }
    };
    for (Loading& group : groups) {
      for (uint32_t& word : group.words) word = Packed<kDtype>::kMinusInfinity;
    }
    if (kAligned || reinterpret_cast<uintptr_t>(data) % sizeof(uint4) == 0) {
      load_each([&](const char* from, uint32_t* words) { load_as<uint4>(from, words); });
    } else {
      load_each([&](const char* from, uint32_t* words) { load_as<uint32_t>(from, words); });
    }
    if constexpr (!kAligned) {
      const int last = lesser(group_of(vocab - 1), first + offset(kCount - 1));
      TD_ROLLED
      for (int group = greater(whole_groups, first); TD_RARELY(group <= last); ++group) {
        load_by_tokens(group, group - first, offset, groups);
      }
    }
  }

  // Groups `first`, `first + kStep` and so on.
  template <int kStep, int kCount>
  TD_DEVICE void load_every(int first, Loading (&groups)[kCount]) const {
    load(first, [](int i) { return kStep * i; }, groups);
  }

  // Neighbouring groups, all of which end before the row does.
  template <int kCount>
  TD_DEVICE void load_inner(int first, Loading (&groups)[kCount]) const {
    if constexpr (kAligned) {
      const char* at = data + uint32_t(first) * kGroupBytes;
      TD_UNROLLED
      for (int i = 0; i < kCount; ++i) load_as<uint4>(at + i * kGroupBytes, groups[i].words);
    } else {
      load_every<1>(first, groups);
    }
  }

  TD_DEVICE Packed<kDtype> arrived(const Loading& group) const {
    Packed<kDtype> packed;
    TD_UNROLLED
    for (int w = 0; w < kWords; ++w) {
      packed.words[w] = __funnelshift_r(group.words[w], group.words[w + kExtraWords], skew() * kTokenBits);
    }
    return packed;
  }

  TD_DEVICE float load_token(int id) const {
    if constexpr (kDtype == Dtype::kF32) return bit_cast<float>(load_bits(id));
    return Packed<kDtype>::widen(load_bits(id)).x;
  }

  // Asks for a group to be brought into the L2 cache.
  TD_DEVICE void prefetch_group(int group) const {
    if (group * kGroup < vocab) prefetch(data + uint32_t(group) * kGroupBytes);
  }

 private:
  static constexpr int kTokenBits = 8 * kTokenBytes;

  // The tokens before the row's first in its word: 0 or 1.
  TD_DEVICE int skew() const { return kExtraWords ? int(reinterpret_cast<uintptr_t>(data) / kTokenBytes % 2) : 0; }

  TD_DEVICE uint32_t load_bits(int id) const {
    if constexpr (kDtype == Dtype::kF32) return load_global(reinterpret_cast<const uint32_t*>(data) + id);
    return load_global(reinterpret_cast<const uint16_t*>(data) + id);
  }

  template <class Item>
  TD_DEVICE void load_as(const char* from, uint32_t* words) const {
    constexpr int kItemWords = sizeof(Item) / sizeof(uint32_t);
    TD_UNROLLED
    for (int w = 0; w + kItemWords <= kWords + kExtraWords; w += kItemWords) {
      if (w >= kWords && !skew()) continue;
      const Item item = load_global(reinterpret_cast<const Item*>(from) + w / kItemWords);
      memcpy(words + w, &item, sizeof(item));
    }
  }

  // For a `group` at the row's end, if one of `groups` is that far after the first.
  template <int kCount, class Offset>
  TD_DEVICE void load_by_tokens(int group, int gap, Offset offset, Loading (&groups)[kCount]) const {
    constexpr int kTokensPerWord = 32 / kTokenBits;
    bool is_wanted = false;
    TD_UNROLLED
    for (int i = 0; i < kCount; ++i) is_wanted |= offset(i) == gap;
    if (!is_wanted) return;
    Loading found{};
    TD_UNROLLED
    for (int i = 0; i < kGroup + kExtraWords; ++i) {
      const int id = group * kGroup + i - skew();
      const uint32_t bits = id >= 0 && id < vocab ? load_bits(id) : Packed<kDtype>::kMinusInfinity >> (32 - kTokenBits);
      found.words[i / kTokensPerWord] |= bits << i % kTokensPerWord * kTokenBits;
    }
    TD_UNROLLED
    for (int i = 0; i < kCount; ++i) {
      if (offset(i) == gap) groups[i] = found;
    }
  }
};

}  // namespace tokendraw::cuda

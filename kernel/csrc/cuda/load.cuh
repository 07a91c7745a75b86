// Reading a row eight tokens at a time, at any alignment, without touching a byte outside it.
#pragma once

#include "cuda/shared.cuh"

namespace tokendraw::cuda {

struct Group {
  float values[kGroup];

  TD_DEVICE float& operator[](int i) { return values[i]; }
  TD_DEVICE float operator[](int i) const { return values[i]; }
};

// Indexing with a variable would move the array from registers to memory.
template <class T, int kCount>
TD_DEVICE T pick(const T (&items)[kCount], int place) {
  uint32_t bits = 0;
  TD_UNROLLED
  for (int i = 0; i < kCount; ++i) bits |= bit_cast<uint32_t>(items[i]) & -uint32_t(i == place);
  return bit_cast<T>(bits);
}

// A group as it lies in memory.
template <Dtype kDtype>
struct Packed {
  static constexpr int kWords = kDtype == Dtype::kF32 ? 8 : 4;
  static constexpr uint32_t kMinusInfinity = kDtype == Dtype::kF32   ? 0xff800000
                                             : kDtype == Dtype::kF16 ? 0xfc00fc00
                                                                     : 0xff80ff80;
  uint32_t words[kWords];

  TD_DEVICE void clear() {
    TD_UNROLLED
    for (int i = 0; i < kWords; ++i) words[i] = kMinusInfinity;
  }

  TD_DEVICE static float2 widen(uint32_t pair) {
    if constexpr (kDtype == Dtype::kF16) return widen_float16x2(pair);
    return {bit_cast<float>(pair << 16), bit_cast<float>(pair & 0xffff0000)};
  }

  TD_DEVICE Group unpack() const {
    Group x;
    TD_UNROLLED
    for (int i = 0; i < kWords; ++i) {
      if constexpr (kDtype == Dtype::kF32) {
        x[i] = bit_cast<float>(words[i]);
      } else {
        const float2 pair = widen(words[i]);
        x[2 * i] = pair.x, x[2 * i + 1] = pair.y;
      }
    }
    return x;
  }

  TD_DEVICE float max() const {
    if constexpr (kDtype == Dtype::kF32) {
      float m = bit_cast<float>(words[0]);
      TD_UNROLLED
      for (int i = 1; i < kWords; ++i) m = max_or_nan(m, bit_cast<float>(words[i]));
      return m;
    } else {
      const auto both = [](uint32_t a, uint32_t b) {
        return kDtype == Dtype::kF16 ? max_or_nan_float16x2(a, b) : max_or_nan_bfloat16x2(a, b);
      };
      const float2 pair = widen(both(both(words[0], words[1]), both(words[2], words[3])));
      return max_or_nan(pair.x, pair.y);
    }
  }
};

// Tokens past the end of the row read as -inf. `kAligned` promises whole groups on 16-byte boundaries.
template <Dtype kDtypeOfRow, bool kAligned = false>
struct Reader {
  static constexpr Dtype kDtype = kDtypeOfRow;
  static constexpr int kWords = Packed<kDtype>::kWords, kTokenBytes = kWords / 2;
  const char* data = shared.row.data;
  int vocab = shared.row.vocab;

  // Groups `first + offset(i)`. All the loads start before any is waited for.
  template <int kCount, class Offset>
  TD_DEVICE void load(int first, Offset offset, Packed<kDtype> (&groups)[kCount]) const {
    TD_UNROLLED
    for (int i = 0; i < kCount; ++i) groups[i].clear();
    const uint32_t misalignment = uint32_t(reinterpret_cast<uintptr_t>(data)) % 16;
    const char* at = data + uint32_t(first) * (4 * kWords);
    if (!kAligned && TD_RARELY(misalignment | vocab % kGroup)) {
      return load_unaligned(first, offset, at, misalignment % 4, groups);
    }
    TD_UNROLLED
    for (int i = 0; i < kCount; ++i) {
      if (first + offset(i) >= vocab >> 3) continue;
      TD_UNROLLED
      for (int w = 0; w < kWords; w += 4) {
        const uint4 v = __ldg(reinterpret_cast<const uint4*>(at) + offset(i) * (kWords / 4) + w / 4);
        uint32_t* words = groups[i].words + w;
        words[0] = v.x, words[1] = v.y, words[2] = v.z, words[3] = v.w;
      }
    }
  }

  // Groups `first`, `first + kStep` and so on.
  template <int kStep, int kCount>
  TD_DEVICE void load_every(int first, Packed<kDtype> (&groups)[kCount]) const {
    load(first, [](int i) { return kStep * i; }, groups);
  }

  TD_DEVICE float load_token(int id) const {
    if constexpr (kDtype == Dtype::kF32) return __ldg(reinterpret_cast<const float*>(data) + id);
    return Packed<kDtype>::widen(__ldg(reinterpret_cast<const uint16_t*>(data) + id)).x;
  }

  // Asks for a group to be brought into the L2 cache.
  TD_DEVICE void prefetch_group(int group) const {
    if (group * kGroup < vocab) prefetch(data + uint32_t(group) * (4 * kWords));
  }

 private:
  // Token by token, each shifted in from below.
  TD_DEVICE void load_edge(int group, Packed<kDtype>& packed) const {
    packed.clear();
    TD_ROLLED
    for (int id = lesser((group + 1) * kGroup, vocab) - 1; id >= group * kGroup; --id) {
      uint32_t below = kTokenBytes == 4 ? __ldg(reinterpret_cast<const uint32_t*>(data) + id)
                                        : uint32_t(__ldg(reinterpret_cast<const uint16_t*>(data) + id)) << 16;
      TD_UNROLLED
      for (int w = 0; w < kWords; ++w) {
        const uint32_t word = packed.words[w];
        packed.words[w] = kTokenBytes == 4 ? below : __funnelshift_r(below, word, 16);
        below = word;
      }
    }
  }

  // Aligned words, shifted into place. They overhang a group by a token, so the row's ends are read apart.
  template <int kCount, class Offset>
  TD_DEVICE void load_unaligned(int first, Offset offset, const char* at, uint32_t skew,
                                Packed<kDtype> (&groups)[kCount]) const {
    const auto inside = [&](int i) { return first + offset(i) > 0 && (first + offset(i) + 1) * kGroup < vocab; };
    uint32_t last[kCount];
    TD_UNROLLED
    for (int i = 0; i < kCount; ++i) {
      const uint32_t* words = reinterpret_cast<const uint32_t*>(at - skew) + offset(i) * kWords;
      TD_UNROLLED
      for (int w = 0; w < kWords; ++w) groups[i].words[w] = inside(i) ? __ldg(words + w) : groups[i].words[w];
      last[i] = kTokenBytes == 2 && skew && inside(i) ? __ldg(words + kWords) : Packed<kDtype>::kMinusInfinity;
    }
    TD_UNROLLED
    for (int i = 0; i < kCount; ++i) {
      uint32_t* words = groups[i].words;
      TD_UNROLLED
      for (int w = 0; w < (kTokenBytes == 2 ? kWords : 0); ++w) {
        words[w] = __funnelshift_r(words[w], w + 1 < kWords ? words[w + 1] : last[i], 8 * skew);
      }
      const int group = first + offset(i);
      if (TD_RARELY(!inside(i))) load_edge(group, groups[i]);
    }
  }
};

}  // namespace tokendraw::cuda

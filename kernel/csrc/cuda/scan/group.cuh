// Eight tokens in registers, as they lie in memory and as floats.
#pragma once

#include "cuda/primitives/warp.cuh"

namespace tokendraw::cuda {

struct Group {
  float values[kGroup];

  TD_DEVICE float& operator[](int i) { return values[i]; }
  TD_DEVICE float operator[](int i) const { return values[i]; }
  TD_DEVICE const float* begin() const { return values; }
  TD_DEVICE const float* end() const { return values + kGroup; }
};

// Item `place % kCount`. Indexing with a variable would move the array from registers to memory.
template <int kCount, class T>
TD_DEVICE T pick_among(const T* items, int place) {
  static_assert((kCount & (kCount - 1)) == 0);
  if constexpr (kCount == 1) {
    return items[0];
  } else {
    constexpr int kHalf = kCount / 2;
    const T low = pick_among<kHalf>(items, place), high = pick_among<kHalf>(items + kHalf, place);
    return place & kHalf ? high : low;
  }
}

template <class T, int kCount>
TD_DEVICE T pick(const T (&items)[kCount], int place) {
  return pick_among<kCount>(items, place);
}

// A group as it lies in memory.
template <Dtype kDtype>
struct Packed {
  static constexpr int kWords = kDtype == Dtype::kF32 ? 8 : 4;
  // A word of it: one float32, or two of the others.
  static constexpr uint32_t kMinusInfinity = kDtype == Dtype::kF32   ? 0xff800000
                                             : kDtype == Dtype::kF16 ? 0xfc00fc00
                                                                     : 0xff80ff80;
  uint32_t words[kWords];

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

  // Of all the tokens in some groups. Those of 16 bits are compared two at a time.
  template <class... More>
  TD_DEVICE float max(const More&... more) const {
    uint32_t word = max_word();
    ((word = max_of_words(word, more.max_word())), ...);
    return kDtype == Dtype::kF32 ? bit_cast<float>(word) : max_or_nan(widen(word).x, widen(word).y);
  }

 private:
  TD_DEVICE static uint32_t max_of_words(uint32_t a, uint32_t b) {
    if constexpr (kDtype == Dtype::kF32) return bit_cast<uint32_t>(max_or_nan(bit_cast<float>(a), bit_cast<float>(b)));
    return kDtype == Dtype::kF16 ? max_or_nan_float16x2(a, b) : max_or_nan_bfloat16x2(a, b);
  }

  TD_DEVICE uint32_t max_word() const {
    uint32_t word = words[0];
    TD_UNROLLED
    for (int i = 1; i < kWords; ++i) word = max_of_words(word, words[i]);
    return word;
  }
};

}  // namespace tokendraw::cuda

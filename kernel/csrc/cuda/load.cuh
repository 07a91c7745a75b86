// Reading a row eight tokens at a time, at any alignment, without touching a byte outside it.
#pragma once

#include "cuda/shared.cuh"

namespace tokendraw::cuda {

template <Dtype kDtype>
struct Packed {
  static constexpr int kWords = kDtype == Dtype::kF32 ? 8 : 4;
  static constexpr int kBytes = 4 * kWords;
  uint32_t words[kWords];

  // The widest load that every group of the row allows. Callers branch on it once, around several loads.
  template <class Body>
  TD_DEVICE static void with_alignment(const char* row, Body body) {
    const uint32_t address = uint32_t(reinterpret_cast<uintptr_t>(row));
    if (address % 16 == 0) {
      body(std::integral_constant<int, 16>());
    } else if (kDtype == Dtype::kF32 || address % 4 == 0) {
      body(std::integral_constant<int, 4>());
    } else {
      body(std::integral_constant<int, 2>());
    }
  }

  template <int kAlignment>
  TD_DEVICE void load_whole(const char* row, int group) {
    const char* at = row + uint32_t(group) * kBytes;
    if constexpr (kAlignment == 16) {
      for (int i = 0; i < kWords; i += 4) {
        const uint4 v = __ldg(reinterpret_cast<const uint4*>(at) + i / 4);
        words[i] = v.x, words[i + 1] = v.y, words[i + 2] = v.z, words[i + 3] = v.w;
      }
    } else if constexpr (kAlignment == 4) {
      for (int i = 0; i < kWords; ++i) words[i] = __ldg(reinterpret_cast<const uint32_t*>(at) + i);
    } else {
      uint32_t low = uint32_t(__ldg(reinterpret_cast<const uint16_t*>(at))) << 16;
      for (int i = 0; i < kWords; ++i) {
        const uint32_t high = i + 1 < kWords ? __ldg(reinterpret_cast<const uint32_t*>(at + 2) + i)
                                             : __ldg(reinterpret_cast<const uint16_t*>(at + kBytes - 2));
        words[i] = __funnelshift_r(low, high, 16);
        low = high;
      }
    }
  }

  // For a group that may reach past the end of the row, where tokens are -inf.
  template <int kAlignment>
  TD_DEVICE void load_edge(const char* row, int vocab, int group) {
    const int first = group * kGroup;
    if (first + kGroup <= vocab) return load_whole<kAlignment>(row, group);
    constexpr uint32_t kPadding = kDtype == Dtype::kF32 ? 0xff800000 : kDtype == Dtype::kF16 ? 0xfc00fc00 : 0xff80ff80;
    for (uint32_t& word : words) word = kPadding;
#pragma unroll 1
    for (int id = vocab - 1; id >= first; --id) {  // shift each token in from below
      if constexpr (kDtype == Dtype::kF32) {
        for (int i = kWords - 1; i > 0; --i) words[i] = words[i - 1];
        words[0] = __ldg(reinterpret_cast<const uint32_t*>(row) + id);
      } else {
        for (int i = kWords - 1; i > 0; --i) words[i] = __funnelshift_r(words[i - 1], words[i], 16);
        words[0] = words[0] << 16 | __ldg(reinterpret_cast<const uint16_t*>(row) + id);
      }
    }
  }

  TD_DEVICE static float2 widen(uint32_t pair) {
    if constexpr (kDtype == Dtype::kF16) return widen_float16x2(pair);
    return {bit_cast<float>(pair << 16), bit_cast<float>(pair & 0xffff0000)};
  }

  TD_DEVICE void unpack(float (&x)[kGroup]) const {
    for (int i = 0; i < kWords; ++i) {
      if constexpr (kDtype == Dtype::kF32) {
        x[i] = bit_cast<float>(words[i]);
      } else {
        const float2 pair = widen(words[i]);
        x[2 * i] = pair.x, x[2 * i + 1] = pair.y;
      }
    }
  }

  TD_DEVICE float max() const {
    if constexpr (kDtype == Dtype::kF32) {
      float m = bit_cast<float>(words[0]);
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

// The row's address and shape, in registers for the length of a loop.
struct Reader {
  const char* data = shared.row.data;
  Dtype dtype = shared.row.dtype;
  int vocab = shared.row.vocab;

  TD_DEVICE void read(int group, float (&x)[kGroup]) const {
    if (dtype == Dtype::kBF16) {
      read_as<Dtype::kBF16>(group, x);
    } else if (dtype == Dtype::kF32) {
      read_as<Dtype::kF32>(group, x);
    } else {
      read_as<Dtype::kF16>(group, x);
    }
  }

  TD_DEVICE void prefetch_token(int id) const {
    if (id < vocab) prefetch(data + (uint32_t(id) << (dtype == Dtype::kF32 ? 2 : 1)));
  }

  // One warp asks for a whole tile to be brought into the L2 cache.
  TD_DEVICE void prefetch_tile(int tile) const {
    if (shared.tune[0]) {
    const int shift = dtype == Dtype::kF32 ? 2 : 1;
    const uintptr_t begin = (uintptr_t(data) + (uint32_t(tile * kTile) << shift) + 15) & ~uintptr_t(15);
    const uintptr_t end = (uintptr_t(data) + (uint32_t(lesser((tile + 1) * kTile, vocab)) << shift)) & ~uintptr_t(15);
    if (lane() == 0 && begin < end) prefetch_bulk(reinterpret_cast<const void*>(begin), uint32_t(end - begin));
    return; }
    prefetch_token(tile * kTile + lane() * kBlock);
    if (dtype == Dtype::kF32) prefetch_token(tile * kTile + lane() * kBlock + kBlock / 2);
  }

 private:
  template <Dtype kDtype>
  TD_DEVICE void read_as(int group, float (&x)[kGroup]) const {
    Packed<kDtype> packed;
    packed.with_alignment(data, [&](auto alignment) { packed.template load_edge<decltype(alignment)::value>(data, vocab, group); });
    packed.unpack(x);
  }
};

}  // namespace tokendraw::cuda

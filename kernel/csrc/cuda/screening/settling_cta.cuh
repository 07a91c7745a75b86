// The GPU's side of common/screening/bounded_row.h.
#pragma once

#include "cuda/primitives/bytes.cuh"
#include "cuda/primitives/cta.cuh"
#include "cuda/screening/dots.cuh"
#include "cuda/screening/helpers.cuh"
#include "cuda/screening/layout.h"

namespace tokendraw::cuda {

// By a warp, which takes `kTokens` entries at each `stride`. A thread needs 20 registers for each.
template <int kTokens, class Columns>
TD_OUT_OF_LINE void compute_share(const Product product, int row, Ranked* entries, int first, int count, int stride) {
  constexpr int kBytes = 64, kLine = 128;
  __builtin_assume(__isShared(entries));
  TD_ROLLED
  for (; first < count; first += stride) {
    int ids[kTokens];
    for (int i = 0; i < kTokens; ++i) ids[i] = ranked_id(entries[lesser(first + i, count - 1)]);
    // What the next pass will load first.
    if (const int next = first + stride + lane() % kTokens; next < count) {
      const char* weights = product.weight[ranked_id(entries[next])];
      const int bytes = lesser(kWarpSize * kBytes, product.width * size_of(product.weight.dtype));
      TD_ROLLED
      for (int at = lane() / kTokens * kLine; at < bytes; at += kWarpSize / kTokens * kLine) prefetch(weights + at);
    }
    const float dot = warp_dots<kBytes, Columns>(product, ids, {row});
    const int id = pick(ids, lane());
    __syncwarp();  // every lane has read the entries
    if (lane() < lesser(kTokens, count - first)) entries[first + lane()] = ranked(with_bias(product, id, dot), id);
  }
}

template <int kSize, int kTokens, class Columns>
struct SettlingCta : Cta<kSize> {
  Helpers* helpers = nullptr;

  template <class ValueAt>
  TD_DEVICE float reached_by(int n, int count, ValueAt value_at) const {
    constexpr int kOwnPiles = screening::kPiles / kSize, kAtOnce = 5;  // 150,000 tokens then take one batch of loads
    float piles[kOwnPiles];
    for (float& pile : piles) pile = LogitScale::kLowest;
    TD_ROLLED
    for (int first = thread(); first < count; first += kAtOnce * screening::kPiles) {
      TD_UNROLLED
      for (int j = 0; j < kAtOnce * kOwnPiles; ++j) {
        const int i = first + j * kSize;
        if (i < count) piles[j % kOwnPiles] = fmaxf(piles[j % kOwnPiles], value_at(i));
      }
    }
    float own_max = LogitScale::kLowest;
    for (const float pile : piles) own_max = fmaxf(own_max, pile);
    const float max = this->max(own_max);
    if (n == 1) return max;
    const float low = n <= kSize ? -this->max(-own_max) : LogitScale::kLowest;
    return bisect(n, n + n / 16, low, max, [&](float x) {
      int reaching = 0;
      for (const float pile : piles) reaching += __syncthreads_count(pile >= x);
      return reaching;
    });
  }

  template <class ValueAt>
  TD_DEVICE float nth_greatest(int n, int count, ValueAt value_at, float guess, float max) const {
    const float own = thread() < count ? value_at(thread()) : -kInfinity;
    const auto count_from = [&](float x) {
      int reaching = __syncthreads_count(own >= x);
      TD_ROLLED
      for (int first = kSize; TD_RARELY(first < count); first += kSize) {
        reaching += __syncthreads_count(first + thread() < count && value_at(first + thread()) >= x);
      }
      return reaching;
    };
    return bisect(n, n, count_from(guess) >= n ? guess : LogitScale::kLowest, max, count_from);
  }

  TD_DEVICE static void await_bounds() { await_earlier_kernels(); }
  TD_DEVICE static void expect(const void* next) { prefetch(next); }

  TD_DEVICE void compute(const Product& product, int row, Ranked* entries, int count) const {
    const int own = helpers ? helpers->hand_out(row, entries, count) : count;
    if (const int first = uniform_warp() * kTokens; first < own) {
      compute_share<kTokens, Columns>(product, row, entries, first, own, kSize / kWarpSize * kTokens);
    }
    if (own < count) helpers->collect();
    __syncthreads();
  }

  TD_DEVICE static float rough_exp2(float x) { return quick_exp2(x); }
  TD_DEVICE static void raise(Mark* marks, int id, Mark mark) { atomic_max_of_byte(marks, id, mark); }
  TD_DEVICE static void fence() { __threadfence(); }
  TD_DEVICE static uint32_t add(uint32_t* total, uint32_t amount) { return atomicAdd(total, amount); }

  TD_DEVICE static Mass add(Mass* total, Mass amount) {
    return atomicAdd(reinterpret_cast<unsigned long long*>(total), amount);
  }

 private:
  // Returns a value for which `count_from` is from `n` to `most`, or else the greatest at which it reaches n, or `low`.
  template <class CountFrom>
  TD_DEVICE static float bisect(int n, int most, float low, float high, CountFrom count_from) {
    // Halving the values ends sooner on real rows. Halving the keys always ends within 32 more steps.
    constexpr int kStepsByValue = 12;
    uint32_t least = key_of(low), greatest = key_of(high);
    TD_ROLLED
    for (int step = low > LogitScale::kLowest ? 0 : kStepsByValue; least < greatest; ++step) {
      const uint32_t by_value = key_of(0.5f * value_of(least) + 0.5f * value_of(greatest));
      const bool is_usable = (step < kStepsByValue) & (by_value > least) & (by_value <= greatest);
      const uint32_t middle = is_usable ? by_value : greatest - (greatest - least) / 2;
      const int reaching = count_from(value_of(middle));
      if (reaching >= n) least = middle;
      if (reaching <= most) greatest = reaching >= n ? middle : middle - 1;
    }
    return value_of(least);
  }
};

}  // namespace tokendraw::cuda

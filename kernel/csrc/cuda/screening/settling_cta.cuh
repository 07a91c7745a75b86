// The GPU's side of common/screening/bounded_row.h.
#pragma once

#include "cuda/primitives/bytes.cuh"
#include "cuda/primitives/cta.cuh"
#include "cuda/screening/dots.cuh"
#include "cuda/screening/layout.h"

namespace tokendraw::cuda {

struct SettlingCta : Cta<kSettleThreads> {
  // The answer's key is found bit by bit, and the barrier itself counts the piles that reach each guess.
  template <class ValueAt>
  TD_DEVICE float nth_greatest(int n, int count, ValueAt value_at) const {
    float pile = -kInfinity;
    for (int i = thread(); i < count; i += screening::kPiles) pile = fmaxf(pile, value_at(i));
    if (n == 1) return max(pile);
    uint32_t key = 0;
    for (uint32_t bit = kSignBit; bit; bit >>= 1) {
      if (__syncthreads_count(key_of(pile) >= (key | bit)) >= n) key |= bit;
    }
    return key ? value_of(key) : -kInfinity;
  }

  template <class Done>
  TD_DEVICE void compute(const Product& product, int row, const Ranked* entries, int count, Done done) const {
    constexpr int kTokens = 2, kSteps = 4;  // as many loads as a thread's 64 registers have room for
    for (int first = uniform_warp() * kTokens; first < count; first += kSettleThreads / kWarpSize * kTokens) {
      int ids[kTokens];
      for (int i = 0; i < kTokens; ++i) ids[i] = ranked_id(entries[lesser(first + i, count - 1)]);
      float dot;
      with_columns(product, [&](auto columns) { dot = warp_dots<kSteps>(product, columns, ids, {row}); });
      __syncwarp();  // `done` may write the entries
      if (lane() < lesser(kTokens, count - first)) done(first + lane(), with_bias(product, pick(ids, lane()), dot));
    }
  }

  TD_DEVICE static void raise(Mark* marks, int id, Mark mark) { atomic_max_of_byte(marks, id, mark); }
  TD_DEVICE static int count_up(uint32_t* count) { return int(atomicAdd(count, 1)); }
};

}  // namespace tokendraw::cuda

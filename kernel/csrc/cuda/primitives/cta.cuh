// Collectives over a CTA that has a row to itself. Every thread gets the answer.
#pragma once

#include "cuda/primitives/warp.cuh"

namespace tokendraw::cuda {

template <int kSize>
struct Cta : ThreadGroup {
  TD_DEVICE Cta() : ThreadGroup{thread(), kSize} {}

  TD_DEVICE Ranked max(Ranked entry) const {
    return reduce(entry, [](uint64_t part) { return warp_max(part); });
  }

  TD_DEVICE float max(float x) const {
    return value_of(reduce(key_of(x), [](uint32_t part) { return __reduce_max_sync(kWholeWarp, part); }));
  }

  TD_DEVICE Mass sum(Mass mass) const {
    return reduce(mass, [](uint64_t part) { return warp_sum(part); });
  }

  // Several sums for the price of one barrier. A kernel may do this once for each length.
  template <int kCount>
  TD_DEVICE void sum_each(double (&values)[kCount]) const {
    __shared__ double of_warps[kCount][kWarpCount];
    TD_UNROLLED
    for (int i = 0; i < kCount; ++i) {
      if (const double sum = tree_sum<kWarpSize>(values[i]); lane() == 0) of_warps[i][warp()] = sum;
    }
    __syncthreads();
    TD_UNROLLED
    for (int i = 0; i < kCount; ++i) values[i] = tree_sum<kWarpCount>(of_warps[i][lane() % kWarpCount]);
  }

 private:
  static constexpr int kWarpCount = kSize / kWarpSize;

  // Zero changes none of the reductions.
  template <class T, class OverWarp>
  TD_DEVICE static T reduce(T own, OverWarp over_warp) {
    __shared__ T of_warps[kWarpCount];
    own = over_warp(own);
    __syncthreads();  // the last reduction's readers are done
    if (lane() == 0) of_warps[warp()] = own;
    __syncthreads();
    return over_warp(lane() < kWarpCount ? of_warps[lane()] : 0);
  }
};

}  // namespace tokendraw::cuda

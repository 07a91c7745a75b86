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

  TD_DEVICE float max(float x) const { return value_of(uint32_t(max(Ranked(key_of(x))))); }

  TD_DEVICE Mass sum(Mass mass) const {
    return reduce(mass, [](uint64_t part) { return warp_sum(part); });
  }

  TD_DEVICE double sum(double x) const {
    return reduce(x, [](double part) { return warp_tree_sum(part); });
  }

 private:
  // Zero changes none of the reductions.
  template <class T, class OverWarp>
  TD_DEVICE static T reduce(T own, OverWarp over_warp) {
    constexpr int kCount = kSize / kWarpSize;
    __shared__ T of_warps[kCount];
    own = over_warp(own);
    __syncthreads();  // the last reduction's readers are done
    if (lane() == 0) of_warps[warp()] = own;
    __syncthreads();
    return over_warp(lane() < kCount ? of_warps[lane()] : 0);
  }
};

}  // namespace tokendraw::cuda

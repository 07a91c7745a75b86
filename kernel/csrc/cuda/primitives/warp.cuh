// A thread's place in its CTA, and collectives over a whole warp.
#pragma once

#include <cub/warp/warp_scan.cuh>

#include "common/thread_group.h"
#include "cuda/launch/layout.h"
#include "cuda/primitives/ptx.cuh"

namespace tokendraw::cuda {

constexpr uint32_t kWholeWarp = ~0u;
constexpr int kLastLane = kWarpSize - 1;

TD_DEVICE int thread() { return int(threadIdx.x); }
TD_DEVICE int lane() { return int(threadIdx.x % kWarpSize); }
TD_DEVICE int warp() { return int(threadIdx.x / kWarpSize); }

// The same, in a form that tells the compiler that the whole warp agrees, so that loops on it cannot diverge.
TD_DEVICE int uniform_warp() { return __shfl_sync(kWholeWarp, warp(), 0); }

// In a kernel of kThreads.
TD_DEVICE ThreadGroup whole_cta() { return {thread(), kThreads}; }

// The hardware reduces 32 bits at a time: first the high words, then the low words of the lanes that tie.
TD_DEVICE uint64_t warp_max(uint64_t x) {
  const uint32_t high = __reduce_max_sync(kWholeWarp, uint32_t(x >> 32));
  return uint64_t(high) << 32 | __reduce_max_sync(kWholeWarp, uint32_t(x >> 32) == high ? uint32_t(x) : 0);
}

TD_DEVICE uint64_t warp_sum(uint64_t x) {
  constexpr int kPartBits = 22;  // three parts cover 64 bits, and the sum of 32 lanes' parts fits in 27
  const auto part = [x](int shift) {
    return uint64_t(__reduce_add_sync(kWholeWarp, uint32_t(x >> shift) & ((1 << kPartBits) - 1))) << shift;
  };
  return part(0) + part(kPartBits) + part(2 * kPartBits);
}

// Over each `kLanes` neighbours, as a balanced tree in which neighbours are added first. That is the order that
// common/arithmetic.h fixes for a chunk.
template <int kLanes, class Float>
TD_DEVICE Float tree_sum(Float sum, uint32_t active = kWholeWarp) {
  for (int gap = 1; gap < kLanes; gap *= 2) sum += __shfl_xor_sync(active, sum, gap);
  return sum;
}

// The sum over the lanes before this one.
template <class T>
TD_DEVICE T warp_prefix_sum(T mine) {
  typename cub::WarpScan<T>::TempStorage unused;  // a whole warp scans with shuffles
  T before;
  cub::WarpScan<T>(unused).ExclusiveSum(mine, before);
  return before;
}

// Each launch has its own arguments, which no cache holds, and the compiler puts off reading them until they are used.
// This has a warp read them while it has time to spare.
template <class T>
TD_DEVICE void fetch_into_cache(const T& arguments) {
  constexpr int kWords = sizeof(T) / sizeof(uint32_t), kWordsPerSector = 8;
  __shared__ volatile uint32_t sink;
  const uint32_t word = reinterpret_cast<const uint32_t*>(&arguments)[lesser(lane() * kWordsPerSector, kWords - 1)];
  if (const uint32_t all = __reduce_or_sync(kWholeWarp, word); lane() == 0) sink = all;
}

}  // namespace tokendraw::cuda

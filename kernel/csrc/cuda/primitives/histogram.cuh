// A histogram that each rank fills and the cluster adds up. A Total is a 32-bit count or a 64-bit mass.
#pragma once

#include "cuda/primitives/cluster.cuh"

namespace tokendraw::cuda {

constexpr int kBinsPerLane = 4;  // one 16-byte load
static_assert(kBins == kBinsPerLane * kWarpSize, "one warp holds a whole histogram");

// Bins over the keys from `most` down to `least`. Bin 0 is the top.
struct Bins {
  uint32_t least, most;
  int shift;

  // The finest that cover the range, but no finer than the `spare` low bits of a key.
  TD_DEVICE static Bins over(uint32_t least, uint32_t most, uint32_t spare) {
    return {least, most, greater(__popc(spare), 32 - kBinBits - __clz(most - least))};
  }

  TD_DEVICE bool covers(uint32_t key) const { return most - key <= most - least; }
  TD_DEVICE uint32_t bin_of(uint32_t key) const { return (most - key) >> shift; }
  TD_DEVICE uint32_t top_of(int bin) const { return most - (uint32_t(bin) << shift); }
  TD_DEVICE uint32_t bottom_of(int bin) const { return top_of(bin) - lesser(top_of(bin) - least, (1u << shift) - 1); }
};

// Where a running total, taken from the top, reaches a goal.
struct Crossing {
  int bin;  // -1: nowhere, and `above` is the total
  uint64_t above, inside;
};

// Every rank's histogram, side by side in this CTA's shared memory.
template <class Total>
struct GatheredBins {
  static constexpr int kVectors = kBins * sizeof(Total) / sizeof(uint4);  // of each rank
  const uint4* vectors;
  int ranks;

  // Adds this lane's bins to `totals`.
  TD_DEVICE void add_to(Total (&totals)[kBinsPerLane]) const {
    __builtin_assume(__isShared(vectors));
#pragma unroll 4
    for (int from = 0; from < ranks; ++from) {
      const uint4 low = vectors[from * kVectors + lane()];
      const uint4 high = sizeof(Total) > 4 ? vectors[from * kVectors + kWarpSize + lane()] : uint4{};
      const auto join = [](uint64_t high_word, uint32_t low_word) { return Total(high_word << 32 | low_word); };
      totals[0] += join(high.x, low.x), totals[1] += join(high.y, low.y);
      totals[2] += join(high.z, low.z), totals[3] += join(high.w, low.w);
    }
  }
};

// It lives in shared memory, and is empty between uses.
class Histogram {
 public:
  // By every thread.
  TD_DEVICE void init() { words_[thread()] = 0; }

  // One for each thread, all 0. `clear<Mass>` takes them back.
  TD_DEVICE int* lend_counters() {
    static_assert(2 * kBins == kThreads);
    return reinterpret_cast<int*>(words_);
  }

  // One to a count.
  TD_DEVICE void add(uint32_t bin) { atomicAdd(&words_[bin], 1); }

  // Shared memory has no 64-bit atomic addition, so carry by hand.
  TD_DEVICE void add(uint32_t bin, Mass mass) {
    uint32_t* low = &words_[bin];
    const uint32_t carry = atomicAdd(low, uint32_t(mass)) > ~uint32_t(mass);
    if (const uint32_t high = uint32_t(mass >> 32) + carry) atomicAdd(low + kBins, high);
  }

  template <class Total>
  TD_DEVICE GatheredBins<Total> gather(Cluster& cluster) {
    const int ranks = cluster.ranks;
    if (ranks > 1) return {cluster.all_gather<GatheredBins<Total>::kVectors>(vectors()), ranks};
    __syncthreads();
    return {vectors(), 1};
  }

  // A barrier must come before it is filled again.
  template <class Total>
  TD_DEVICE void clear() {
    __syncthreads();
    if (thread() < GatheredBins<Total>::kVectors) vectors()[thread()] = uint4{};
  }

  // Adds up the ranks' histograms, and clears this one.
  template <class Total>
  TD_DEVICE Crossing find_crossing(Cluster& cluster, Total goal) {
    const GatheredBins<Total> gathered = gather<Total>(cluster);
    if (warp() == 0) {
      Total totals[kBinsPerLane] = {};
      gathered.add_to(totals);
      Total above = warp_prefix_sum(totals[0] + totals[1] + totals[2] + totals[3]);
      Crossing crossing{-1, 0, 0};
      for (int i = 0; i < kBinsPerLane; above += totals[i++]) {
        if (above < goal && goal - above <= totals[i]) crossing = {kBinsPerLane * lane() + i, above, totals[i]};
      }
      if (lane() == kLastLane && above < goal) crossing_ = {-1, above, 0};
      if (crossing.bin >= 0) crossing_ = crossing;
    }
    clear<Total>();
    const Crossing crossing = crossing_;
    __syncthreads();
    return crossing;
  }

 private:
  TD_DEVICE uint4* vectors() { return reinterpret_cast<uint4*>(words_); }

  alignas(16) uint32_t words_[2 * kBins];  // low words, then high words
  Crossing crossing_;                      // from the warp that finds it to the others
};

}  // namespace tokendraw::cuda

// Sorting a list within a CTA, best first. No two entries are equal.
#pragma once

#include "cuda/primitives/histogram.cuh"

namespace tokendraw::cuda {

// Entries are counted a batch at a time. A list is padded to whole batches, which halves the instructions.
constexpr int kBatch = 8;

TD_DEVICE void pad_to_batch(Ranked* list, int n) {
  if (thread() < -n % uint32_t(kBatch)) list[n + thread()] = 0;
}

// How many entries are better than `mine`, in the batches that start at `first`, `first + gap` and so on, before `end`.
TD_DEVICE int count_betters(const Ranked* list, int first, int end, int gap, Ranked mine) {
  int betters = 0;
  TD_ROLLED
  for (; first < end; first += gap) {
    TD_UNROLLED
    for (int i = 0; i < kBatch / 2; ++i) {
      const ulonglong2 two = reinterpret_cast<const ulonglong2*>(list + first)[i];
      betters = add_if_less(add_if_less(betters, mine, two.x), mine, two.y);
    }
  }
  return betters;
}

// Counts each entry's betters. There is at most an entry per thread.
TD_DEVICE void sort_by_rank(Ranked* list, int n) {
  pad_to_batch(list, n);
  __syncthreads();
  const int shift = n <= kThreads / 4 ? 2 : n <= kThreads / 2;  // up to four threads share an entry
  const int index = thread() >> shift, part = thread() - (index << shift);
  const Ranked mine = index < n ? list[index] : 0;
  int betters = count_betters(list, part * kBatch, index < n ? n : 0, kBatch << shift, mine);
  for (int step = 0; step < 2; ++step) {
    const int others = __shfl_xor_sync(kWholeWarp, betters, 1 << step);
    betters += step < shift ? others : 0;
  }
  __syncthreads();
  if (index < n && part == 0) list[betters] = mine;
  __syncthreads();
}

// By one warp: the `wanted` best of up to kThreads entries, in order.
TD_DEVICE void pick_best(const Ranked* list, int n, int wanted, Ranked* best) {
  static_assert(kWarps == 8);
  Ranked own[kWarps];
  for (int i = 0; i < kWarps; ++i) own[i] = i * kWarpSize + lane() < n ? list[i * kWarpSize + lane()] : 0;
  TD_ROLLED
  for (int place = 0; place < wanted; ++place) {
    const auto best_of_four = [](const Ranked* x) { return greater(greater(x[0], x[1]), greater(x[2], x[3])); };
    const Ranked next = warp_max(greater(best_of_four(own), best_of_four(own + 4)));
    for (Ranked& entry : own) entry = entry == next ? 0 : entry;
    if (lane() == 0) best[place] = next;
  }
}

// Merges the next `count` entries of two neighbouring runs, for the places from `first` on. Where it starts in each run
// is a binary search along a diagonal of the merge path (Odeh and others, 2012).
TD_DEVICE void merge_stretch(const Ranked* from, Ranked* to, int n, int run, int first, int count) {
  const int start = first & -2 * run, middle = lesser(start + run, n), end = lesser(middle + run, n);
  int left = greater(start, first - (end - middle));
  for (int most = lesser(middle, first); left < most;) {
    const int probe = left + (most - left) / 2;
    from[probe] > from[middle + (first - probe) - 1] ? left = probe + 1 : most = probe;
  }
  int right = middle + (first - left);
  TD_ROLLED
  for (int place = first; place < lesser(first + count, n); ++place) {
    const Ranked a = left < middle ? from[left] : 0, b = right < end ? from[right] : 0;
    to[place] = greater(a, b);
    ++(a > b ? left : right);
  }
}

// In n log n steps, wherever the list is. It goes back and forth between its place and `spare`, an even number of
// times.
TD_DEVICE void sort_by_merging(Ranked* list, Ranked* spare, int n) {
  const int longest_stretch = 1 << 31 - __clz(ceil_div(n, kThreads));
  TD_ROLLED
  for (int run = 1, back = 0; run < n || back; run *= 2, back ^= 1) {
    __syncthreads();
    const int stretch = lesser(longest_stretch, 2 * run);
    TD_ROLLED
    for (int first = thread() * stretch; first < n; first += kThreads * stretch) {
      merge_stretch(back ? spare : list, back ? list : spare, n, run, first, stretch);
    }
  }
  __syncthreads();
}

// Deals the entries into a bucket for each thread, and counts each one's betters within its bucket. `depth(value)` goes
// from about 0 at the best value to about 1 at the worst. Ties can crowd a bucket, and then it gives up,
// with the list as it was.
template <class Depth>
TD_DEVICE bool sort_by_buckets(Cluster& cluster, Histogram& histogram, Ranked* list, Ranked* spare, int n,
                               Depth depth) {
  constexpr int kMostInBucket = 256;  // counting in more takes longer than merging
  const auto for_each_of = [n](const Ranked* entries, auto visit) {
    TD_ROLLED
    for (int i = thread(); i < n; i += kThreads) visit(entries[i]);
  };
  const auto bucket_of = [&](Ranked entry) { return int(__saturatef(depth(ranked_value(entry))) * (kThreads - 1)); };

  // A thread looks after a bucket. Its counter holds its size, then its start, and once it is filled its end.
  int* counters = histogram.lend_counters();
  for_each_of(list, [&](Ranked entry) { claim(counters + bucket_of(entry), 1); });
  __syncthreads();
  const int size = counters[thread()];
  counters[thread()] = int(cluster.prefix_sum_in_cta(size).before);
  const bool is_even = !__syncthreads_or(size > kMostInBucket);
  if (is_even) {
    pad_to_batch(spare, n);
    for_each_of(list, [&](Ranked entry) { spare[claim(counters + bucket_of(entry), 1)] = entry; });
    __syncthreads();
    for_each_of(spare, [&](Ranked entry) {
      const int bucket = bucket_of(entry), start = bucket ? counters[bucket - 1] & -kBatch : 0;
      list[start + count_betters(spare, start, counters[bucket], kBatch, entry)] = entry;
    });
  }
  histogram.clear<Mass>();
  __syncthreads();
  return is_even;
}

}  // namespace tokendraw::cuda

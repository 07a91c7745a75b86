// The CTAs that share a row: messages between them, and reductions. Every thread makes each call and gets its result.
#pragma once

#include "cuda/primitives/mbarrier.cuh"
#include "cuda/primitives/warp.cuh"

namespace tokendraw::cuda {

// What one reduction carries: a mass and a count, or a ranked token and a key. It is one 16-byte message.
struct alignas(16) Pair {
  uint64_t wide;
  uint32_t narrow;
};

struct Sum {
  TD_DEVICE static Pair over_warp(Pair p) { return {warp_sum(p.wide), __reduce_add_sync(kWholeWarp, p.narrow)}; }
};

struct Max {
  TD_DEVICE static Pair over_warp(Pair p) { return {warp_max(p.wide), __reduce_max_sync(kWholeWarp, p.narrow)}; }
};

struct MaxAndSum {
  TD_DEVICE static Pair over_warp(Pair p) { return {warp_max(p.wide), __reduce_add_sync(kWholeWarp, p.narrow)}; }
};

struct Prefix {
  Mass before, total;
};

// It lives in shared memory. Before sm_90, and at large batch, a cluster is one CTA.
class Cluster {
 public:
  int ranks, rank;

  // By one thread. No message may be sent until every CTA has done it.
  TD_DEVICE void init(int size, int own_rank) {
    ranks = size, rank = own_rank;
    rounds_ = 0;
    for (MBarrier& mbarrier : mbarriers_) mbarrier.init();
  }

  // One round in which every rank sends to every rank, `bytes` in all to each. `post(mbarrier, mailbox)` does this
  // thread's sending, after a barrier. Two mailboxes are enough: nobody starts round n + 2 before hearing from everyone
  // in round n + 1, and by then they have all finished reading round n.
  template <class Post>
  TD_DEVICE const uint4* exchange(uint32_t bytes, Post post) {
    const uint32_t round = rounds_;
    MBarrier& mbarrier = mbarriers_[round & 1];
    uint4* mailbox = reinterpret_cast<uint4*>(dynamic_shared()) + (round & 1) * ranks * (kMessageBytes / sizeof(uint4));
    __syncthreads();
    if (thread() == 0) {
      rounds_ = round + 1;
      mbarrier.expect(bytes);
    }
    post(mbarrier, mailbox);
    mbarrier.wait(round >> 1 & 1);  // each of the two changes phase every other round
    return mailbox;
  }

  // Every rank's `kVectors`, side by side in this CTA's mailbox.
  template <int kVectors>
  TD_DEVICE const uint4* all_gather(const uint4* own) {
    const int size = ranks, own_rank = rank;
    return exchange(size * kVectors * sizeof(uint4), [&](MBarrier& mbarrier, uint4* mailbox) {
      const int i = thread() % kVectors;
      TD_ROLLED
      for (int to = thread() / kVectors; to < size; to += kThreads / kVectors) {
        mbarrier.send(to, mailbox + own_rank * kVectors + i, own[i]);
      }
    });
  }

  template <class Op>
  TD_DEVICE Pair reduce(Pair mine) {
    return reduce_over<Op>(ranks, mine);
  }

  template <class Op>
  TD_DEVICE Pair reduce_in_cta(Pair mine) {
    return reduce_over<Op>(1, mine);
  }

  // Two reductions for the price of one barrier. Another must come before the next.
  TD_DEVICE void sum_and_max_in_cta(Pair& sum, uint64_t& max) {
    sum = Sum::over_warp(sum), max = warp_max(max);
    if (lane() == 0) partials_[kInCta][warp()] = sum, partials_[kInCta + 1][warp()].wide = max;
    __syncthreads();
    sum = Sum::over_warp(lane() < kWarps ? partials_[kInCta][lane()] : Pair{});
    max = warp_max(partials_[kInCta + 1][lane() % kWarps].wide);
  }

  // Replaces a word for each thread by its sum over the ranks. A barrier must come after the words were written.
  TD_DEVICE void add_up(uint32_t* words) {
    constexpr int kVectors = kThreads * sizeof(uint32_t) / sizeof(uint4);
    static_assert(kVectors * sizeof(uint4) <= kMessageBytes);
    if (ranks == 1) return;
    const uint32_t* all = reinterpret_cast<const uint32_t*>(all_gather<kVectors>(reinterpret_cast<uint4*>(words)));
    uint32_t sum = 0;
#pragma unroll 4
    for (int from = 0; from < ranks; ++from) sum += all[from * kThreads + thread()];
    __syncthreads();  // every word has been sent
    words[thread()] = sum;
    __syncthreads();
  }

  // A barrier must come before the next reduction.
  TD_DEVICE Prefix prefix_sum_in_cta(Mass mine) {
    const Mass before = warp_prefix_sum(mine);
    if (lane() == kLastLane) partials_[kInCta][warp()].wide = before + mine;
    __syncthreads();
    const Mass partial = lane() < kWarps ? partials_[kInCta][lane()].wide : 0;
    return {before + warp_sum(lane() < warp() ? partial : 0), warp_sum(partial)};
  }

 private:
  // Each warp reduces its lanes, and then all the partial results: the warps' or, if there are several, the ranks'.
  template <class Op>
  TD_DEVICE Pair reduce_over(int size, Pair mine) {
    Pair* of_warps = partials_[size > 1 ? rounds_ & 1 : kInCta];
    mine = Op::over_warp(mine);
    if (lane() == 0) of_warps[warp()] = mine;
    const Pair* partials = of_warps;
    int count = kWarps;
    if (size > 1) {
      partials = reinterpret_cast<const Pair*>(exchange(size * sizeof(Pair), [&](MBarrier& mbarrier, uint4* mailbox) {
        if (warp() != 0) return;
        const Pair ours = Op::over_warp(lane() < kWarps ? of_warps[lane()] : Pair{});
        const uint4 message{uint32_t(ours.wide), uint32_t(ours.wide >> 32), ours.narrow, 0};
        if (lane() < size) mbarrier.send(lane(), mailbox + rank, message);
      }));
      count = size;
    } else {
      __syncthreads();
    }
    mine = lane() < count ? partials[lane()] : Pair{};
    if (size == 1) __syncthreads();  // before the next reduction overwrites the partials
    return Op::over_warp(mine);
  }

  static constexpr int kInCta = 2;
  uint32_t rounds_;
  MBarrier mbarriers_[2];
  Pair partials_[4][kWarps];  // for even rounds, odd rounds, and two reductions within the CTA
};

}  // namespace tokendraw::cuda

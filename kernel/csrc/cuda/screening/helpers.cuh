// A multiprocessor reads some 50 bytes a nanosecond, so a row's few hundred tokens take it longer than the rest of
// settling does. At small batch a row has a cluster: rank 0 settles it, and the other ranks compute shares of its
// logits.
#pragma once

#include "cuda/primitives/mbarrier.cuh"
#include "cuda/primitives/warp.cuh"

namespace tokendraw::cuda {

// It lives in shared memory, as does the list. A share has the same place in every rank's copy of that.
class Helpers {
 public:
  // By every thread of the cluster.
  TD_DEVICE void init(int ranks, Ranked* list) {
    if (thread() == 0) ranks_ = ranks, list_ = list, phase_ = 0, mbarrier_.init();
    __syncthreads();
    if (ranks > 1) cluster_sync();
  }

  // By rank 0, whose warp i serves rank i. It returns how many of the entries are left to this rank.
  TD_DEVICE int hand_out(int row, Ranked* entries, int count) {
    if (ranks_ == 1 || count < kLeastShared) return count;
    const int rank = uniform_warp(), first = int(entries - list_);
    const int begin = first + rank * count / ranks_, end = first + (rank + 1) * count / ranks_;
    if (rank == 0 && lane() == 0) mbarrier_.expect((first + count - end) * sizeof(Ranked));
    if (rank > 0 && rank < ranks_) {
      if (lane() == 0) instruct(rank, {row, begin, end});
      TD_ROLLED
      for (int i = begin + lane(); i < end; i += kWarpSize) mbarrier_.send(rank, list_ + i, list_[i]);
    }
    return count / ranks_;
  }

  // If it has handed out any. A barrier must follow.
  TD_DEVICE void collect() {
    const uint32_t phase = phase_;
    mbarrier_.wait(phase);
    __syncthreads();
    if (thread() == 0) phase_ = phase ^ 1;
  }

  TD_DEVICE void dismiss() {
    if (thread() > 0 && thread() < ranks_) instruct(thread(), {});
  }

  // By the other ranks, until they are dismissed. `compute(row, entries, count)` ends in a barrier.
  template <class Compute>
  TD_DEVICE void serve(Compute compute) {
    for (uint32_t phase = 0;; phase ^= 1) {
      mbarrier_.wait(phase);
      const Share share = share_;
      if (share.begin == share.end) return;
      compute(share.row, list_ + share.begin, share.end - share.begin);
      TD_ROLLED
      for (int i = share.begin + thread(); i < share.end; i += blockDim.x) mbarrier_.send(0, list_ + i, list_[i]);
    }
  }

 private:
  // Fewer take one rank a single pass. And no share is empty, so each rank answers before it is sent the next.
  static constexpr int kLeastShared = 33;
  static_assert(kLeastShared >= kMaxCluster);

  struct alignas(uint4) Share {
    int row, begin, end;
  };

  TD_DEVICE void instruct(int rank, Share share) {
    mbarrier_.expect_in(rank, sizeof(Share) + (share.end - share.begin) * sizeof(Ranked));
    mbarrier_.send(rank, reinterpret_cast<uint4*>(&share_),
                   uint4{uint32_t(share.row), uint32_t(share.begin), uint32_t(share.end)});
  }

  Share share_;
  MBarrier mbarrier_;
  Ranked* list_;
  int ranks_;
  uint32_t phase_;
};

}  // namespace tokendraw::cuda

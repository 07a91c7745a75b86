// A step's commit at the end of the kernel that drew it. A launch of its own would take the host a third longer.
#pragma once

#include "common/commit.h"
#include "cuda/kernels/shared_storage.cuh"
#include "cuda/launch/kernels.h"

namespace tokendraw::cuda {

// Whether another request of the batch names that slot, which callers must not do. By one warp.
TD_DEVICE bool shares_slot(const Batch& batch, int request, int64_t slot) {
  bool is_shared = false;
  TD_UNROLLED
  for (int first = 0; first < kMostCommittingRows; first += kWarpSize) {
    const int other = lesser(first + lane(), batch.requests - 1);
    is_shared |= (other != request) & (batch.slots[other] == slot);
  }
  return __any_sync(kWholeWarp, is_shared);
}

// After `deliver`. A slot must not change under a row that still reads it, or its ranks might take different paths and
// wait for each other for ever. So this waits for the row's other ranks, and leaves a shared slot as it is.
TD_DEVICE void commit_row(const Job& job, const SharedStorage& shared, Outcome outcome) {
  constexpr int kCommittingWarp = kWarps / 2;  // it seldom has a list to write, so it reads the slot meanwhile
  const CommitJob commit_job = commit_of(job);
  const int request = shared.request;
  const bool commits = shared.share.rank == 0 && uniform_warp() == kCommittingWarp;
  const int64_t slot = commits ? shared.slot : -1;
  const Emitted emitted{slot, outcome.emitted(), outcome.length(), outcome.status != Status::kOk};
  const PendingCommit commit(commit_job, request, {lane(), kWarpSize}, emitted);
  const bool may_commit = commits && !shares_slot(job.batch, request, slot);
  __syncthreads();
  if (shared.share.ranks > 1) cluster_sync();
  if (may_commit) commit.apply();
}

}  // namespace tokendraw::cuda

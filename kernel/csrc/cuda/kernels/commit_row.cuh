// A step's commit at the end of the kernel that drew it. A launch of its own would take the host a third longer.
#pragma once

#include "common/commit.h"
#include "cuda/kernels/shared_storage.cuh"
#include "cuda/launch/kernels.h"

namespace tokendraw::cuda {

// Whether another request of the batch names this one's slot, which callers must not do. By every thread.
TD_DEVICE bool shares_slot(const Batch& batch, int request) {
  static_assert(kMostCommittingRows <= kThreads);
  const int other = lesser(thread(), batch.requests - 1);
  return __syncthreads_or((other != request) & (batch.slots[other] == batch.slots[request]));
}

// A slot must not change under a row that still reads it, or its ranks might take different paths and wait for each
// other for ever. So this waits for the row's other ranks, and leaves a shared slot as it is.
// It comes after `deliver`. No row has to keep a register for it, since it never returns.
[[noreturn]] inline TD_OUT_OF_LINE void commit_row(const Job& job, const SharedStorage& shared) {
  __builtin_assume(__isShared(&shared));
  const bool is_shared = shares_slot(job.batch, shared.request);  // after its barrier, all can read the outcome
  if (shared.cluster.ranks > 1) cluster_sync();
  if (shared.cluster.rank == 0 && !is_shared) commit_request(commit_of(job), shared.request, whole_cta());
  exit_thread();
}

}  // namespace tokendraw::cuda

// The kernel behind sample, verify and score. Each dtype has a .cu file of its own, so that they compile side by side.
#pragma once

#include "cuda/begin_row.cuh"
#include "cuda/kernels.h"
#include "cuda/pipeline.cuh"

namespace tokendraw::cuda {

// A cluster takes one row: the grid's x axis counts requests and its y axis their columns. There is no loop over
// rows, because the compiler hoists so much out of one that the registers spill.
template <class Reader, Level kLevel>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    draw_kernel(const __grid_constant__ Job job, const __grid_constant__ Schedule schedule) {
  constexpr bool kDetailed = kLevel == Level::kDetailed;
  using Scan = std::conditional_t<kDetailed, FullScan<Reader>, PlainScan<Reader>>;
  const int index = request_of(schedule), column = int(blockIdx.y);
  Scan scan = begin_row<Scan>(job, schedule, index, column);
  const Outcome outcome = TD_RARELY(shared.presence != Presence::kLive) ? Outcome::without_row(shared.presence)
                                                                        : draw_row<Reader, kLevel>(job, scan);
  if (shared.team.member == 0) write_outcome<kDetailed>(job, block_crew(), index, column, outcome);
}

template <Dtype kDtype>
RowKernel draw_kernel_for(const Job& job) {
  using Any = Reader<kDtype>;
  if (job.task != Task::kScore && !job.needs_kept_set()) {
    return job.mask.data || job.batch.slots ? draw_kernel<Any, Level::kEdited> : draw_kernel<Any, Level::kPlain>;
  }
  // Only the longest kernel gains from leaving out the code for unaligned rows.
  const Matrix& logits = job.logits;
  const bool aligned =
      (reinterpret_cast<uintptr_t>(logits.data) | logits.stride) % 16 == 0 && logits.vocab % kGroup == 0;
  return aligned ? draw_kernel<Reader<kDtype, true>, Level::kDetailed> : draw_kernel<Any, Level::kDetailed>;
}

}  // namespace tokendraw::cuda

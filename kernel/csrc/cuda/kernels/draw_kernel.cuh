// The kernel behind sample, verify and score. Each dtype has a .cu file of its own, so that they compile side by side.
#pragma once

#include "cuda/kernels/begin_row.cuh"
#include "cuda/kernels/commit_row.cuh"
#include "cuda/kernels/draw_row.cuh"
#include "cuda/launch/kernels.h"

namespace tokendraw::cuda {

// How much a kernel can do. Leaving out what a job cannot need keeps the code short.
enum class Level {
  kPlain,
  kEdited,   // masks, slots and rare settings too
  kDetailed  // and logprobs and kept sets
};

// A cluster takes one row. There is no loop over rows, because the compiler hoists so much out of one that the
// registers spill.
template <class Reader, Level kLevel>
__global__ void __launch_bounds__(kThreads, kCtasPerSm)
    draw_kernel(const __grid_constant__ Job job, const __grid_constant__ Schedule schedule) {
  constexpr bool kDetailed = kLevel == Level::kDetailed;
  using Scan = std::conditional_t<kDetailed, FullScan<Reader>, PlainScan<Reader>>;
  __shared__ SharedStorage shared;
  const int index = request_of(schedule), column = int(blockIdx.y);
  Scan scan = begin_row<Scan, kLevel != Level::kPlain>(job, schedule, shared, index, column);
  if (!kDetailed && TD_RARELY(schedule.stagger_ns)) stagger(schedule, shared.presence, shared.row);

  Outcome outcome;
  if (TD_RARELY((shared.presence != Presence::kLive) | shared.is_skipped)) {
    outcome = shared.drawn == kNoToken ? Outcome::without_row(shared.presence) : Outcome{Status::kOk, shared.drawn};
  } else if constexpr (kDetailed) {
    outcome = draw_with_details(job, scan, shared);
  } else {
    outcome = draw_token<kLevel == Level::kEdited>(job, scan, shared);
  }
  deliver<kDetailed>(job, shared, outcome);
  if (kLevel != Level::kPlain && committer_of(job) == Committer::kRows) commit_row(job, shared, outcome);
}

template <class Reader>
RowKernel draw_kernel_at_level(const Job& job) {
  if (job.task == Task::kScore || job.needs_kept_set()) return draw_kernel<Reader, Level::kDetailed>;
  return job.may_edit() ? draw_kernel<Reader, Level::kEdited> : draw_kernel<Reader, Level::kPlain>;
}

template <Dtype kDtype>
RowKernel draw_kernel_for(const Job& job) {
  return is_aligned(job.logits) ? draw_kernel_at_level<Reader<kDtype, true>>(job)
                                : draw_kernel_at_level<Reader<kDtype, false>>(job);
}

}  // namespace tokendraw::cuda

// The four kernels. Each may start while the one before it is finishing, and waits before it reads anything.
#pragma once

#include "common/accept.h"
#include "common/commit.h"
#include "cuda/pipeline.cuh"
#include "cuda/renorm.cuh"

namespace tokendraw::cuda {

constexpr int kBlocksPerSm = TD_PER_SM;

// Everything that can be done before the logits exist.
TD_DEVICE void join_team(const Job& job, const Schedule& schedule) {
  if (thread() < kSettings) shared.settings.columns[thread()] = job.settings.columns[thread()];
  if (thread() < 2 * kBins) shared.bins[thread()] = 0;
  if (thread() == kThreads - 1) lay_out(schedule, job.out.logprob);
  __syncthreads();
  if (schedule.cluster > 1) cluster_arrive(), cluster_wait();  // nobody rings a doorbell that is not there yet
  await_earlier_kernels();
  if (schedule.tune[2] == 0) admit_next_kernel();
}

TD_DEVICE int request_of(const Schedule& schedule) {
  return schedule.first_request + int(blockIdx.x >> (__ffs(schedule.cluster) - 1));
}

// A row that does not exist reads as empty.
template <Dtype kDtype>
TD_DEVICE Reader<kDtype> reader_of(const Job& job, const Request& request, int column) {
  return {row_address(job, request, column), column < request.columns ? job.logits.vocab : 0};
}

// One warp reads the row's settings, a lane for each. The last warp has the fewest tiles to scan.
TD_DEVICE Presence begin_row(const Job& job, Request request, int column) {
  if (warp() == kWarps - 1) {
    request = with_slot(job, request);
    Record record;
    if (request.presence == Presence::kLive) {
      const int which = lesser(lane(), kSettings - 1);
      record.rules = rules_of(job, request);
      const Scalar scalar = shared.settings.columns[which].read(request.index, is_fraction(which));
      for (int i = 0; i < kSettings; ++i) record.settings[i] = __shfl_sync(kWholeWarp, scalar.bits, i);
      record.valid = !__ballot_sync(kWholeWarp, !scalar.valid);
    }
    if (lane() == 0) {
      const bool live = request.presence == Presence::kLive;
      shared.presence = live ? open_row(job, request, record, column, shared.row) : request.presence;
    }
  }
  __syncthreads();
  return shared.presence;
}

// A cluster takes one row: the grid's x axis counts requests and its y axis their columns. There is no loop over
// rows, because the compiler hoists so much out of one that the registers spill.
template <Dtype kDtype, Level kLevel>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    draw_kernel(const __grid_constant__ Job job, const __grid_constant__ Schedule schedule) {
  constexpr bool kDetailed = kLevel == Level::kDetailed;
  using Scan = std::conditional_t<kDetailed, FullScan<kDtype>, PlainScan<kDtype>>;
  const int index = request_of(schedule), column = int(blockIdx.y);
  join_team(job, schedule);
  const Request request = locate_rows(job, index);
  Scan scan(reader_of<kDtype>(job, request, column), team_of(schedule));
  const Presence presence = begin_row(job, request, column);
  const Outcome outcome = TD_RARELY(presence != Presence::kLive) ? Outcome::without_row(presence) : draw_row<kDtype, kLevel>(job, scan);
  if (shared.team.member == 0) write_outcome<kDetailed>(job, block_crew(), index, column, outcome);
}

__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    renorm_kernel(const __grid_constant__ Job job, const __grid_constant__ Schedule schedule) {
  const int index = request_of(schedule);
  join_team(job, schedule);
  const Request request = locate_rows(job, index);
  PlainScan<Dtype::kF32> scan(reader_of<Dtype::kF32>(job, request, 0), team_of(schedule));
  begin_row(job, request, 0);
  renormalise_row(scan, job.out.probs + int64_t(index) * job.logits.vocab, job.logits.vocab);
}

// In the next two, a thread block serves a request.
__global__ void accept_kernel(const __grid_constant__ Job job) {
  static __shared__ Path path;
  await_earlier_kernels();
  admit_next_kernel();
  accept(job, blockIdx.x, path, {thread(), int(blockDim.x)}, [] { __syncthreads(); });
}

__global__ void commit_kernel(const __grid_constant__ CommitJob job) {
  await_earlier_kernels();
  admit_next_kernel();
  commit_request(job, blockIdx.x, {thread(), int(blockDim.x)}, [] { __syncthreads(); });
}

using RowKernel = void (*)(Job, Schedule);

template <Dtype kDtype>
RowKernel draw_kernel_for(const Job& job) {
  if (job.task == Task::kScore || job.needs_kept_set()) return draw_kernel<kDtype, Level::kDetailed>;
#ifdef TD_NOPLAIN
  return draw_kernel<kDtype, Level::kEdited>;
#else
  return job.mask.data || job.batch.slots ? draw_kernel<kDtype, Level::kEdited> : draw_kernel<kDtype, Level::kPlain>;
#endif
}

inline RowKernel row_kernel(const Job& job) {
  if (job.task == Task::kRenorm) return renorm_kernel;
#ifndef TD_DEV
  if (job.logits.dtype == Dtype::kF32) return draw_kernel_for<Dtype::kF32>(job);
  if (job.logits.dtype == Dtype::kF16) return draw_kernel_for<Dtype::kF16>(job);
#endif
  return draw_kernel_for<Dtype::kBF16>(job);
}

}  // namespace tokendraw::cuda

// The four kernels. Each may start while the one before it is finishing, and waits before it reads anything.
#pragma once

#include "common/accept.h"
#include "common/commit.h"
#include "cuda/pipeline.cuh"
#include "cuda/renorm.cuh"

namespace tokendraw::cuda {

constexpr int kBlocksPerSm = TD_PER_SM;

TD_DEVICE int request_of(const Schedule& schedule) {
  return schedule.first_request + int(blockIdx.x / uint32_t(schedule.cluster));
}

TD_DEVICE void join_team(const Job& job, const Schedule& schedule) {
  if (thread() < 2 * kBins) shared.bins[thread()] = 0;
  if (thread() == 0) lay_out(schedule, job.out.logprob);
  __syncthreads();
  if (schedule.cluster > 1) cluster_sync();  // nobody rings a doorbell that is not there yet
}

// One warp reads the row's settings, a lane for each.
TD_DEVICE void read_settings(const Job& job, Request request, int column, Column setting, bool as_fraction) {
  request = with_slot(job, request);
  Presence presence = request.presence;
  if (presence == Presence::kLive) {
    Record record;
    record.rules = rules_of(job, request);
    const Scalar scalar = setting.of_request(request.index).read(as_fraction);
    for (int i = 0; i < kSettings; ++i) {
      record.settings[i] = is_fraction(i) ? __shfl_sync(kWholeWarp, uint32_t(scalar.bits), i) : __shfl_sync(kWholeWarp, scalar.bits, i);
    }
    record.valid = !__ballot_sync(kWholeWarp, !scalar.valid);
    if (job.batch.slots && lane() < 16) shared.deductions[lane()] = record.rules.penalties.deduction(lane() / kOneOutput);
    if (lane() == 0) presence = open_row(job, request, record, column, shared.row);
  }
  if (lane() == 0) shared.presence = presence;
}

// Does all that it can before the earlier kernels have finished. Then it starts the scan, and reads the settings
// while the first loads are on their way.
template <class Scan, Dtype kDtype>
TD_DEVICE Scan begin_row(const Job& job, const Schedule& schedule, int index, int column) {
  join_team(job, schedule);
  if (TD_RARELY(job.batch.row_starts)) await_earlier_kernels();
  const Request request = locate_rows(job, index);
  const Reader<kDtype> reader{row_address(job, request, column), column < request.columns ? job.logits.vocab : 0};
  Scan scan(reader, team_of(schedule));
  if (thread() == 0) place_row(job, request, column, shared.row);
  if (uniform_warp() == kWarps - 1) {  // it has the fewest tiles to scan
    const int which = lesser(lane(), kSettings - 1);
    const Column setting = job.settings.columns[which];
    await_earlier_kernels();
    scan.prefetch();
    read_settings(job, request, column, setting, is_fraction(which));
  }
  await_earlier_kernels();
  scan.load();
  admit_next_kernel();
  __syncthreads();
  return scan;
}

// A cluster takes one row: the grid's x axis counts requests and its y axis their columns. There is no loop over
// rows, because the compiler hoists so much out of one that the registers spill.
template <Dtype kDtype, Level kLevel>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    draw_kernel(const __grid_constant__ Job job, const __grid_constant__ Schedule schedule) {
  constexpr bool kDetailed = kLevel == Level::kDetailed;
  using Scan = std::conditional_t<kDetailed, FullScan<kDtype>, PlainScan<kDtype>>;
  const int index = request_of(schedule), column = int(blockIdx.y);
  Scan scan = begin_row<Scan, kDtype>(job, schedule, index, column);
  const Outcome outcome = TD_RARELY(shared.presence != Presence::kLive) ? Outcome::without_row(shared.presence) : draw_row<kDtype, kLevel>(job, scan);
  if (shared.team.member == 0) write_outcome<kDetailed>(job, block_crew(), index, column, outcome);
}

__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    renorm_kernel(const __grid_constant__ Job job, const __grid_constant__ Schedule schedule) {
  const int index = request_of(schedule);
  auto scan = begin_row<PlainScan<Dtype::kF32>, Dtype::kF32>(job, schedule, index, 0);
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

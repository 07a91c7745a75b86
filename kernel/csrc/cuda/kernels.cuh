// The four kernels. Each may start while the one before it is finishing, and waits before it reads anything.
#pragma once

#include "common/accept.h"
#include "common/commit.h"
#include "cuda/pipeline.cuh"
#include "cuda/renorm.cuh"

namespace tokendraw::cuda {

constexpr int kBlocksPerSm = 1024 / kThreads;

// Everything that can be done before the logits exist.
TD_DEVICE void join_team(const Job& job, const Schedule& schedule) {
  static_assert(sizeof(Job) <= kThreads * sizeof(uint32_t));
  if (thread() < sizeof(Job) / sizeof(uint32_t)) {
    reinterpret_cast<uint32_t*>(&shared.job)[thread()] = reinterpret_cast<const uint32_t*>(&job)[thread()];
  }
  if (thread() == kThreads - 1) lay_out(schedule, job.out.logprob);
  __syncthreads();
  if (schedule.cluster > 1) cluster_arrive(), cluster_wait();  // nobody rings a doorbell that is not there yet
  await_earlier_kernels();
  if (shared.tune[2] == 0) admit_next_kernel();
}

// The row's first tiles are on their way while one thread reads its settings.
TD_DEVICE Presence begin_row(int index, int column) {
  const Job& job = shared.job;
  const Request request = locate_rows(job, index);
  if (column < request.columns) {
    const Reader reader{row_address(job, request, column), job.logits.dtype, job.logits.vocab};
    for (int own = warp(); own < greater(kTilesAhead, kWarps); own += kWarps) reader.prefetch_tile(Share().tile(own));
  }
  __syncthreads();
  if (thread() == 0) shared.presence = open_row(job, with_slot(job, request), column, shared.row);
  __syncthreads();
  return shared.presence;
}

// Returns the token, or -1.
TD_STEP int serve_row(int index, int column) {
  const Presence presence = begin_row(index, column);
  const Outcome outcome = presence == Presence::kLive ? draw_row() : Outcome::without_row(presence);
  if (shared.member == 0) write_outcome(shared.job, block_crew(), index, column, outcome);
  return outcome.token;
}

// Calls `body(item)` for this cluster's items: one, unless summaries spill.
template <class Body>
TD_DEVICE void for_each_item(const Schedule& schedule, Body body) {
  const int shift = __ffs(schedule.cluster) - 1;
  for (uint32_t item = blockIdx.x >> shift; item < schedule.items; item += gridDim.x >> shift) body(item);
}

__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    draw_kernel(const __grid_constant__ Job job, const __grid_constant__ Schedule schedule) {
  join_team(job, schedule);
  for_each_item(schedule, [&](uint32_t item) {
    const bool side_by_side = job.task == Task::kVerify && !schedule.walk;
    const int index = side_by_side ? item / job.batch.columns : item;
    for (int column = side_by_side ? item % job.batch.columns : 0; column >= 0;) {
      const int token = serve_row(index, column);
      column = schedule.walk ? accepted_child(shared.job, locate_rows(shared.job, index), column, token) : -1;
    }
  });
}

__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    renorm_kernel(const __grid_constant__ Job job, const __grid_constant__ Schedule schedule) {
  join_team(job, schedule);
  for_each_item(schedule, [&](uint32_t item) {
    begin_row(item, 0);
    renormalise_row(job.out.probs + int64_t(item) * job.logits.vocab, job.logits.vocab);
  });
}

// In the next two, a thread block serves a request.
__global__ void accept_kernel(const __grid_constant__ Job job) {
  static __shared__ Path path;
  await_earlier_kernels();
  admit_next_kernel();
  if (thread() == 0) find_path(job, blockIdx.x, path);
  __syncthreads();
  keep_path(job, blockIdx.x, path, {thread(), int(blockDim.x)});
}

__global__ void commit_kernel(const __grid_constant__ CommitJob job) {
  await_earlier_kernels();
  admit_next_kernel();
  commit_request(job, blockIdx.x, thread(), blockDim.x, [] { __syncthreads(); });
}

}  // namespace tokendraw::cuda

// The kernels that do not depend on the dtype.
#include "common/accept.h"
#include "common/commit.h"
#include "cuda/kernels/renorm_kernel.cuh"
#include "cuda/launch/kernels.h"

namespace tokendraw::cuda {
namespace {

// So that no row takes an earlier call's token for its parent's.
__global__ void clear_kernel(int32_t* tokens, int64_t cells) {
  const int64_t cell = int64_t(blockIdx.x) * kThreads + thread();
  await_earlier_kernels();
  admit_next_kernel();
  if (cell < cells) tokens[cell] = kNotDrawn;
}

// In the next two, a CTA serves a request.
__global__ void accept_kernel(const __grid_constant__ Job job) {
  __shared__ Path path;
  await_earlier_kernels();
  admit_next_kernel();
  accept(job, blockIdx.x, path, {thread(), int(blockDim.x)});
  if (committer_of(job) != Committer::kAcceptance) return;
  __syncthreads();
  commit_request(commit_of(job), blockIdx.x, {thread(), int(blockDim.x)});
}

// Without the bounds, the compiler saves registers by starting one load only when another is back.
__global__ void __launch_bounds__(kWarpSize, 1) commit_kernel(const __grid_constant__ CommitJob job) {
  fetch_into_cache(job);
  await_earlier_kernels();
  admit_next_kernel();
  commit_request(job, blockIdx.x, {thread(), int(blockDim.x)});
}

__global__ void install_kernel(const __grid_constant__ InstallJob job) {
  await_earlier_kernels();
  admit_next_kernel();
  install_part(job, blockIdx.x, {thread(), int(blockDim.x)});
}

}  // namespace

RowKernel row_kernel(const Job& job) {
  if (job.task == Task::kRenorm) return is_aligned(job.logits) ? renorm_kernel<true> : renorm_kernel<false>;
  if (job.logits.dtype == Dtype::kF32) return draw_kernel_for<Dtype::kF32>(job);
  if (job.logits.dtype == Dtype::kF16) return draw_kernel_for<Dtype::kF16>(job);
  return draw_kernel_for<Dtype::kBF16>(job);
}

Kernel<int32_t*, int64_t> clearing_kernel() { return clear_kernel; }
Kernel<Job> accepting_kernel() { return accept_kernel; }
Kernel<CommitJob> committing_kernel() { return commit_kernel; }
Kernel<InstallJob> installing_kernel() { return install_kernel; }

}  // namespace tokendraw::cuda

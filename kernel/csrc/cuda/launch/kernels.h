// The kernels, as the launcher sees them.
#pragma once

#include "common/install.h"
#include "common/screening/job.h"
#include "common/training/job.h"
#include "cuda/launch/layout.h"

namespace tokendraw::cuda {

template <class... Arguments>
using Kernel = void (*)(Arguments...);
using RowKernel = Kernel<Job, Schedule>;

// Rows of whole groups on 16-byte boundaries have kernels of their own.
inline bool is_aligned(const Matrix& rows) {
  return (reinterpret_cast<uintptr_t>(rows.data) | rows.stride) % 16 == 0 && rows.vocab % kGroup == 0;
}

template <Dtype kDtype>
RowKernel draw_kernel_for(const Job& job);

RowKernel row_kernel(const Job& job);
Kernel<training::MeasureJob> row_kernel(const training::MeasureJob& job);
Kernel<training::GradientJob> row_kernel(const training::GradientJob& job);
Kernel<screening::RoundJob> screening_kernel(const screening::RoundJob& job);
Kernel<screening::SettleJob, int> screening_kernel(const screening::SettleJob& job);  // and the size of a cluster
Kernel<screening::DeepenJob> screening_kernel(const screening::DeepenJob& job);
Kernel<screening::DenseJob> screening_kernel(const screening::DenseJob& job);
Kernel<int32_t*, int64_t> clearing_kernel();
Kernel<Job> accepting_kernel();
Kernel<CommitJob> committing_kernel();
Kernel<InstallJob> installing_kernel();

// Which kernel commits a job's results. A launch of its own costs the host time, which matters only in a small batch.
enum class Committer { kNone, kRows, kAcceptance, kOwnLaunch };
// With more rows of a real vocabulary, the GPU takes longer than the host does for both launches.
constexpr int kMostCommittingRows = 128;

TD_HOST_DEVICE Committer committer_of(const Job& job) {
  if (job.options.commit == Commit::kNothing) return Committer::kNone;
  if (job.task == Task::kVerify) return Committer::kAcceptance;
  return job.batch.requests <= kMostCommittingRows ? Committer::kRows : Committer::kOwnLaunch;
}

}  // namespace tokendraw::cuda

// The kernels, as the launcher sees them.
#pragma once

#include "common/install.h"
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
Kernel<int32_t*, int64_t> clearing_kernel();
Kernel<Job> accepting_kernel();
Kernel<CommitJob> committing_kernel();
Kernel<InstallJob> installing_kernel();

}  // namespace tokendraw::cuda

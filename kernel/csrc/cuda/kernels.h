// The kernels, as the launcher sees them.
#pragma once

#include "cuda/layout.h"

namespace tokendraw::cuda {

template <class... Arguments>
using Kernel = void (*)(Arguments...);
using RowKernel = Kernel<Job, Schedule>;

template <Dtype kDtype>
RowKernel draw_kernel_for(const Job& job);

RowKernel row_kernel(const Job& job);
Kernel<Job> accepting_kernel();
Kernel<CommitJob> committing_kernel();

}  // namespace tokendraw::cuda

// Chooses a training kernel for a job.
#include "cuda/launch/kernels.h"
#include "cuda/training/gradient_kernel.cuh"
#include "cuda/training/measure_kernel.cuh"

namespace tokendraw::cuda {
namespace {

bool is_aligned(const training::Rows& rows, int tokens) {
  uintptr_t bits = reinterpret_cast<uintptr_t>(rows.data);
  for (int axis = 0; axis < rows.axes; ++axis) bits |= rows.strides[axis];
  return bits % sizeof(uint4) == 0 && tokens % kGroup == 0;
}

// Calls `choose` with the dtype as a constant.
template <class Choose>
auto for_dtype(Dtype dtype, Choose choose) {
  if (dtype == Dtype::kF32) return choose(std::integral_constant<Dtype, Dtype::kF32>{});
  if (dtype == Dtype::kF16) return choose(std::integral_constant<Dtype, Dtype::kF16>{});
  return choose(std::integral_constant<Dtype, Dtype::kBF16>{});
}

template <class Reader>
Kernel<training::MeasureJob> measure_kernel_for(const training::MeasureJob& job) {
  return job.out.entropy ? measure_kernel<Reader, true> : measure_kernel<Reader, false>;
}

}  // namespace

Kernel<training::MeasureJob> row_kernel(const training::MeasureJob& job) {
  return for_dtype(job.in.logits.dtype, [&](auto dtype) {
    return is_aligned(job.in.logits, job.in.tokens) ? measure_kernel_for<Reader<dtype.value, true>>(job)
                                                    : measure_kernel_for<Reader<dtype.value, false>>(job);
  });
}

Kernel<training::GradientJob> row_kernel(const training::GradientJob& job) {
  const bool aligned = is_aligned(job.in.logits, job.in.tokens) && is_aligned(job.out, job.out.width);
  return for_dtype(job.out.dtype, [&](auto dtype) -> Kernel<training::GradientJob> {
    return aligned ? gradient_kernel<dtype.value, true> : gradient_kernel<dtype.value, false>;
  });
}

}  // namespace tokendraw::cuda

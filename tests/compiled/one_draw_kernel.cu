// One of the 18 draw kernels, which is as many as a test run has time to compile for every architecture. All start with
// the same `begin_row`, but in this one a __ldg moves above the wait when Hopper's PTX is compiled for sm_120.
#include "cuda/kernels/draw_kernel.cuh"
#include "cuda/training/gradient_kernel.cuh"
#include "cuda/training/measure_kernel.cuh"

namespace tokendraw::cuda {

RowKernel one_draw_kernel() { return draw_kernel<Reader<Dtype::kBF16, true>, Level::kEdited>; }

// Likewise one of each of the kernels for training.
Kernel<training::MeasureJob> one_measure_kernel() { return measure_kernel<Reader<Dtype::kBF16, true>, true>; }
Kernel<training::GradientJob> one_gradient_kernel() { return gradient_kernel<Dtype::kBF16, true>; }

}  // namespace tokendraw::cuda

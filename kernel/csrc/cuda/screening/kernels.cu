// The screened head's kernels, but for the one that bounds, which is in Triton.
#include "common/screening/round.h"
#include "common/screening/settle.h"
#include "cuda/launch/kernels.h"
#include "cuda/screening/settling_cta.cuh"

namespace tokendraw::cuda {
namespace {

using namespace screening;

__global__ void __launch_bounds__(kRoundThreads) round_kernel(const __grid_constant__ RoundJob job) {
  await_earlier_kernels();
  round_state(job, blockIdx.x, Cta<kRoundThreads>());
}

__global__ void __launch_bounds__(kSettleThreads) settle_kernel(const __grid_constant__ SettleJob job) {
  __shared__ uint4 shared[(sizeof(SharedState) + sizeof(uint4) - 1) / sizeof(uint4)];  // it has a constructor
  await_earlier_kernels();
  settle_cell(job, blockIdx.x, SettlingCta(), *reinterpret_cast<SharedState*>(shared));
}

// A warp takes a few tokens through all the rows, so the weight is read from memory once.
template <int kRows, int kSteps, class Columns>
TD_DEVICE void compute_dense(const DenseJob& job, int count, Columns columns) {
  constexpr int kTokens = 4, kWarps = kDenseThreads / kWarpSize;
  const Product& product = job.product;
  for (int first = (blockIdx.x * kWarps + uniform_warp()) * kTokens; first < product.tokens;
       first += gridDim.x * kWarps * kTokens) {
    int ids[kTokens], rows[kRows];
    for (int i = 0; i < kTokens; ++i) ids[i] = lesser(first + i, product.tokens - 1);
    for (int place = 0; place < count; place += kRows) {
      for (int j = 0; j < kRows; ++j) rows[j] = job.row(lesser(place + j, count - 1));
      const float dot = warp_dots<kSteps>(product, columns, ids, rows);
      const int id = first + lane() % kTokens, j = lane() / kTokens;
      if (id >= product.tokens || j >= lesser(kRows, count - place)) continue;
      product.logits[int64_t(pick(rows, j)) * product.tokens + id] = with_bias(product, id, dot);
    }
  }
}

__global__ void __launch_bounds__(kDenseThreads, kDenseCtasPerSm) dense_kernel(const __grid_constant__ DenseJob job) {
  await_earlier_kernels();
  const int count = job.size();
  if (!count) return;
  with_columns(job.product, [&](auto columns) {
    // One row is bound by memory, and spends its registers on loads.
    count == 1 ? compute_dense<1, 4>(job, count, columns) : compute_dense<4, 1>(job, count, columns);
  });
}

}  // namespace

Kernel<RoundJob> rounding_kernel() { return round_kernel; }
Kernel<SettleJob> settling_kernel() { return settle_kernel; }
Kernel<DenseJob> dense_logits_kernel() { return dense_kernel; }

}  // namespace tokendraw::cuda

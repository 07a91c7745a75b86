// The screened head's kernels, but for the one that bounds, which is in Triton.
#include "common/screening/deepen.h"
#include "common/screening/round.h"
#include "cuda/kernels/read_settings.cuh"
#include "cuda/launch/kernels.h"
#include "cuda/screening/settling_cta.cuh"

namespace tokendraw::cuda {
namespace {

using namespace screening;

__global__ void __launch_bounds__(kRoundThreads) round_kernel(const __grid_constant__ RoundJob job) {
  constexpr int kSectorColumns = 8;
  admit_next_kernel();  // which prefetches weights until this one is done
  for (int column = thread() * kSectorColumns; column < job.width; column += kRoundThreads * kSectorColumns) {
    prefetch(job.hidden[blockIdx.x] + column * size_of(job.hidden.dtype));
    prefetch(job.copy.mean_row + column), prefetch(job.copy.mean_state + column);
    prefetch(job.copy.column_scales + column);
  }
  await_earlier_kernels();
  round_state(job, blockIdx.x, Cta<kRoundThreads>());
}

// One warp reads the settings, and another the slot.
TD_DEVICE void open_cell(const Job& draw, int cell, SharedState& shared) {
  const int index = cell / draw.batch.columns, column = cell % draw.batch.columns;
  if (uniform_warp() > 1) return;
  const Request request = draw.batch.row_starts ? packed_rows(draw, index) : even_rows(draw.batch, index);
  if (uniform_warp() == 0) {
    const Column setting = draw.settings[lesser(lane(), kCommonSettingCount - 1)];
    const Presence presence = read_settings</*kFull=*/true>(draw, request, column, setting, shared.row);
    if (lane() == 0) shared.presence = presence, shared.index = int(request.first_row) + column;
  } else if (lane() == 0) {
    place_row(draw, request, column, shared.row);
    if (!draw.batch.slots) return open_without_slot(draw, shared.row);
    const Request slotted = with_slot(draw, request);
    if (slotted.presence != Presence::kLive) return;
    open_slot(draw, slotted, draw.pool.rules[slotted.index], draw.pool.positions[slotted.index], column, shared.row);
  }
}

// Fetching an instruction for the first time takes longer than all the warps do to run it. So two warps that would only
// wait call the longest functions, whose results are never used.
template <class Columns>
TD_DEVICE void rehearse(const Product& product, int cell, SharedState& shared) {
  if (uniform_warp() == 2) {
    if (lane() == 0) shared.list[0] = ranked(0.0f, 0);
    __syncwarp();
    compute_share<kSettleTokens, Columns>(product, lesser(cell, product.rows - 1), shared.list, 0, 1, 1);
  }
  if (uniform_warp() == 3) {
    const float x = float(lane());  // constants would let the compiler work it out
    shared.list[1 + lane()] = key_of(score_of({blockIdx.x, blockIdx.y}, {x, x}, lane(), x));
  }
}

// Alone among the kernels, it reads memory before it waits. It starts only when the product has, which has waited for
// `round_kernel`, and that for all before it. So only the bounds can still be on their way.
template <class Columns>
__global__ void __launch_bounds__(kSettleThreads, 1) settle_kernel(const __grid_constant__ SettleJob job, int cluster) {
  using Threads = SettlingCta<kSettleThreads, kSettleTokens, Columns>;
  __shared__ uint4 memory[(sizeof(SharedState) + sizeof(uint4) - 1) / sizeof(uint4)];  // it has a constructor
  __shared__ Helpers helpers;
  SharedState& shared = *reinterpret_cast<SharedState*>(memory);
  const int cell = blockIdx.x / cluster;
  const bool is_helper = blockIdx.x % cluster;
  admit_next_kernel();
  see_finished_kernels();
  if (!is_helper) open_cell(job.draw, cell, shared);
  rehearse<Columns>(job.dense.product, cell, shared);
  helpers.init(cluster, shared.list);
  if (is_helper) {
    helpers.serve(
        [&](int row, Ranked* entries, int count) { Threads().compute(job.dense.product, row, entries, count); });
  } else {
    settle_cell(job, cell, Threads{{}, &helpers}, shared);
    helpers.dismiss();
  }
  await_earlier_kernels();  // the next kernel waits only for this one
}

template <class Columns>
__global__ void __launch_bounds__(kWaveThreads, kWaveCtasPerSm) deepen_kernel(const __grid_constant__ DeepenJob job) {
  __shared__ Part shared;
  admit_next_kernel();
  await_earlier_kernels();
  const int doubts = job.doubts.size();
  if (!doubts) return;
  const int parts = greater(int(gridDim.x) / doubts, Part::least_in_row(job));
  for (int64_t i = blockIdx.x; i < int64_t(doubts) * parts; i += gridDim.x) {
    deepen(job, job.doubts[i % doubts], int(i / doubts), parts, SettlingCta<kWaveThreads, kDeepenTokens, Columns>(),
           shared);
  }
}

// A warp takes a few tokens through all the rows, so the weight is read from memory once.
template <int kRows, int kBytes, class Columns>
TD_DEVICE void compute_dense(const DenseJob& job, int count) {
  constexpr int kTokens = 4, kWarps = kWaveThreads / kWarpSize;
  const Product& product = job.product;
  for (int first = (blockIdx.x * kWarps + uniform_warp()) * kTokens; first < product.tokens;
       first += gridDim.x * kWarps * kTokens) {
    int ids[kTokens], rows[kRows];
    for (int i = 0; i < kTokens; ++i) ids[i] = lesser(first + i, product.tokens - 1);
    for (int place = 0; place < count; place += kRows) {
      for (int j = 0; j < kRows; ++j) rows[j] = job.row(lesser(place + j, count - 1));
      const float dot = warp_dots<kBytes, Columns>(product, ids, rows);
      const int id = first + lane() % kTokens, j = lane() / kTokens;
      if (id >= product.tokens || j >= lesser(kRows, count - place)) continue;
      product.logits[int64_t(pick(rows, j)) * product.tokens + id] = with_bias(product, id, dot);
    }
  }
}

template <class Columns>
__global__ void __launch_bounds__(kWaveThreads, kWaveCtasPerSm) dense_kernel(const __grid_constant__ DenseJob job) {
  admit_next_kernel();
  await_earlier_kernels();
  const int count = job.size();
  // One row is bound by memory, and spends its registers on loads.
  if (count) count == 1 ? compute_dense<1, 64, Columns>(job, count) : compute_dense<4, 8, Columns>(job, count);
}

}  // namespace

Kernel<RoundJob> screening_kernel(const RoundJob&) { return round_kernel; }

Kernel<SettleJob, int> screening_kernel(const SettleJob& job) {
  return with_columns(job.dense.product,
                      [](auto columns) -> Kernel<SettleJob, int> { return settle_kernel<decltype(columns)>; });
}

Kernel<DeepenJob> screening_kernel(const DeepenJob& job) {
  return with_columns(job.dense.product,
                      [](auto columns) -> Kernel<DeepenJob> { return deepen_kernel<decltype(columns)>; });
}

Kernel<DenseJob> screening_kernel(const DenseJob& job) {
  return with_columns(job.product, [](auto columns) -> Kernel<DenseJob> { return dense_kernel<decltype(columns)>; });
}

}  // namespace tokendraw::cuda

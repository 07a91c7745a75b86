// The GPU's side of common/training/gradient.h.
#pragma once

#include <cuda_bf16.h>

#include "common/training/gradient.h"
#include "cuda/training/allowed.cuh"
#include "cuda/training/layout.h"

namespace tokendraw::cuda {

// `kAligned` promises whole groups on 16-byte boundaries, in the logits and in the output.
template <Dtype kDtype, bool kAligned>
struct GradientSweep {
  using Logits = Reader<kDtype, kAligned>;
  static constexpr int kGroupsAtOnce = Logits::kStripsPerRun;

  // Each thread writes only the tokens that it has read, so the output may be the logits.
  TD_DEVICE void write(const TrainingRow& row, const training::RowGradient& gradient, char* out) const {
    if ((row.is_whole() || row.is_listed()) && !gradient.has_cap()) {
      sweep(row, out, [&](int, float x) { return gradient.swept</*kMayHaveCap=*/false>(x, true); });
    } else {
      sweep(row, out, [&](int column, float x) { return gradient.swept(x, row.is_within_edge(column, x)); });
    }
  }

  TD_DEVICE void clear(char* out, Dtype, int begin, int end) const {
    constexpr int kStep = kAligned ? kGroup : 1;
    for (int column = begin + thread() * kStep; column < end; column += kGradientThreads * kStep) {
      kAligned ? store(out, group_of(column), end, Group{}) : write_logit(out, kDtype, column, 0.0f);
    }
  }

 private:
  template <class Gradient>
  TD_DEVICE static void sweep(const TrainingRow& row, char* out, Gradient gradient) {
    const Logits logits{row.data, row.tokens};
    typename Logits::Loading ahead[kGroupsAtOnce];
    logits.template load_every<kGradientThreads>(thread(), ahead);
    for (int first = thread(); first * kGroup < row.tokens; first += kGroupsAtOnce * kGradientThreads) {
      Packed<kDtype> packed[kGroupsAtOnce];
      for (int step = 0; step < kGroupsAtOnce; ++step) packed[step] = logits.arrived(ahead[step]);
      logits.template load_every<kGradientThreads>(first + kGroupsAtOnce * kGradientThreads, ahead);
      TD_UNROLLED
      for (int step = 0; step < kGroupsAtOnce; ++step) {
        const int group = first + step * kGradientThreads;
        if (group * kGroup >= row.tokens) break;
        Group x = allowed(row, group, packed[step].unpack());
        TD_UNROLLED
        for (int i = 0; i < kGroup; ++i) x[i] = gradient(group * kGroup + i, x[i]);
        store(out, group, row.tokens, x);
      }
    }
  }

  TD_DEVICE static Packed<kDtype> pack(const Group& x) {
    Packed<kDtype> packed;
    TD_UNROLLED
    for (int i = 0; i < packed.kWords; ++i) {
      if constexpr (kDtype == Dtype::kF32) {
        packed.words[i] = bit_cast<uint32_t>(x[i]);
      } else if constexpr (kDtype == Dtype::kF16) {
        packed.words[i] = bit_cast<uint32_t>(__floats2half2_rn(x[2 * i], x[2 * i + 1]));
      } else {
        packed.words[i] = bit_cast<uint32_t>(__floats2bfloat162_rn(x[2 * i], x[2 * i + 1]));
      }
    }
    return packed;
  }

  TD_DEVICE static void store(char* out, int group, int end, const Group& x) {
    using Item = std::conditional_t<kAligned, uint4, std::conditional_t<kDtype == Dtype::kF32, uint32_t, uint16_t>>;
    constexpr int kItems = Logits::kGroupBytes / sizeof(Item);
    const Packed<kDtype> packed = pack(x);
    Item items[kItems];
    memcpy(items, packed.words, sizeof(items));
    TD_UNROLLED
    for (int i = 0; i < kItems; ++i) {
      if (kAligned || group * kGroup + i < end) reinterpret_cast<Item*>(out)[group * kItems + i] = items[i];
    }
  }
};

template <Dtype kDtype, bool kAligned>
__global__ void __launch_bounds__(kGradientThreads, kGradientCtasPerSm)
    gradient_kernel(const __grid_constant__ training::GradientJob job) {
  __shared__ training::PartialSums partial;
  await_earlier_kernels();
  const GradientSweep<kDtype, kAligned> sweep;
  const int index = job.in.rows - 1 - blockIdx.x;  // the last rows are the likeliest to be in the L2 cache
  training::differentiate_row(job, index, {thread(), kGradientThreads}, sweep, partial);
}

}  // namespace tokendraw::cuda

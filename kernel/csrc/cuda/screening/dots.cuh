// Exact products by a warp, in the order that common/screening/arithmetic.h fixes. A lane has four neighbouring partial
// sums.
#pragma once

#include "common/screening/arithmetic.h"
#include "cuda/scan/group.cuh"

namespace tokendraw::cuda {

using screening::Product;

constexpr int kStepColumns = screening::kPartialSums, kLaneColumns = kStepColumns / kWarpSize;
static_assert(kLaneColumns == sizeof(float4) / sizeof(float));

// A lane's columns of a weight or a state, in one load: those from `column` on, some steps further. With
// the step apart, the compiler works out one address for all.
template <Dtype kDtype>
struct AlignedColumns {
  using Weights = std::conditional_t<kDtype == Dtype::kF32, float4, uint2>;

  TD_DEVICE static Weights of_weight(const Product& product, int id, int column, int step) {
    const char* first = product.weight[id] + uint32_t(column) * size_of(kDtype);
    return load_global(reinterpret_cast<const Weights*>(first) + step * kWarpSize);
  }

  TD_DEVICE static float4 of_state(const Product& product, int row, int column, int step) {
    const float* first = product.states + int64_t(row) * product.width + uint32_t(column);
    return load_global(reinterpret_cast<const float4*>(first) + step * kWarpSize);
  }

  TD_DEVICE static float4 widen(float4 weights) { return weights; }

  TD_DEVICE static float4 widen(uint2 words) {
    const float2 low = Packed<kDtype>::widen(words.x), high = Packed<kDtype>::widen(words.y);
    return {low.x, low.y, high.x, high.y};
  }
};

// The same at any alignment and width.
struct AnyColumns {
  using Weights = float4;

  TD_DEVICE static float4 of_weight(const Product& product, int id, int column, int step) {
    return load(product.weight[id], product.weight.dtype, column + step * kStepColumns, product.width);
  }

  TD_DEVICE static float4 of_state(const Product& product, int row, int column, int step) {
    return load(product.states + int64_t(row) * product.width, Dtype::kF32, column + step * kStepColumns,
                product.width);
  }

  TD_DEVICE static float4 widen(float4 weights) { return weights; }

 private:
  TD_DEVICE static float4 load(const void* row, Dtype dtype, int column, int width) {
    const auto at = [&](int i) { return column + i < width ? read_logit(row, dtype, column + i) : 0.0f; };
    return {at(0), at(1), at(2), at(3)};
  }
};

// Calls `use` with the one that suits.
template <class Use>
auto with_columns(const Product& product, Use use) {
  const screening::Rows& weight = product.weight;
  const bool is_aligned =
      product.width % kLaneColumns == 0 && reinterpret_cast<uintptr_t>(product.states) % sizeof(float4) == 0 &&
      (reinterpret_cast<uintptr_t>(weight.data) | weight.stride) % (kLaneColumns * size_of(weight.dtype)) == 0;
  if (!is_aligned) return use(AnyColumns{});
  if (weight.dtype == Dtype::kBF16) return use(AlignedColumns<Dtype::kBF16>{});
  if (weight.dtype == Dtype::kF16) return use(AlignedColumns<Dtype::kF16>{});
  return use(AlignedColumns<Dtype::kF32>{});
}

// Adds `kSteps` columns to each partial sum, with all their weights in flight at once. More than one takes the whole
// warp.
template <int kSteps, class Columns, int kTokens, int kRows>
TD_DEVICE void add_products(const Product& product, const int (&ids)[kTokens], const int (&rows)[kRows], int column,
                            float4 (&partial)[kRows * kTokens]) {
  typename Columns::Weights weights[kSteps][kTokens];
  TD_UNROLLED
  for (int step = 0; step < kSteps; ++step) {
    for (int i = 0; i < kTokens; ++i) weights[step][i] = Columns::of_weight(product, ids[i], column, step);
  }
  if (kSteps > 1) __syncwarp();  // or the compiler puts off some loads until the first are back
  TD_UNROLLED
  for (int step = 0; step < kSteps; ++step) {
    TD_UNROLLED
    for (int j = 0; j < kRows; ++j) {
      const float4 h = Columns::of_state(product, rows[j], column, step);
      TD_UNROLLED
      for (int i = 0; i < kTokens; ++i) {
        float4 &sum = partial[j * kTokens + i], w = Columns::widen(weights[step][i]);
        sum = {fmaf(w.x, h.x, sum.x), fmaf(w.y, h.y, sum.y), fmaf(w.z, h.z, sum.z), fmaf(w.w, h.w, sum.w)};
      }
    }
  }
}

// The `tree_sum` of `sums[lane() % kCount]`. Neighbours split the work, so it takes far fewer shuffles than all would.
template <int kGap = 1, int kCount>
TD_DEVICE float own_tree_sum(const float (&sums)[kCount]) {
  if constexpr (kGap == kWarpSize) {
    return sums[0];
  } else {
    float pairs[(kCount + 1) / 2];
    TD_UNROLLED
    for (int i = 0; i < kCount; i += 2) {
      const float even = sums[i], odd = sums[(i + 1) % kCount];
      pairs[i / 2] = (lane() & kGap ? odd : even) + __shfl_xor_sync(kWholeWarp, lane() & kGap ? even : odd, kGap);
    }
    return own_tree_sum<2 * kGap>(pairs);
  }
}

// Returns the product of `ids[i]` and `rows[j]` in lane j * kTokens + i. A lane has up to `kBytes` of each token's
// weights in flight.
template <int kBytes, class Columns, int kTokens, int kRows>
TD_DEVICE float warp_dots(const Product& product, const int (&ids)[kTokens], const int (&rows)[kRows]) {
  constexpr int kSteps = (kBytes - 1) / sizeof(typename Columns::Weights) + 1;
  float4 partial[kRows * kTokens] = {};
  int first = 0;
  const auto add_while_whole = [&](auto steps) {
    TD_ROLLED
    for (; first + steps.value * kStepColumns <= product.width; first += steps.value * kStepColumns) {
      add_products<steps.value, Columns>(product, ids, rows, first + lane() * kLaneColumns, partial);
    }
  };
  if constexpr (kSteps > 1) add_while_whole(std::integral_constant<int, kSteps>());
  if constexpr (kSteps > 4) add_while_whole(std::integral_constant<int, 4>());
  TD_ROLLED
  for (int column = first + lane() * kLaneColumns; column < product.width; column += kStepColumns) {
    add_products<1, Columns>(product, ids, rows, column, partial);
  }

  float sums[kRows * kTokens];
  TD_UNROLLED
  for (int i = 0; i < kRows * kTokens; ++i) sums[i] = (partial[i].x + partial[i].y) + (partial[i].z + partial[i].w);
  return own_tree_sum(sums);
}

}  // namespace tokendraw::cuda

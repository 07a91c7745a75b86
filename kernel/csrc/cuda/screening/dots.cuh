// Exact products by a warp, in the order that common/screening/arithmetic.h fixes. A lane has four neighbouring partial
// sums.
#pragma once

#include "common/screening/arithmetic.h"
#include "cuda/scan/group.cuh"

namespace tokendraw::cuda {

using screening::Product;

constexpr int kLaneColumns = screening::kPartialSums / kWarpSize;
static_assert(kLaneColumns == sizeof(float4) / sizeof(float));

// A lane's columns of a weight or a state, in one load.
template <Dtype kDtype>
struct AlignedColumns {
  TD_DEVICE static float4 of_weight(const Product& product, int id, int column) {
    if constexpr (kDtype == Dtype::kF32) {
      return load_global(reinterpret_cast<const float4*>(product.weight[id]) + column / kLaneColumns);
    } else {
      const uint2 words = load_global(reinterpret_cast<const uint2*>(product.weight[id]) + column / kLaneColumns);
      const float2 low = Packed<kDtype>::widen(words.x), high = Packed<kDtype>::widen(words.y);
      return {low.x, low.y, high.x, high.y};
    }
  }

  TD_DEVICE static float4 of_state(const Product& product, int row, int column) {
    return load_global(reinterpret_cast<const float4*>(product.states + int64_t(row) * product.width + column));
  }
};

// The same at any alignment and width.
struct AnyColumns {
  TD_DEVICE static float4 of_weight(const Product& product, int id, int column) {
    return load(product.weight[id], product.weight.dtype, column, product.width);
  }

  TD_DEVICE static float4 of_state(const Product& product, int row, int column) {
    return load(product.states + int64_t(row) * product.width, Dtype::kF32, column, product.width);
  }

 private:
  TD_DEVICE static float4 load(const void* row, Dtype dtype, int column, int width) {
    const auto at = [&](int i) { return column + i < width ? read_logit(row, dtype, column + i) : 0.0f; };
    return {at(0), at(1), at(2), at(3)};
  }
};

// Calls `use` with the one that suits.
template <class Use>
TD_DEVICE void with_columns(const Product& product, Use use) {
  const screening::Rows& weight = product.weight;
  const bool is_aligned =
      product.width % kLaneColumns == 0 && reinterpret_cast<uintptr_t>(product.states) % sizeof(float4) == 0 &&
      ((reinterpret_cast<uintptr_t>(weight.data) | weight.stride) & (kLaneColumns * size_of(weight.dtype) - 1)) == 0;
  if (TD_RARELY(!is_aligned)) return use(AnyColumns{});
  if (weight.dtype == Dtype::kBF16) return use(AlignedColumns<Dtype::kBF16>{});
  if (weight.dtype == Dtype::kF16) return use(AlignedColumns<Dtype::kF16>{});
  use(AlignedColumns<Dtype::kF32>{});
}

// Returns the product of `ids[i]` and `rows[j]` in lane j * kTokens + i. `kSteps` loads of each are in flight at once.
template <int kSteps, class Columns, int kTokens, int kRows>
TD_DEVICE float warp_dots(const Product& product, Columns, const int (&ids)[kTokens], const int (&rows)[kRows]) {
  float4 partial[kRows][kTokens] = {};
#pragma unroll kSteps
  for (int column = lane() * kLaneColumns; column < product.width; column += screening::kPartialSums) {
    float4 weights[kTokens];
    TD_UNROLLED
    for (int i = 0; i < kTokens; ++i) weights[i] = Columns::of_weight(product, ids[i], column);
    TD_UNROLLED
    for (int j = 0; j < kRows; ++j) {
      const float4 h = Columns::of_state(product, rows[j], column);
      TD_UNROLLED
      for (int i = 0; i < kTokens; ++i) {
        const float4 w = weights[i], sum = partial[j][i];
        partial[j][i] = {fmaf(w.x, h.x, sum.x), fmaf(w.y, h.y, sum.y), fmaf(w.z, h.z, sum.z), fmaf(w.w, h.w, sum.w)};
      }
    }
  }
  float own = 0;
  TD_UNROLLED
  for (int cell = 0; cell < kRows * kTokens; ++cell) {
    const float4 sums = partial[cell / kTokens][cell % kTokens];
    const float dot = warp_tree_sum((sums.x + sums.y) + (sums.z + sums.w));
    own = lane() == cell ? dot : own;
  }
  return own;
}

}  // namespace tokendraw::cuda

// An exact logit, and the bound on it.
#pragma once

#include "common/screening/job.h"

namespace tokendraw::screening {

// Column j is added to partial sum j % kPartialSums, in rising order and by a fused multiply-add. The partial sums are
// then added as a balanced tree, neighbours first, and the bias last. Changing any of that changes users' results.
constexpr int kPartialSums = 128;

// Adding zero folds -0 into +0, and so a device may pad a row with zeros.
TD_HOST_DEVICE float with_bias(const Product& product, int id, float dot) {
  return (product.bias.data ? dot + read_logit(product.bias[id], product.bias.dtype, 0) : dot) + 0.0f;
}

// Steps and lengths count as at least the first, so that no underflow escapes the slack. Under the second nothing
// overflows, even when the greatest float32 is added to it.
constexpr double kTiny = 0x1p-60, kHuge = 0x1p100;

// What all the float32 roundings of a logit and of its bound can come to, relative to the sizes of their factors.
TD_HOST_DEVICE double rounding_slack(int width) { return (ceil_div(width, kPartialSums) + 64) * 0x1p-23; }

// `dot` is that of their integers. triton_kernels/bounds.py has this line too.
TD_HOST_DEVICE float upper_bound(const Terms& token, const Terms& state, float dot) {
  const float margin = token.residual * state.length + (token.length * state.residual + state.offset);
  return token.step * (state.step * dot) + margin + token.offset;
}

}  // namespace tokendraw::screening

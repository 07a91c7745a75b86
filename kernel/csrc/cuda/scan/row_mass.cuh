// The mass of a whole row, from its chunks' summaries.
#pragma once

#include "cuda/scan/reread.cuh"

namespace tokendraw::cuda {

// A chunk is faint if its maximum weighs less than this, about what a short nucleus's last token does.
constexpr float kFaint = 0x1p-9f;

struct RowMass {
  Mass whole;
  float faint_weight;  // of the faint chunks, roughly. It tells how wide a nucleus is.
};

// This thread's part of it. The last threads go first, since other work is dealt out from the first.
template <bool kWithFaint = false, class View>
TD_DEVICE RowMass own_mass(View view) {
  const Summary summary = view.summary();
  Mass whole = 0;
  float faint = 0;
  TD_ROLLED
  for (int i = kThreads - 1 - thread(), quads = view.share.chunks / kQuad; i < quads; i += kThreads) {
    const float4 maxima = reinterpret_cast<const float4*>(summary.maxima)[i];
    const float4 sums = reinterpret_cast<const float4*>(summary.sums)[i];
    const auto add = [&](float max, float sum) {
      whole += chunk_mass(view.scale, max, sum);
      const float weight = view.scale.weight(View::Scale::anchor(max));
      if (kWithFaint && weight < kFaint) faint = fmaf(weight, sum, faint);
    };
    add(maxima.x, sums.x), add(maxima.y, sums.y), add(maxima.z, sums.z), add(maxima.w, sums.w);
  }
  return {whole, faint};
}

template <bool kWithFaint = false, class View>
TD_DEVICE RowMass row_mass(View view) {
  const RowMass own = own_mass<kWithFaint>(view);
  constexpr float kFixedPoint = 0x1p16f;  // 2^21 faint tokens weigh under 2^12, so this fits 32 bits
  const Pair total = reduce<Sum>(view, {own.whole, uint32_t(own.faint_weight * kFixedPoint)});
  return {total.wide, float(total.narrow) * (1 / kFixedPoint)};
}

}  // namespace tokendraw::cuda

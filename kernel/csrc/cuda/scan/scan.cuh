// What the plain and the full scan share. Either is the one pass over the row, and leaves a maximum, and if asked a
// sum, for each chunk. A scan is started, with `prefetch` or `load`, before the row's settings are known.
#pragma once

#include "cuda/scan/reader.cuh"
#include "cuda/scan/share.cuh"

namespace tokendraw::cuda {

// Over the `kLanes` neighbouring lanes that hold a chunk.
template <int kLanes>
TD_DEVICE float chunk_max(float max, uint32_t active = kWholeWarp) {
  for (int gap = 1; gap < kLanes; gap *= 2) max = max_or_nan(max, __shfl_xor_sync(active, max, gap));
  return max;
}

TD_DEVICE float max_of(const Group& x) {
  return fmaxf(fmaxf(fmaxf(x[0], x[1]), fmaxf(x[2], x[3])), fmaxf(fmaxf(x[4], x[5]), fmaxf(x[6], x[7])));
}

// `scale.depth(x) / kDeepest` for an x of the chunk whose maximum `scale` is at. A scan spends most of its instructions
// on weights, and this saves one in 14: in these units, the product clamps the depth for free. Powers of two scale
// exactly, short of an underflow, where the weight is 1 either way. In a chunk of -inf it is 1 too, but that chunk
// weighs nothing.
TD_DEVICE float relative_depth(LogitScale scale, float x) {
  return __saturatef(fmaf(x, -0.5f / kDeepest, scale.half_max / kDeepest) * (scale.sharpness * kLog2E));
}

// `scale.weight(x)`, likewise.
TD_DEVICE float weight_in_chunk(LogitScale scale, float x) {
  const float depth = relative_depth(scale, x);
  const float rounded = fmaf(depth, -kDeepest, kRounder);
  return exp2_of_parts(rounded, fmaf(depth, -kDeepest, kRounder - rounded));
}

TD_DEVICE float weight_in_chunk(ProbabilityScale scale, float x) { return scale.weight(x); }

template <class Scale>
TD_DEVICE float sum_of(const Group& x, Scale scale) {
  float weights[kGroup];
  for (int i = 0; i < kGroup; ++i) weights[i] = weight_in_chunk(scale, x[i]);
  return group_sum(weights);
}

// What a scan returns: the best chunk so far. A thread meets chunks in rising order, so the first of equals stays.
struct Peak {
  float max = -kInfinity;
  float raw_max = -kInfinity;  // NaN or +inf if any raw value is
  int chunk = 0;

  TD_DEVICE void note(float value, float raw_value, int row_chunk) {
    if (value > max) max = value, chunk = row_chunk;
    raw_max = max_or_nan(raw_max, raw_value);
  }

  TD_DEVICE bool is_finite() const { return raw_max < kInfinity; }
  TD_DEVICE bool is_empty() const { return max == -kInfinity; }

  // The better of two peaks is the maximum of their pairs.
  TD_DEVICE Pair as_pair() const { return {ranked(max, chunk), key_of(raw_max)}; }
  TD_DEVICE static Peak from(Pair pair) {
    return {ranked_value(pair.wide), value_of(pair.narrow), ranked_id(pair.wide)};
  }

  // From each thread's to the row's.
  TD_DEVICE Peak over(Cluster& cluster) const { return from(cluster.reduce<Max>(as_pair())); }
};

}  // namespace tokendraw::cuda

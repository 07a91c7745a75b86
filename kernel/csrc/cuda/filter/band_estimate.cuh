// The band of values in which a cut through many tokens should lie, going by a sample of the row. A wrong estimate
// costs time and changes no result.
#pragma once

#include "cuda/primitives/histogram.cuh"
#include "cuda/scan/reread.cuh"

namespace tokendraw::cuda {

struct Band {
  float top = kInfinity, bottom = -kInfinity;
  float deeper = -kInfinity;  // how far to look next, if the cut is below `bottom`
};

using tokendraw::depth_of;
TD_DEVICE float depth_of(ProbabilityScale scale, float x) { return -quick_log2(scale.weight(x)); }

TD_DEVICE float value_at(LogitScale scale, float max, float depth) {
  return max - __fdividef(depth * (2 * kLn2), scale.sharpness);
}
TD_DEVICE float value_at(ProbabilityScale, float max, float depth) { return max * quick_exp2(-depth); }

// Counts the tokens from `floor` up in evenly spaced chunks, by depth. Returns how many chunks each one stands for.
template <class View>
TD_DEVICE int take_sample(View view, Histogram& histogram, float floor, float step) {
  constexpr int kSampledChunks = 2 * kChunksPerStep;  // both steps' loads are in flight at once
  const int stride = ceil_div(view.share.chunks, kSampledChunks), queued = view.share.chunks / stride;
  if (thread() < queued) view.queue.chunks[thread()] = ChunkIndex(thread() * stride + stride / 2);
  __syncthreads();
  read_queue(view, queued, [&](const QueuedGroup& x) {
    for (float value : x.values) {
      const float bin = fminf(depth_of(view.scale, value) * (1 / step), kBins - 1);
      if (value >= floor) histogram.add(int(bin));
    }
  });
  return stride;
}

// With `kByMass`, `part` is the weight below the cut. Without, it is the number of tokens above it.
template <bool kByMass, class View>
TD_DEVICE Band estimate_band(View view, Histogram& histogram, float floor, float part) {
  // Of depth, from one bin to the next. Weight below a depth of 32 hardly counts, but tokens there still do.
  constexpr float kStep = (kByMass ? 32.0f : 48.0f) / kBins;
  // A sum of sampled tokens of weight w that should be `part` has a standard deviation of about sqrt(part * w). At 3.5
  // of them, under one row in a thousand misses. A bin's middle also misstates a weight, by 5% on average.
  constexpr float kDeviations = 3.5f, kBinningError = kByMass ? 0.05f : 0.0f;
  constexpr int kDeeperBins = 12;  // at least three halvings: a miss is usually a near one

  part = __fdividef(part, float(take_sample(view, histogram, floor, kStep)));
  uint32_t counts[kBinsPerLane] = {};
  histogram.gather<uint32_t>(view.cluster).add_to(counts);  // each warp for itself
  histogram.clear<uint32_t>();

  const int first_bin = kBinsPerLane * lane();
  float weights[kBinsPerLane], own = 0;
  for (int i = 0; i < kBinsPerLane; ++i) {
    weights[i] = kByMass ? quick_exp2(-kStep * (first_bin + i + 0.5f)) : 1.0f;
    own += weights[i] * counts[i];
  }
  float above = warp_prefix_sum(own);
  const float total = __shfl_sync(kWholeWarp, above + own, kLastLane);
  const float goal = kByMass ? greater(total - part, 0.0f) : lesser(part, total);
  int first = kBins - 1, last = 0;  // of the bins that the cut may be in
  for (int i = 0; i < kBinsPerLane; ++i) {
    const float margin = kBinningError * part + kDeviations * quick_sqrt(part * weights[i]);
    if (above - margin <= goal) last = first_bin + i;
    above += weights[i] * counts[i];
    if (above + margin >= goal) first = lesser(first, first_bin + i);
  }
  first = __reduce_min_sync(kWholeWarp, first), last = __reduce_max_sync(kWholeWarp, last);
  const auto top_of = [&](int bin) { return bin < kBins ? value_at(view.scale, view.max, kStep * bin) : -kInfinity; };
  return {top_of(first), top_of(last + 1), top_of(last + 1 + kDeeperBins)};
}

// The temperature has no say in a count, and a low one would push most of the row into the last bin.
template <class View>
TD_DEVICE Band estimate_count_band(View view, Histogram& histogram, float floor, int kept) {
  return estimate_band<false>(View::of(view, view.processed, view.max, kRawSharpness), histogram, floor, float(kept));
}

// A sample says little about the few heavy tokens that are kept, but much about the many light ones that are dropped.
template <class View>
TD_DEVICE Band estimate_mass_band(View view, Histogram& histogram, float floor, Mass dropped) {
  return estimate_band<true>(view, histogram, floor, to_weight(dropped));
}

}  // namespace tokendraw::cuda

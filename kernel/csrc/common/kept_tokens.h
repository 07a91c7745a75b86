// What a filter in filters/ is, and what it may ask about the tokens that the filters before it have kept.
//
// A filter is a struct that derives from `Filter`, holds its settings, and has `Interval keep(const Tokens&)`. Top-k,
// top-p and min-p are not such filters: they are the pipeline's own work, and each device does them in its own way.
#pragma once

#include "common/noise.h"

namespace tokendraw {

// The logits from `floor` to `max`. A token must have `max`, because weights are relative to it.
struct Interval {
  float floor, max;

  TD_HOST_DEVICE bool contains(float x) const { return (x >= floor) & (x <= max); }
};

enum class FilterStage {
  kBeforeTopK,  // later filters take the tokens that it drops for banned
  kAfterMinP
};

// A filter may replace either of these.
struct Filter {
  static constexpr FilterStage kStage = FilterStage::kAfterMinP;

  // Asked once for each row in which the filter's setting is not at its default.
  TD_HOST_DEVICE bool applies(Noise) const { return true; }
};

// What a token adds to two sums. They are integers, so that the order of the additions cannot matter.
struct Amounts {
  uint64_t first, second;
};

struct Totals : Amounts {
  int tokens;
};

// A token's depth is the number of times that the best token's weight halves on the way to its own.
TD_HOST_DEVICE float depth_of(LogitScale scale, float x) { return -scale.log2_weight(x); }

// A key that is greater the nearer a token's depth is to `centre`. The bits of a distance sort as it does.
TD_HOST_DEVICE uint32_t nearness_to(float centre, LogitScale scale, float x) {
  return ~bit_cast<uint32_t>(fabsf(depth_of(scale, x) - centre));
}

// A token's probability is 2^-depth / weight, so the entropy in bits is log2(weight) + mean_depth.
struct Weighing {
  Mass mass;
  float weight, mean_depth;
};

// `Device` makes the passes: cpu/passes.h and cuda/rare/passes.cuh. Each method below that uses it costs one.
template <class Device>
struct KeptTokens {
  Interval kept;
  float temperature;
  LogitScale scale;
  Device device;

  // Adds up `amounts(logit)`.
  template <class AmountsOf>
  TD_HOST_DEVICE Totals sum(AmountsOf amounts) const {
    return device.sum(kept, amounts);
  }

  TD_HOST_DEVICE Weighing weigh() const {
    const Totals totals = sum([scale = scale](float x) {
      const float weight = scale.weight(x);  // the depth may be infinite
      return Amounts{to_mass(weight), to_mass(weight * lesser(depth_of(scale, x), kDeepest))};
    });
    return {totals.first, to_weight(totals.first), to_weight(totals.second) / to_weight(totals.first)};
  }

  // The least logit of a kept token from `floor` up, or the best one's if there is none.
  TD_HOST_DEVICE float least_from(float floor) const {
    return floor > kept.max ? kept.max : device.least({greater(floor, kept.floor), kept.max});
  }

  // The tokens for which those strictly nearer to a depth of `centre` have less mass than `limit`.
  TD_HOST_DEVICE Interval nearest(float centre, Mass limit) const { return device.nearest(kept, scale, centre, limit); }

  // The floor that keeps the tokens of at least this weight.
  TD_HOST_DEVICE float floor_at(float weight) const {
    return weight > 0.0f ? least_logit_with(weight, kept.max, temperature) : kept.floor;
  }

  // Those tokens, and the best in any case.
  TD_HOST_DEVICE Interval at_least(float weight) const { return {floor_at(weight), kept.max}; }
};

}  // namespace tokendraw

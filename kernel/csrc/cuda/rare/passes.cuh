// The passes that the filters of common/filters/ ask for, on the GPU. common/kept_tokens.h defines them. They go over
// the shortlist if there is one, and otherwise over the row.
#pragma once

#include "cuda/filter/shortlist.cuh"

namespace tokendraw::cuda {

// Who goes through a list. Every rank has all of it, but not in the same order.
enum class Sharing {
  kEachWarp,     // for itself, so that it needs no barrier to add up
  kWholeCluster  // once: a rank takes the tokens that it owns
};

template <class View>
struct Passes {
  View view;
  Histogram& histogram;
  const TokenList& list;
  int listed;  // or kNoList

  template <class AmountsOf>
  TD_DEVICE Totals sum(Interval kept, AmountsOf amounts_of) const {
    Pair first{}, second{};
    for_each<Sharing::kEachWarp>(kept, everywhere, [&](float x) {
      const Amounts amounts = amounts_of(x);
      first.wide += amounts.first, second.wide += amounts.second, ++first.narrow;
    });
    first = combine<Sum>(first), second = combine<Sum>(second);
    return {{first.wide, second.wide}, int(first.narrow)};
  }

  TD_DEVICE float least(Interval kept) const {
    float least = kept.max;
    for_each<Sharing::kEachWarp>(kept, everywhere, [&](float x) { least = lesser(least, x); });
    return value_of(~combine<Max>({0, ~key_of(least)}).narrow);
  }

  TD_DEVICE Interval nearest(Interval kept, LogitScale scale, float centre, Mass limit) const {
    constexpr float kFirstRadius = 8;  // a real row has most of its mass within this many halvings of the mean
    const auto within = [=](uint32_t least_nearness) {
      return [=](float max) { return depth_of(scale, max) - centre <= bit_cast<float>(~least_nearness); };
    };
    const Search<Mass> search{~bit_cast<uint32_t>(kInfinity), ~0u, 0, bit_cast<uint32_t>(kFirstRadius), limit, 0};
    const auto add_tokens = [&](auto add, uint32_t from) {
      for_each<Sharing::kWholeCluster>(kept, within(from),
                                       [&](float x) { add(nearness_to(centre, scale, x), token_mass(scale, x)); });
    };
    const uint32_t least_nearness = select(view, histogram, search, add_tokens).key;

    Interval near{kInfinity, -kInfinity};
    for_each<Sharing::kEachWarp>(kept, within(least_nearness), [&](float x) {
      if (nearness_to(centre, scale, x) >= least_nearness) near = {lesser(near.floor, x), greater(near.max, x)};
    });
    const Pair ends = combine<Max>({key_of(near.max), ~key_of(near.floor)});
    return {value_of(~ends.narrow), value_of(uint32_t(ends.wide))};
  }

  template <class Op>
  TD_DEVICE Pair combine(Pair own) const {
    return listed != kNoList ? Op::over_warp(own) : reduce<Op>(view, own);
  }

  TD_DEVICE static bool everywhere(float) { return true; }

  // Without a list, the cluster goes through the row once, and skips a chunk unless `matters(its maximum)`.
  template <Sharing kSharing, class Matters, class Visit>
  TD_DEVICE void for_each(Interval kept, Matters matters, Visit visit) const {
    if (listed != kNoList) {
      constexpr bool kOnce = kSharing == Sharing::kWholeCluster;
      TD_ROLLED
      for (int i = kOnce ? thread() : lane(); i < listed; i += kOnce ? kThreads : kWarpSize) {
        const Ranked token = list.entries()[i];
        if (kOnce && !view.share.owns(ranked_id(token))) continue;
        if (const float x = ranked_value(token); kept.contains(x)) visit(x);
      }
      return;
    }
    const int queued = queue_chunks(view, [&](int, const float (&maxima)[kQuad]) {
      uint32_t chosen = 0;
      for (int i = 0; i < kQuad; ++i) chosen |= uint32_t(maxima[i] >= kept.floor && matters(maxima[i])) << i;
      return chosen;
    });
    read_queue(view, queued, [&](const QueuedGroup& x) {
      for (float value : x.values) {
        if (kept.contains(value)) visit(value);
      }
    });
  }
};

}  // namespace tokendraw::cuda

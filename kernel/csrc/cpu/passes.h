// The passes that the filters of common/filters/ ask for, on the CPU. common/kept_tokens.h defines them.
#pragma once

#include "cpu/filter.h"

namespace tokendraw::cpu {

struct Passes {
  const Values& values;

  template <class AmountsOf>
  Totals sum(Interval kept, AmountsOf amounts_of) const {
    Totals totals{};
    for_each(kept, [&](float x) {
      const Amounts amounts = amounts_of(x);
      totals.first += amounts.first, totals.second += amounts.second, ++totals.tokens;
    });
    return totals;
  }

  float least(Interval kept) const {
    float least = kept.max;
    for_each(kept, [&](float x) { least = lesser(least, x); });
    return least;
  }

  Interval nearest(Interval kept, LogitScale scale, float centre, Mass limit) const {
    const auto nearness = [&](float x) { return nearness_to(centre, scale, x); };
    std::vector<float> candidates;
    for_each(kept, [&](float x) { candidates.push_back(x); });
    const uint32_t least_nearness = Candidates(scale, std::move(candidates)).cut(limit, nearness);
    Interval near{kInfinity, -kInfinity};
    for_each(kept, [&](float x) {
      if (nearness(x) >= least_nearness) near = {lesser(near.floor, x), greater(near.max, x)};
    });
    return near;
  }

  template <class Visit>
  void for_each(Interval kept, Visit visit) const {
    values.for_each_at_least(kept.floor, [&](int, float x) {
      if (x <= kept.max) visit(x);
    });
  }
};

}  // namespace tokendraw::cpu

// Top-p over a whole row. Its cut may stay unknown: it is enough to place the race's leader on one side of it. If the
// settled tokens cannot, up to two steps settle more, and after those the row is in doubt.
#pragma once

#include "common/screening/bounded_row.h"

namespace tokendraw::screening {

enum class Placing { kKept, kDropped, kUnknown };

template <class Threads>
class NucleusSearch {
 public:
  static constexpr int kMostSettled = 1024;  // past that, `deepen` is quicker

  TD_HOST_DEVICE explicit NucleusSearch(const BoundedRow<Threads>& bounds) : bounds_(bounds) {}

  TD_HOST_DEVICE bool has_stepped() const { return steps_; }

  // `betters` is the mass of the settled tokens above the leader. Every bound from `frontier` up has been settled.
  TD_HOST_DEVICE Placing place(float leader, Mass betters, LogitScale scale, float frontier) {
    const float top_p = bounds_.row().top_p;
    const Mass settled = bounds_.settled_mass(scale, -kInfinity);
    const auto drops_with = [&](Mass unsettled) { return MassRange{settled, unsettled}.surely_drops(top_p, betters); };
    may_drop_next_ = false;
    if (MassRange{settled}.surely_keeps(top_p, betters)) return leader >= frontier ? Placing::kKept : Placing::kUnknown;
    if (drops_with(bounds_.rough_mass_under(scale, frontier))) return Placing::kDropped;
    if (!steps_) return Placing::kUnknown;  // the first step is quicker than weighing the row, and often enough
    if (weighed_under_ != frontier) unsettled_ = bounds_.mass_under(scale, frontier), weighed_under_ = frontier;
    may_drop_next_ = drops_with(unsettled_ / kHopedShrinking);
    return drops_with(unsettled_) ? Placing::kDropped : Placing::kUnknown;
  }

  // After `place` has failed: the floor of the next step, or +inf if none is worth taking.
  TD_HOST_DEVICE float step(float leader, float frontier) {
    if (++steps_ > 2) return kInfinity;
    const float floor = lesser(bounds_.nth_bound(steps_ == 1 ? kFirstReach : kSecondReach), frontier);
    return steps_ == 1 || leader >= floor || may_drop_next_ ? floor : kInfinity;
  }

 private:
  // Each step settles at least so many tokens. The second comes to about twice that, and so to nearly `kMostSettled`.
  static constexpr int kFirstReach = 64, kSecondReach = 384;
  static constexpr int kHopedShrinking = 4;  // of the unsettled mass, by the second step

  const BoundedRow<Threads>& bounds_;
  int steps_ = 0;
  Mass unsettled_ = 0;
  float weighed_under_ = kInfinity;
  bool may_drop_next_ = false;
};

}  // namespace tokendraw::screening

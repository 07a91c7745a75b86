// Top-k, top-p and min-p on the CPU. Each is a floor on the value.
#pragma once

#include <functional>

#include "cpu/values.h"

namespace tokendraw::cpu {

// The n-th greatest of `values`, which it reorders, or `floor` if that is greater or there are too few.
inline float nth_greatest(std::vector<float>& values, int n, float floor) {
  if (size_t(n) > values.size()) return floor;
  std::nth_element(values.begin(), values.begin() + n - 1, values.end(), std::greater<>());
  return greater(values[n - 1], floor);
}

// A floor with at least n tokens at or above it, found without looking at tokens. The chunks are dealt into piles, and
// n piles' maxima are n different tokens. Dealing parts the best chunks, which tend to be neighbours.
inline float bound(const Values& values, int n, float floor) {
  // With four piles for each, few of the n best chunks share one, and the floor lets in about a seventh more.
  constexpr int kPilesPerToken = 4;
  const int chunks = values.chunks();
  if (n > chunks) return floor;
  const int piles = lesser(kPilesPerToken * n, chunks);
  std::vector<float> tops(piles, -kInfinity);
  for (int first = 0; first < chunks; first += piles) {
    const float* maxima = values.maxima() + first;
    for (int i = 0; i < lesser(piles, chunks - first); ++i) tops[i] = greater(tops[i], maxima[i]);
  }
  return nth_greatest(tops, n, floor);
}

// Values with their weights, which are worked out once, in a loop that the compiler vectorises.
class Candidates {
 public:
  template <class Scale>
  Candidates(Scale scale, std::vector<float> values) : values_(std::move(values)), weights_(values_.size()) {
    std::transform(values_.begin(), values_.end(), weights_.begin(), [scale](float x) { return scale.weight(x); });
  }

  int count() const { return int(values_.size()); }

  Mass mass() const {
    Mass mass = 0;
    for (float weight : weights_) mass += to_mass(weight);
    return mass;
  }

  // The least `key(x)` for which the values with a greater key have less than `limit`. There must be some values.
  // Each round keeps one bin of them.
  template <class Key>
  uint32_t cut(Mass limit, Key key) && {
    constexpr uint32_t kBins = 1024;  // 8 KB, which stays in the L1 cache, and at most four rounds for 32-bit keys
    for (;;) {
      uint32_t least = ~0u, most = 0;
      for (float x : values_) least = lesser(least, key(x)), most = greater(most, key(x));
      if (least >= most) return least;
      int shift = 0;
      while ((most - least) >> shift >= kBins) ++shift;
      const auto bin_of = [&](float x) { return (most - key(x)) >> shift; };
      Mass bins[kBins] = {};
      for (int i = 0; i < count(); ++i) bins[bin_of(values_[i])] += to_mass(weights_[i]);
      uint32_t bin = 0;
      while (bin < (most - least) >> shift && bins[bin] < limit) limit -= bins[bin++];
      keep_if([&](float x) { return bin_of(x) == bin; });
    }
  }

 private:
  template <class Test>
  void keep_if(Test test) {
    int kept = 0;
    for (int i = 0; i < count(); ++i) {
      if (test(values_[i])) values_[kept] = values_[i], weights_[kept++] = weights_[i];
    }
    values_.resize(kept), weights_.resize(kept);
  }

  std::vector<float> values_, weights_;
};

// What the three leave.
template <class Scale>
float find_floor(const Row& row, const Values& values, Mass row_mass) {
  const Scale scale = Scale::at(values.max(), row.sharpness);
  const float least = row.least_kept<Scale>(values.max());
  float floor = row.top_p_before_min_p ? Scale::kLowest : least;
  if (row.top_k) {
    std::vector<float> candidates = values.at_least(bound(values, row.top_k, floor));
    floor = nth_greatest(candidates, row.top_k, floor);
  }
  if (!row.has_top_p) return floor;

  // A nucleus of the whole row is usually small, so look at a few tokens first. Each try looks at so many more that
  // the earlier ones add little to its cost.
  constexpr int kFirstReach = 64, kGrowth = 8;
  const bool whole_row = row.top_p_on_whole_row;
  for (int reach = kFirstReach;; reach *= kGrowth) {
    const float from = whole_row ? bound(values, reach, floor) : floor;
    Candidates candidates(scale, values.at_least(from));
    const Mass mass = candidates.mass();
    const Mass limit = top_p_limit(row.top_p, whole_row ? row_mass : mass);
    if (mass < limit && from != floor) continue;
    return greater(value_of(std::move(candidates).cut(limit, [](float x) { return key_of(x); })), least);
  }
}

template <class Scale>
KeptSet measure(const Row& row, const Values& values, float floor, Mass row_mass) {
  if (!row.filtered) return {floor, values.count_at_least(floor), row_mass};
  const Candidates kept(Scale::at(values.max(), row.sharpness), values.at_least(floor));
  return {floor, kept.count(), kept.mass()};
}

template <class Scale>
Mass row_mass_if_needed(const Row& row, const Values& values, bool needs_kept_set) {
  return row.needs_row_mass(needs_kept_set) ? values.row_mass(Scale::at(values.max(), row.sharpness)) : 0;
}

}  // namespace tokendraw::cpu

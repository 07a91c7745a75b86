// Ranks all the m ids that a row scores, in time V log m + m log m. A level is one of the ids' distinct values.
#pragma once

#include <numeric>

#include "cpu/scanned_row.h"

namespace tokendraw::cpu {

// `std::lower_bound` for each of `xs`. The searches advance together and without branches, so that their loads overlap.
inline void count_levels_below(const std::vector<float>& levels, const float* xs, int count, int* below) {
  std::fill_n(below, count, 0);
  for (int left = int(levels.size()); left; left /= 2) {
    const int middle = (left - 1) / 2;
    for (int i = 0; i < count; ++i) below[i] += (levels[below[i] + middle] < xs[i]) * (middle + 1);
  }
}

// `levels` must ascend.
inline std::vector<int> betters_of_levels(const Values& values, const std::vector<float>& levels) {
  // A vector pass costs a token so much less than a search does that this many are quicker.
  constexpr size_t kMostVectorPasses = 64;
  std::vector<int> betters(levels.size());
  if (levels.size() <= kMostVectorPasses) {
    for (size_t i = 0; i < levels.size(); ++i) betters[i] = values.count_at_least(just_above(levels[i]));
    return betters;
  }
  // Each token is counted at the highest level that it beats, and then at all below that.
  values.for_each_span_at_least(just_above(levels.front()), [&](const simd::Found& found, int count) {
    int beaten[simd::kSpan];
    count_levels_below(levels, found.values, count, beaten);
    for (int i = 0; i < count; ++i) ++betters[beaten[i] - 1];
  });
  std::partial_sum(betters.rbegin(), betters.rend(), betters.rbegin());
  return betters;
}

// For each of the row's ids, the count that `report_token` will ask for.
inline std::vector<int> betters_of_ids(const Job& job, const Row& row, const Values& values, float kept_floor) {
  // Padding and ids that the filters dropped need none, so they take the best value, which is the quickest to rank.
  const float least_ranked = job.options.processed ? kept_floor : -kInfinity;
  std::vector<float> xs(job.batch.columns);
  for (int column = 0; column < job.batch.columns; ++column) {
    const int64_t id = job.batch.ids[row.cell + column];
    const float x = id < 0 ? values.max() : values[int(id)];
    xs[column] = x >= least_ranked ? x : values.max();
  }

  std::vector<float> levels = xs;
  std::sort(levels.begin(), levels.end());
  levels.erase(std::unique(levels.begin(), levels.end()), levels.end());
  const std::vector<int> of_level = betters_of_levels(values, levels);

  std::vector<int> betters(xs.size());
  count_levels_below(levels, xs.data(), int(xs.size()), betters.data());
  for (int& level : betters) level = of_level[level];
  return betters;
}

// The `Stats` of `report_token`, for one id whose betters have been counted.
struct CountedStats {
  const ScannedRow& scanned;
  int betters;

  float processed(int id) const { return scanned.processed(id); }
  float raw(int id) const { return scanned.raw(id); }
  int count_above(bool, float) const { return betters; }
};

}  // namespace tokendraw::cpu

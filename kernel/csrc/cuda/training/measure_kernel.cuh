// The GPU's side of common/training/measure.h. It is the sampler's scan with a moment beside each sum, and a kernel of
// its own because it needs none of the later stages, whose registers would leave room for fewer loads.
#pragma once

#include "common/training/measure.h"
#include "cuda/primitives/cta.cuh"
#include "cuda/scan/scan.cuh"
#include "cuda/training/allowed.cuh"
#include "cuda/training/layout.h"

namespace tokendraw::cuda {

template <class Reader, bool kWithMoment>
class TrainingScan {
 public:
  TD_DEVICE training::Maxima find_maxima(const TrainingRow& row, bool with_sums) {
    const int skipped = row.target_chunk();
    training::Maxima maxima;
    const float raw_max = scan(row, 0, with_sums, [&](int chunk, ChunkSums sums) {
      if (chunk < kMostStoredChunks) stored_[chunk] = sums;
      maxima.all = fmaxf(maxima.all, sums.max);
      maxima.elsewhere = max_if(chunk != skipped, maxima.elsewhere, sums.max);
    });
    return raw_max < kInfinity ? maxima : training::Maxima{kInfinity};
  }

  // One warp sums that column's chunk again, a token to a lane. The CTA has just met in a reduction.
  TD_DEVICE void ban(const TrainingRow& row) {
    const int chunk = chunk_of(row.banned);
    if (warp() == 0 && chunk < kMostStoredChunks) {
      const float x = row.logit(row.first_id + chunk * kChunk + lane()), max = chunk_max<kChunk>(x);
      const float sum = tree_sum<kChunk>(weight_in_chunk(LogitScale::at(max, row.sharpness), x));
      if (lane() == 0) stored_[chunk] = {max, sum};
    }
    __syncthreads();
  }

  TD_DEVICE RowSums sums(const TrainingRow& row, LogitScale scale) const {
    RowSums total{};
    const auto add = [&](int, ChunkSums sums) {
      total.mass += chunk_mass(scale, sums.max, sums.sum);
      if (kWithMoment) total.moment += to_mass(moment_in_row(scale, sums.max, sums.sum, sums.moment));
    };
    for (int chunk = thread(); chunk < stored_chunks(row.tokens); chunk += kMeasureThreads) add(chunk, stored_[chunk]);
    if (TD_RARELY(row.tokens > kMostStoredChunks * kChunk)) scan(row, kMostStoredChunks, true, add);
    return total;
  }

  // It reads again only the chunks that reach the edge.
  TD_DEVICE Mass mass_within_edge(const TrainingRow& row, LogitScale scale) const {
    const Reader reader{row.data, row.tokens};
    Mass mass = 0;
    for (int group = thread(); group * kGroup < row.tokens; group += kMeasureThreads) {
      const int chunk = chunk_of_group(group);
      if (chunk < kMostStoredChunks && stored_[chunk].max < row.floor()) continue;
      typename Reader::Loading loading[1];
      reader.template load_every<1>(group, loading);
      const Group x = allowed(row, group, reader.arrived(loading[0]).unpack());
      TD_UNROLLED
      for (int i = 0; i < kGroup; ++i) {
        if (row.is_within_edge(group * kGroup + i, x[i])) mass += token_mass(scale, x[i]);
      }
    }
    return mass;
  }

 private:
  // A lane takes 64 bytes in a step, and has as many in flight for the next. The scan is bound by its instructions as
  // much as by memory, and a whole chunk to a lane, which 16-bit logits allow, needs the fewest.
  static constexpr int kLaneGroups = Reader::kStripsPerRun, kLanes = kGroupsPerChunk / kLaneGroups;
  static constexpr int kWarpGroups = kLaneGroups * kWarpSize, kStepGroups = kLaneGroups * kMeasureThreads;
  using Tokens = Group[kLaneGroups];

  // Calls `visit(chunk, sums)` in one thread for each chunk from `first_chunk` on. Returns this thread's greatest logit
  // before the mask, which is NaN if any is.
  template <class Visit>
  TD_DEVICE static float scan(const TrainingRow& row, int first_chunk, bool with_sums, Visit visit) {
    const Reader reader{row.data, row.tokens};
    const int groups = ceil_div(row.tokens, kChunk) * kGroupsPerChunk;
    int warps_group = first_chunk * kGroupsPerChunk + kWarpGroups * uniform_warp();
    typename Reader::Loading ahead[kLaneGroups];
    reader.template load_every<1>(warps_group + kLaneGroups * lane(), ahead);

    float raw_max = -kInfinity;
    for (; warps_group < groups; warps_group += kStepGroups) {
      const int group = warps_group + kLaneGroups * lane();
      Tokens x;
      float max = unpack(reader, ahead, x);
      raw_max = max_or_nan(raw_max, max);
      if (TD_RARELY(row.has_bans())) max = apply_bans(row, group, x);
      const bool is_far_from_end = (warps_group + kStepGroups + kWarpGroups) * kGroup < row.tokens;
      if (is_far_from_end) {
        reader.load_inner(group + kStepGroups, ahead);
      } else {
        reader.template load_every<1>(group + kStepGroups, ahead);
      }
      ChunkSums sums{chunk_max<kLanes>(max)};
      if (with_sums) add_up(x, LogitScale::at(sums.max, row.sharpness), sums);
      if (lane() % kLanes == 0 && group < groups) visit(chunk_of_group(group), sums);
    }
    return raw_max;
  }

  // Both of these return the greatest of `x`.
  TD_DEVICE static float unpack(const Reader& reader, const typename Reader::Loading (&loaded)[kLaneGroups],
                                Tokens& x) {
    Packed<Reader::kDtype> packed[kLaneGroups];
    for (int i = 0; i < kLaneGroups; ++i) packed[i] = reader.arrived(loaded[i]), x[i] = packed[i].unpack();
    if constexpr (kLaneGroups == 2) {
      return packed[0].max(packed[1]);
    } else {
      return packed[0].max(packed[1], packed[2], packed[3]);
    }
  }

  TD_DEVICE static float apply_bans(const TrainingRow& row, int group, Tokens& x) {
    float max = -kInfinity;
    TD_UNROLLED
    for (int i = 0; i < kLaneGroups; ++i) x[i] = allowed(row, group + i, x[i]), max = fmaxf(max, max_of(x[i]));
    return max;
  }

  TD_DEVICE static void add_up(const Tokens& x, LogitScale scale, ChunkSums& sums) {
    float weights[kLaneGroups], moments[kLaneGroups];
    TD_UNROLLED
    for (int i = 0; i < kLaneGroups; ++i) weights[i] = sum_of(x[i], scale), moments[i] = relative_moment(x[i], scale);
    sums.sum = over_chunk(weights);
    if (kWithMoment) sums.moment = kDeepest * over_chunk(moments);
  }

  TD_DEVICE static float over_chunk(const float (&of_groups)[kLaneGroups]) {
    float sum = of_groups[0] + of_groups[1];
    if constexpr (kLanes == 1) sum += of_groups[2] + of_groups[3];
    return tree_sum<kLanes>(sum);
  }

  // The compiler takes the weights and depths from `sum_of`.
  TD_DEVICE static float relative_moment(const Group& x, LogitScale scale) {
    float moments[kGroup];
    for (int i = 0; i < kGroup; ++i) moments[i] = weight_in_chunk(scale, x[i]) * relative_depth(scale, x[i]);
    return group_sum(moments);
  }

  ChunkSums* const stored_ = reinterpret_cast<ChunkSums*>(dynamic_shared());
};

template <class Reader, bool kWithMoment>
__global__ void __launch_bounds__(kMeasureThreads, kMeasureCtasPerSm)
    measure_kernel(const __grid_constant__ training::MeasureJob job) {
  await_earlier_kernels();
  TrainingScan<Reader, kWithMoment> scan;
  training::measure_row(job, blockIdx.x, Cta<kMeasureThreads>(), scan);
}

}  // namespace tokendraw::cuda

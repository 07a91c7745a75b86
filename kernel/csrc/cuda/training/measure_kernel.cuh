// The GPU's side of common/training/measure.h. It is the sampler's scan with a moment beside each sum, and a kernel of
// its own because it needs none of the later stages, whose registers would leave room for fewer loads.
#pragma once

#include "common/training/measure.h"
#include "cuda/scan/scan.cuh"
#include "cuda/training/allowed.cuh"
#include "cuda/training/layout.h"

namespace tokendraw::cuda {

struct MeasureCta : ThreadGroup {
  TD_DEVICE float max(float x) const {
    const auto greatest = [](uint64_t key) { return warp_max(key); };
    return value_of(uint32_t(reduce(key_of(x), greatest)));
  }

  TD_DEVICE Mass sum(Mass mass) const {
    return reduce(mass, [](uint64_t part) { return warp_sum(part); });
  }

 private:
  // Zero changes neither reduction.
  template <class OverWarp>
  TD_DEVICE static uint64_t reduce(uint64_t own, OverWarp over_warp) {
    constexpr int kCount = kMeasureThreads / kWarpSize;
    __shared__ uint64_t of_warps[kCount];
    own = over_warp(own);
    __syncthreads();  // the last reduction's readers are done
    if (lane() == 0) of_warps[warp()] = own;
    __syncthreads();
    return over_warp(lane() < kCount ? of_warps[lane()] : 0);
  }
};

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
      const float sum = chunk_sum<kChunk>(weight_in_chunk(LogitScale::at(max, row.sharpness), x));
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
  // A lane takes half a chunk in a step, and has 64 bytes in flight for the steps after it.
  static constexpr int kLanes = 2, kStepGroups = 2 * kMeasureThreads;
  static constexpr int kStepsAhead = 64 / (2 * Reader::kGroupBytes);

  // Calls `visit(chunk, sums)` in one thread for each chunk from `first_chunk` on. Returns this thread's greatest logit
  // before the mask, which is NaN if any is.
  template <class Visit>
  TD_DEVICE static float scan(const TrainingRow& row, int first_chunk, bool with_sums, Visit visit) {
    const Reader reader{row.data, row.tokens};
    const int groups = ceil_div(row.tokens, kChunk) * kGroupsPerChunk;
    int warps_group = first_chunk * kGroupsPerChunk + 2 * kWarpSize * uniform_warp();
    typename Reader::Loading ahead[kStepsAhead][2];
    TD_UNROLLED
    for (int step = 0; step < kStepsAhead; ++step) {
      reader.template load_every<1>(warps_group + step * kStepGroups + 2 * lane(), ahead[step]);
    }

    float raw_max = -kInfinity;
    while (warps_group < groups) {
      TD_UNROLLED
      for (int step = 0; step < kStepsAhead; ++step, warps_group += kStepGroups) {
        const int group = warps_group + 2 * lane();
        const Packed<Reader::kDtype> packed[] = {reader.arrived(ahead[step][0]), reader.arrived(ahead[step][1])};
        float max = packed[0].max(packed[1]);
        raw_max = max_or_nan(raw_max, max);
        Group a = packed[0].unpack(), b = packed[1].unpack();
        reader.template load_every<1>(group + kStepsAhead * kStepGroups, ahead[step]);
        if (TD_RARELY(row.has_bans())) {
          a = allowed(row, group, a), b = allowed(row, group + 1, b);
          max = fmaxf(max_of(a), max_of(b));
        }
        ChunkSums sums{chunk_max<kLanes>(max)};
        if (with_sums) add_up(a, b, LogitScale::at(sums.max, row.sharpness), sums);
        if (lane() % kLanes == 0 && group < groups) visit(chunk_of_group(group), sums);
      }
    }
    return raw_max;
  }

  TD_DEVICE static void add_up(const Group& a, const Group& b, LogitScale scale, ChunkSums& sums) {
    sums.sum = chunk_sum<kLanes>(sum_of(a, scale) + sum_of(b, scale));
    if (kWithMoment) sums.moment = kDeepest * chunk_sum<kLanes>(relative_moment(a, scale) + relative_moment(b, scale));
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
  training::measure_row(job, blockIdx.x, MeasureCta{{thread(), kMeasureThreads}}, scan);
}

}  // namespace tokendraw::cuda

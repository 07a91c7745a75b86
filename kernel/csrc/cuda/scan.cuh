// The one pass over the row. It leaves a maximum, and if asked a sum, for each block of 32 tokens.
// A lane reads a group of 8 tokens, so four neighbouring lanes make a block, and a warp a strip of 8 blocks.
#pragma once

#include "cuda/edits.cuh"
#include "cuda/team.cuh"

namespace tokendraw::cuda {

constexpr int kStripBlocks = 8;

TD_DEVICE float block_max(float group_max) {
  group_max = max_or_nan(group_max, __shfl_xor_sync(kWholeWarp, group_max, 1));
  return max_or_nan(group_max, __shfl_xor_sync(kWholeWarp, group_max, 2));
}

TD_DEVICE float block_max(const Group& x) {
  return block_max(max_or_nan(max_or_nan(max_or_nan(x[0], x[1]), max_or_nan(x[2], x[3])),
                              max_or_nan(max_or_nan(x[4], x[5]), max_or_nan(x[6], x[7]))));
}

template <class Scale>
TD_DEVICE float block_sum(const Group& x, float max, float sharpness) {
  const Scale own = Scale::at(max, sharpness);
  float w[kGroup];
  for (int i = 0; i < kGroup; ++i) w[i] = own.weight(x[i]);
  float sum = group_sum(w);
  sum += __shfl_xor_sync(kWholeWarp, sum, 1);
  return sum + __shfl_xor_sync(kWholeWarp, sum, 2);
}

// The best block so far. A thread meets blocks in rising order, so the first of equals stays.
struct Peak {
  float max = -kInfinity;
  float raw_max = -kInfinity;  // NaN or +inf if any raw value is
  int block = 0;

  TD_DEVICE void note(float value, float raw_value, int row_block) {
    if (value > max) max = value, block = row_block;
    raw_max = max_or_nan(raw_max, raw_value);
  }

  TD_DEVICE Peak of_team() const {
    const Pair best = over_team<Max>({ranked(max, block), key_of(raw_max)});
    return {ranked_value(best.wide), value_of(best.narrow), ranked_id(best.wide)};
  }
};

// For a row without edits. A warp keeps two loads of 64 bytes a lane in flight, and the first two leave before the
// settings are known.
template <Dtype kDtype>
class PlainScan {
 public:
  TD_DEVICE PlainScan(Reader<kDtype> reader, Team team) : reader_(reader), team_(team) {
    TD_UNROLLED for (int i = 0; i < kLoads; ++i) load(warp() * kBlocks + i * kStride, loads_[i]);
  }

  template <class Scale>
  TD_DEVICE Peak finish(bool with_sums) {
    Peak peak;
    TD_ROLLED for (int first = warp() * kBlocks; first < team_.blocks;) {
      TD_UNROLLED for (int i = 0; i < kLoads; ++i) {
        Load& loaded = loads_[i];
        if (first < team_.blocks) summarise<Scale>(first, loaded, with_sums, peak);
        load(first + kLoads * kStride, loaded);
        first += kStride;
      }
    }
    return peak;
  }

 private:
  static constexpr int kLoads = TD_UNITS, kStrips = kDtype == Dtype::kF32 ? 2 : 4;
  static constexpr int kBlocks = kStrips * kStripBlocks, kStride = kWarps * kBlocks;
  struct Load {
    Packed<kDtype> groups[kStrips];
  };

  TD_DEVICE void load(int first, Load& into) const {
    if (first >= team_.blocks) return;
    reader_.load(team_.row_block(first) * 4 + lane(), into.groups);
    if (shared.tune[1]) reader_.prefetch_group(team_.row_block(first + shared.tune[1] * kStride) * 4 + lane() * kStrips);
  }

  template <class Scale>
  TD_DEVICE void summarise(int first, const Load& loaded, bool with_sums, Peak& peak) const {
    const int strip = lane() % 4;  // this lane records one block of this strip
    float maxima[kStrips], max = -kInfinity, sum = 0;
    for (int i = 0; i < kStrips; ++i) {
      maxima[i] = block_max(loaded.groups[i].max());
      if (i == strip) max = maxima[i];
    }
    if (with_sums) {
      TD_UNROLLED for (int i = 0; i < kStrips; ++i) {
        const float total = block_sum<Scale>(loaded.groups[i].unpack(), maxima[i], shared.row.sharpness);
        if (i == strip) sum = total;
      }
    }
    const int own = first + strip * kStripBlocks + lane() / 4;
    const Summary summary = shared.summaries[1];
    if (strip < kStrips) summary.maxima[own] = max, summary.sums[own] = sum;
    peak.note(max, max, team_.row_block(own));
  }

  Reader<kDtype> reader_;
  Team team_;
  Load loads_[kLoads];
};

// For a row with edits or raw logprobs. There is more to do per token, so a warp takes one strip at a time.
template <Dtype kDtype>
class FullScan {
 public:
  TD_DEVICE FullScan(Reader<kDtype> reader, Team team) : team_(team) {
    for (int step = 0; step < kStepsAhead; ++step) reader.prefetch_group(group_of(first_block() + step * kStride));
  }

  TD_DEVICE Peak finish(bool with_sums, bool with_raw) const {
    const bool edited = shared.row.edited;
    Peak peak;
    Fetched<kDtype> next;
    TD_ROLLED for (int first = first_block() - kStride; first < team_.blocks; first += kStride) {
      const Fetched<kDtype> fetched = next;
      next.start(group_of(first + kStride), edited);
      Reader<kDtype>().prefetch_group(group_of(first + (kStepsAhead + 1) * kStride));
      if (first < 0) continue;

      const int own = first + lane() / 4, group = group_of(first);
      Group x = fetched.raw();
      const auto record = [&](Summary summary, float max, bool summed, float sharpness) {
        const float sum = summed ? block_sum<LogitScale>(x, max, sharpness) : 0.0f;
        if (lane() % 4 == 0) summary.maxima[own] = max, summary.sums[own] = sum;
      };
      const float raw_max = block_max(fetched.packed[0].max());
      if (with_raw) record(shared.summaries[0], raw_max, true, kRawSharpness);
      float max = raw_max;
      if (edited) {
        x = fetched.edit(x, group);
        max = block_max(x);
      }
      record(shared.summaries[1], max, with_sums, shared.row.sharpness);
      peak.note(max, raw_max, group >> 2);
    }
    return peak;
  }

 private:
  static constexpr int kStride = kWarps * kStripBlocks, kStepsAhead = 4;

  TD_DEVICE static int first_block() { return warp() * kStripBlocks; }
  TD_DEVICE int group_of(int first) const { return team_.row_block(first) * 4 + lane(); }

  Team team_;
};

template <class V>
TD_DEVICE Mass row_mass(V view) {
  const Summary summary = view.summary();
  Mass mass = 0;
  TD_ROLLED for (int i = thread(), quads = shared.team.blocks / 4; i < quads; i += kThreads) {
    const float4 max = reinterpret_cast<const float4*>(summary.maxima)[i], sum = reinterpret_cast<const float4*>(summary.sums)[i];
    mass += block_mass(view.scale, max.x, sum.x) + block_mass(view.scale, max.y, sum.y) +
            block_mass(view.scale, max.z, sum.z) + block_mass(view.scale, max.w, sum.w);
  }
  return over_team<Sum>({mass, 0}).wide;
}

}  // namespace tokendraw::cuda

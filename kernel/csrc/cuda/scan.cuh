// The one pass over the row. It leaves a maximum, and if asked a sum, for each block of 32 tokens.
// A scan is started, with `prefetch` or `load`, before the row's settings are known.
#pragma once

#include "cuda/edits.cuh"
#include "cuda/team.cuh"

namespace tokendraw::cuda {

// Over the `kLanes` neighbouring lanes that hold a block.
template <int kLanes>
TD_DEVICE float block_max(float max) {
  for (int gap = 1; gap < kLanes; gap *= 2) max = max_or_nan(max, __shfl_xor_sync(kWholeWarp, max, gap));
  return max;
}

template <int kLanes>
TD_DEVICE float block_sum(float sum) {
  for (int gap = 1; gap < kLanes; gap *= 2) sum += __shfl_xor_sync(kWholeWarp, sum, gap);
  return sum;
}

TD_DEVICE float max_of(const Group& x) {
  return fmaxf(fmaxf(fmaxf(x[0], x[1]), fmaxf(x[2], x[3])), fmaxf(fmaxf(x[4], x[5]), fmaxf(x[6], x[7])));
}

template <class Scale>
TD_DEVICE float sum_of(const Group& x, Scale scale) {
  float weights[kGroup];
  for (int i = 0; i < kGroup; ++i) weights[i] = scale.weight(x[i]);
  return group_sum(weights);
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

// For a row without edits. A lane has 128 bytes in flight, two runs of strips, while it works on the last 128.
template <Dtype kDtype>
class PlainScan {
 public:
  TD_DEVICE PlainScan(Reader<kDtype> reader, Team team) : reader_(reader), team_(team) {}

  TD_DEVICE void prefetch() const {
    for (int run = 0; run < 2; ++run) reader_.prefetch_group(team_.row_block(first_ + run * kRunGap) * 4 + lane() * kStrips);
  }

  TD_DEVICE void load() {
    const int gap = kRunGap * team_.members * 4;  // in groups
    reader_.load(team_.row_block(first_) * 4 + lane(), [gap](int i) { return i % kStrips * 32 + i / kStrips * gap; }, next_);
  }

  template <class Scale>
  TD_DEVICE Peak finish(bool with_sums) {
    const Summary summary = shared.summaries[1];
    const float sharpness = shared.row.sharpness;
    const int strip = lane() % kStrips;  // this lane records one block of this strip
    Peak peak;
    TD_ROLLED while (first_ < team_.blocks) {
      Packed<kDtype> groups[2][kStrips];
      TD_UNROLLED for (int i = 0; i < 2 * kStrips; ++i) groups[i / kStrips][i % kStrips] = next_[i];
      const int first = first_;
      first_ += 2 * kRunGap;
      if (first_ < team_.blocks) load();

      TD_UNROLLED for (int run = 0; run < 2; ++run) {
        if (first + run * kRunGap >= team_.blocks) break;
        const int own = first + run * kRunGap + strip * kStripBlocks + lane() / 4;
        float maxima[kStrips], sums[kStrips];
        TD_UNROLLED for (int i = 0; i < kStrips; ++i) maxima[i] = block_max<4>(groups[run][i].max());
        const float max = pick(maxima, strip);
        if (lane() % 4 < kStrips) summary.maxima[own] = max;
        peak.note(max, max, team_.row_block(own));
        if (!with_sums) continue;
        TD_UNROLLED for (int i = 0; i < kStrips; ++i) {
          sums[i] = block_sum<4>(sum_of(groups[run][i].unpack(), Scale::at(maxima[i], sharpness)));
        }
        if (lane() % 4 < kStrips) summary.sums[own] = pick(sums, strip);
      }
    }
    return peak;
  }

 private:
  static constexpr int kStripBlocks = 8, kStrips = kDtype == Dtype::kF32 ? 2 : 4;  // a warp-wide load is a strip
  static constexpr int kRunGap = kWarps * kStrips * kStripBlocks;

  Reader<kDtype> reader_;
  Team team_;
  int first_ = uniform_warp() * kStrips * kStripBlocks;
  Packed<kDtype> next_[2 * kStrips];
};

// For a row with edits or raw logprobs. There is more to do per token, so a lane takes just half a block at a time.
template <Dtype kDtype>
class FullScan {
 public:
  TD_DEVICE FullScan(Reader<kDtype> reader, Team team) : reader_(reader), team_(team) {}

  TD_DEVICE void prefetch() const {
    for (int step = 0; step < kStepsAhead; ++step) reader_.prefetch_group(group_at(first_ + step * kStride));
  }

  TD_DEVICE void load() { prefetch(); }

  TD_DEVICE Peak finish(bool with_sums, bool with_raw) const {
    const bool edited = shared.row.edited;
    const float sharpness = shared.row.sharpness;
    const Summary raw = shared.summaries[0], processed = shared.summaries[1];
    const Editor editor;
    // Frequent tokens have low ids, and counts too great for a hint.
    if (editor.hints && team_.member == 0 && thread() * kGroup < reader_.vocab && thread() < 32) {
      cuda::prefetch(shared.row.tables.entries + thread() * kGroup);
    }
    for (int step = 1; step < kStepsAhead; ++step) editor.prefetch_group(group_at(first_ + step * kStride));

    Peak peak;
    TD_ROLLED for (int first = first_; first < team_.blocks; first += kStride) {
      const int group = group_at(first), ahead = group_at(first + kStepsAhead * kStride);
      const Edits edits[] = {editor.load(group), editor.load(group + 1)};
      Packed<kDtype> packed[2];
      reader_.template load_every<1>(group, packed);
      reader_.prefetch_group(ahead);
      editor.prefetch_group(ahead);

      Group a = packed[0].unpack(), b = packed[1].unpack();
      const auto record = [&](Summary summary, float max, bool summed, float of_sum) {
        const int own = first + lane() / 2;
        if (lane() % 2 == 0) summary.maxima[own] = max;
        if (!summed) return;
        const LogitScale scale = LogitScale::at(max, of_sum);
        const float sum = block_sum<2>(sum_of(a, scale) + sum_of(b, scale));
        if (lane() % 2 == 0) summary.sums[own] = sum;
      };
      const float raw_max = block_max<2>(max_or_nan(packed[0].max(), packed[1].max()));
      if (with_raw) record(raw, raw_max, true, kRawSharpness);
      float max = raw_max;
      if (edited) {
        a = editor.apply(edits[0], a, group);
        b = editor.apply(edits[1], b, group + 1);
        max = block_max<2>(max_or_nan(max_of(a), max_of(b)));
      }
      record(processed, max, with_sums, sharpness);
      peak.note(max, raw_max, group >> 2);
    }
    return peak;
  }

 private:
  static constexpr int kBlocks = 16, kStride = kWarps * kBlocks, kStepsAhead = 4;

  TD_DEVICE int group_at(int first) const { return team_.row_block(first) * 4 + 2 * lane(); }

  Reader<kDtype> reader_;
  Team team_;
  int first_ = uniform_warp() * kBlocks;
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

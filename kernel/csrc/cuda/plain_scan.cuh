// The pass over a row without edits.
#pragma once

#include "cuda/scan.cuh"

namespace tokendraw::cuda {

// A lane has 128 bytes in flight, two runs of strips, while it works on the last 128.
template <class Reader>
class PlainScan {
 public:
  TD_DEVICE PlainScan(Reader reader, Team team) : reader_(reader), team_(team) {}

  TD_DEVICE void prefetch(int first_run = 0) const {
    for (int run = first_run; run < first_run + 2; ++run)
      reader_.prefetch_group(team_.row_block(first_ + run * kRunGap) * 4 + lane() * kStrips);
  }

  TD_DEVICE void load() {
    if (reader_.is_skewed()) prefetch(2);         // nothing is in flight while such a row is worked on
    const int gap = kRunGap * team_.members * 4;  // in groups
    reader_.load(
        team_.row_block(first_) * 4 + lane(), [gap](int i) { return i % kStrips * 32 + i / kStrips * gap; }, next_);
  }

  // Calls `chore` while loads are in flight: in each warp that has blocks, once for every 512 that the member has.
  template <class Scale, class Chore>
  TD_DEVICE Peak finish(bool with_sums, Chore chore) {
    const Summary summary = shared.summaries[1];
    const float sharpness = shared.row.sharpness;
    const int strip = lane() % kStrips;  // this lane records one block of this strip
    Peak peak;
    TD_ROLLED
    while (first_ < team_.blocks) {
      chore();
      Packed<Reader::kDtype> groups[2][kStrips];
      TD_UNROLLED
      for (int i = 0; i < 2 * kStrips; ++i) groups[i / kStrips][i % kStrips] = next_[i];
      const int first = first_;
      first_ += 2 * kRunGap;
      if (first_ < team_.blocks) load();

      TD_UNROLLED
      for (int run = 0; run < 2; ++run) {
        if (first + run * kRunGap >= team_.blocks) break;
        const int own = first + run * kRunGap + strip * kStripBlocks + lane() / 4;
        float maxima[kStrips], sums[kStrips];
        TD_UNROLLED
        for (int i = 0; i < kStrips; ++i) maxima[i] = block_max<4>(groups[run][i].max());
        const float max = pick(maxima, strip);
        if (lane() % 4 < kStrips) summary.maxima[own] = max;
        peak.note(max, max, team_.row_block(own));
        if (!with_sums) continue;
        TD_UNROLLED
        for (int i = 0; i < kStrips; ++i) {
          sums[i] = block_sum<4>(sum_of(groups[run][i].unpack(), Scale::at(maxima[i], sharpness)));
        }
        if (lane() % 4 < kStrips) summary.sums[own] = pick(sums, strip);
      }
    }
    return peak;
  }

 private:
  // A warp-wide load is a strip.
  static constexpr int kStripBlocks = 8, kStrips = Reader::kDtype == Dtype::kF32 ? 2 : 4;
  static constexpr int kRunGap = kWarps * kStrips * kStripBlocks;

  Reader reader_;
  Team team_;
  int first_ = uniform_warp() * kStrips * kStripBlocks;
  Packed<Reader::kDtype> next_[2 * kStrips];
};

}  // namespace tokendraw::cuda

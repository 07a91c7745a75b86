// The pass over a row without edits.
#pragma once

#include "cuda/scan/scan.cuh"

namespace tokendraw::cuda {

// A warp takes two runs at a time, and has the next two in flight while it works: 128 bytes a lane, which is what it
// takes to keep the memory busy.
template <class Reader>
class PlainScan {
 public:
  TD_DEVICE PlainScan(Reader reader, Share share) : reader_(reader), share_(share) {}

  TD_DEVICE void prefetch() const {
    for (int run = 0; run < kRuns; ++run) {
      reader_.prefetch_group(share_.first_group(first_ + run * kRunGap) + lane() * kStrips);
    }
  }

  TD_DEVICE void load() {
    const int gap = kRunGap * share_.ranks * kGroupsPerChunk;
    const auto offset = [gap](int i) { return i % kStrips * kWarpSize + i / kStrips * gap; };
    reader_.load(share_.first_group(first_) + lane(), offset, next_);
  }

  // Fills `summary`, and calls `chore` in each turn, while loads are in flight. A turn covers at most 512 chunks, and
  // warp w takes part if the CTA has more than w * kRunChunks. A `NoiseBounder` step covers 1,024 chunks, 128 to a
  // warp, so one step a turn is sure to bound them all.
  template <class Scale, class Chore>
  TD_DEVICE Peak finish(Summary summary, bool with_sums, float sharpness, Chore chore) {
    // Four lanes hold a chunk, and all of them learn its maximum. Each records that of another strip.
    const int strip = lane() % kStrips;
    const bool records = lane() % kGroupsPerChunk < kStrips;
    Peak peak;
    TD_ROLLED
    while (first_ < share_.chunks) {
      chore();
      Packed<Reader::kDtype> groups[kRuns][kStrips];
      TD_UNROLLED
      for (int i = 0; i < kRuns * kStrips; ++i) groups[i / kStrips][i % kStrips] = reader_.arrived(next_[i]);
      const int first = first_;
      first_ += kRuns * kRunGap;
      if (first_ < share_.chunks) load();

      TD_UNROLLED
      for (int run = 0; run < kRuns; ++run) {
        if (first + run * kRunGap >= share_.chunks) break;
        const int own = first + run * kRunGap + strip * kStripChunks + lane() / kGroupsPerChunk;
        float maxima[kStrips], sums[kStrips];
        TD_UNROLLED
        for (int i = 0; i < kStrips; ++i) maxima[i] = chunk_max<kGroupsPerChunk>(groups[run][i].max());
        const float max = pick(maxima, strip);
        if (records) summary.maxima[own] = max;
        peak.note(max, max, share_.row_chunk(own));
        if (!with_sums) continue;
        TD_UNROLLED
        for (int i = 0; i < kStrips; ++i) {
          sums[i] = tree_sum<kGroupsPerChunk>(sum_of(groups[run][i].unpack(), Scale::at(maxima[i], sharpness)));
        }
        if (records) summary.sums[own] = pick(sums, strip);
      }
    }
    return peak;
  }

 private:
  static constexpr int kRuns = 2, kStrips = Reader::kStripsPerRun;
  static constexpr int kRunGap = kWarps * Reader::kRunChunks;  // chunks from one of a warp's runs to its next

  Reader reader_;
  Share share_;
  int first_ = uniform_warp() * Reader::kRunChunks;
  typename Reader::Loading next_[kRuns * kStrips];
};

}  // namespace tokendraw::cuda

// Top-k and top-p on probabilities: the sampler's scan and filters, then a pass that writes the row.
#pragma once

#include "cuda/filter.cuh"
#include "cuda/plain_scan.cuh"

namespace tokendraw::cuda {

TD_DEVICE void store_group(float* out, int vocab, int first, const Group& x) {
  if (first + kGroup <= vocab && reinterpret_cast<uintptr_t>(out) % 16 == 0) {
    float4* at = reinterpret_cast<float4*>(out + first);
    at[0] = {x[0], x[1], x[2], x[3]};
    at[1] = {x[4], x[5], x[6], x[7]};
    return;
  }
  for (int i = 0; i < kGroup; ++i) {
    if (first + i < vocab) out[first + i] = x[i];
  }
}

// Zeros in this member's blocks that do not reach `floor`, which need not be read again.
TD_DEVICE void write_zeros(float* out, int vocab, float floor) {
  const float* maxima = shared.summaries[1].maxima;
  const Team team = shared.team;
  const auto sweep = [&](auto zero) {
    constexpr int kWidth = sizeof(zero) / sizeof(float);
    TD_ROLLED
    for (int own = uniform_warp() * kTileBlocks; own < team.blocks; own += kWarps * kTileBlocks) {
      const uint32_t empty = __ballot_sync(kWholeWarp, floor == kInfinity || maxima[own + lane()] < floor);
      const int first = team.row_block(own) * kBlock;
#pragma unroll 8
      for (int step = 0; step < kTile; step += 32 * kWidth) {
        const int place = step + lane() * kWidth;
        if ((first + place < vocab) & (empty >> (place >> 5) & 1))
          *reinterpret_cast<decltype(zero)*>(out + first + place) = zero;
      }
    }
  };
  if (vocab % 4 == 0 && reinterpret_cast<uintptr_t>(out) % 16 == 0) {
    sweep(float4{});
  } else {
    sweep(0.0f);
  }
}

// A member writes only the tiles that it read, and only when it has finished with them, so `out` may be the input.
TD_DEVICE void renormalise_row(PlainScan<Reader<Dtype::kF32>>& scan, float* out, int vocab) {
  const bool live = shared.presence == Presence::kLive, with_sums = live && shared.row.needs_row_mass(true);
  const Peak peak = live ? scan.finish<ProbabilityScale>(with_sums, [] {}).of_team() : Peak{};
  float floor = kInfinity;  // a bad row keeps nothing
  if (peak.raw_max < kInfinity && peak.max > 0.0f) {
    const auto view = View<Reader<Dtype::kF32>, ProbabilityScale, false>::at(true, peak.max, 0.0f);
    const Mass whole_mass = with_sums ? row_mass(view) : 0;
    Cut cut = narrow<true>(view, whole_mass);
    settle<true>(view, cut);
    const KeptSet kept = measure(view, cut, whole_mass, false);
    floor = kept.floor;
    revisit(view, floor, [&](int group, Group x) {
      for (float& value : x.values) value = value >= floor ? view.scale.renormalised(value, kept.mass) : 0.0f;
      store_group(out, vocab, group * kGroup, x);
    });
  }
  write_zeros(out, vocab, floor);
}

}  // namespace tokendraw::cuda

// Top-k and top-p on probabilities: the sampler's scan and filters, then a pass that writes the row.
#pragma once

#include "cuda/filter.cuh"
#include "cuda/plain_scan.cuh"

namespace tokendraw::cuda {

// What a row's probabilities become.
struct Rescaling {
  ProbabilityScale scale;
  KeptSet kept;

  TD_DEVICE float of(float x) const { return x >= kept.floor ? scale.renormalised(x, kept.mass) : 0.0f; }
  TD_DEVICE float4 of(float4 x) const { return {of(x.x), of(x.y), of(x.z), of(x.w)}; }
};

// Writes this member's tiles, a Chunk at a time. Blocks that keep nothing are not read again.
template <class Chunk>
TD_DEVICE void write_tiles(const float* in, float* out, int vocab, Rescaling rescaling) {
  constexpr int kWidth = sizeof(Chunk) / sizeof(float), kChunks = kTile / (32 * kWidth);
  const float* maxima = shared.summaries[1].maxima;
  const Team team = shared.team;
  TD_ROLLED
  for (int own = uniform_warp() * kTileBlocks; own < team.blocks; own += kWarps * kTileBlocks) {
    const uint32_t keeps =
        __ballot_sync(kWholeWarp, rescaling.kept.mass && maxima[own + lane()] >= rescaling.kept.floor);
    const int first = team.row_block(own) * kBlock + lane() * kWidth;
    Chunk chunks[kChunks] = {};
    if (keeps) {
      TD_UNROLLED
      for (int i = 0; i < kChunks; ++i) {
        const bool wanted =
            (keeps >> (lane() * kWidth / kBlock) >> (i * kWidth) & 1) & (i * 32 * kWidth < vocab - first);
        if (wanted) chunks[i] = __ldg(reinterpret_cast<const Chunk*>(in + first) + 32 * i);
      }
      for (Chunk& chunk : chunks) chunk = rescaling.of(chunk);
    }
    TD_UNROLLED
    for (int i = 0; i < kChunks; ++i) {
      if (i * 32 * kWidth < vocab - first) reinterpret_cast<Chunk*>(out + first)[32 * i] = chunks[i];
    }
  }
}

// A member writes only the tiles that it read, and only when it has finished with them, so `out` may be the input.
template <bool kAligned>
TD_DEVICE void renormalise_row(PlainScan<Reader<Dtype::kF32, kAligned>>& scan, float* out, int vocab) {
  const bool live = shared.presence == Presence::kLive, with_sums = live && shared.row.needs_row_mass(true);
  const Peak peak = live ? scan.template finish<ProbabilityScale>(with_sums, [] {}).of_team() : Peak{};
  Rescaling rescaling{};  // a bad row keeps nothing
  if (peak.raw_max < kInfinity && peak.max > 0.0f) {
    const auto view = View<Reader<Dtype::kF32, kAligned>, ProbabilityScale, false>::at(true, peak.max, 0.0f);
    const RowMass mass = with_sums ? row_mass<true>(view) : RowMass{};
    rescaling = {view.scale, measure(view, narrow<true>(view, mass), mass.whole, false)};
  }
  const float* in = reinterpret_cast<const float*>(shared.row.data);
  if (kAligned && reinterpret_cast<uintptr_t>(out) % 16 == 0) {
    write_tiles<float4>(in, out, vocab, rescaling);
  } else {
    write_tiles<float>(in, out, vocab, rescaling);
  }
}

}  // namespace tokendraw::cuda

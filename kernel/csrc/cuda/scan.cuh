// The one pass over the row. It leaves a maximum, and if asked a sum, for each block of 32 tokens.
// A lane reads a group of 8 tokens, so four neighbouring lanes make a block.
#pragma once

#include "cuda/edits.cuh"
#include "cuda/load.cuh"
#include "cuda/team.cuh"

#define kTilesAhead (shared.tune[1] * kWarps)

namespace tokendraw::cuda {

constexpr int kGroupsPerTile = kTile / kGroup;
constexpr int kStrips = kGroupsPerTile / 32;  // warp-wide loads in a tile

TD_DEVICE float block_max(float group_max) {
  group_max = max_or_nan(group_max, __shfl_xor_sync(kWholeWarp, group_max, 1));
  return max_or_nan(group_max, __shfl_xor_sync(kWholeWarp, group_max, 2));
}

TD_DEVICE float block_max(const float (&x)[kGroup]) {
  float m = x[0];
  for (int i = 1; i < kGroup; ++i) m = max_or_nan(m, x[i]);
  return block_max(m);
}

template <class Scale>
TD_DEVICE float block_sum(const float (&x)[kGroup], float max, float sharpness) {
  const Scale own = Scale::at(max, sharpness);
  float w[kGroup];
  for (int i = 0; i < kGroup; ++i) w[i] = own.weight(x[i]);
  float sum = group_sum(w);
  sum += __shfl_xor_sync(kWholeWarp, sum, 1);
  return sum + __shfl_xor_sync(kWholeWarp, sum, 2);
}

// A thread's best block so far. It meets blocks in rising order, so the first of equals stays.
struct Peak {
  float max = -kInfinity, raw_max = -kInfinity;
  int block = 0;

  TD_DEVICE void note(float value, float raw_value, int own_block) {
    if (value > max) max = value, block = own_block;
    raw_max = max_or_nan(raw_max, raw_value);
  }

  TD_DEVICE Pair pair() const { return {ranked(max, Share().block(block)), key_of(raw_max)}; }
};

// For a row without edits: a warp has a whole tile in flight.
template <class Scale, Dtype kDtype>
TD_STEP Pair scan_plain(bool with_sums) {
  constexpr int kInFlight = kDtype == Dtype::kF32 ? 2 : kStrips;  // 64 bytes a lane
  const Reader reader;
  const Share share;
  const Summary summary = shared.summaries[1];
  const float sharpness = shared.row.sharpness;
  Peak peak;
  for (int own = warp(), tiles = shared.blocks / kTileBlocks; own < tiles; own += kWarps) {
    const int tile = share.tile(own);
    float max = 0, sum = 0;  // of the one block in this tile that this lane records
#pragma unroll 1
    for (int strip = 0; strip < kStrips; strip += kInFlight) {
      const int first = tile * kGroupsPerTile + strip * 32 + lane();
      Packed<kDtype> groups[kInFlight];
      Packed<kDtype>::with_alignment(reader.data, [&](auto alignment) {
        if ((tile + 1) * kTile <= reader.vocab) {
          for (int i = 0; i < kInFlight; ++i) groups[i].template load_whole<decltype(alignment)::value>(reader.data, first + 32 * i);
          return;
        }
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) groups[i].template load_edge<decltype(alignment)::value>(reader.data, reader.vocab, first + 32 * i);
      });
      if (kTilesAhead > 0 && strip == 0) reader.prefetch_tile(share.tile(own + kTilesAhead));
      float maxima[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        maxima[i] = block_max(groups[i].max());
        if (lane() % 4 == strip + i) max = maxima[i];
      }
      if (!with_sums) continue;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        float x[kGroup];
        groups[i].unpack(x);
        const float total = block_sum<Scale>(x, maxima[i], sharpness);
        if (lane() % 4 == strip + i) sum = total;
      }
    }
    const int block = own * kTileBlocks + lane() % 4 * 8 + lane() / 4;
    summary.maxima[block] = max;
    if (with_sums) summary.sums[block] = sum;
    peak.note(max, max, block);
  }
  return peak.pair();
}

// For a row with edits or raw logprobs. There is more to do per token, so a warp takes one strip at a time.
TD_STEP Pair scan_both(bool with_sums, bool with_raw) {
  const Reader reader;
  const Share share;
  const bool edited = shared.row.edited();
  Peak peak;
  if (edited) Edits::prefetch_tile(share.tile(warp()));
  for (int strip = warp(), strips = shared.blocks / kTileBlocks * kStrips; strip < strips; strip += kWarps) {
    const int block = strip * 8 + lane() / 4, group = share.block(block) * 4 + lane() % 4;
    Edits edits;
    if (edited) edits.fetch(group);
    if (strip % kStrips == 0) {
      const int ahead = share.tile(strip / kStrips + kWarps);
      reader.prefetch_tile(ahead);
      if (edited) Edits::prefetch_tile(ahead);
    }
    float x[kGroup];
    reader.read(group, x);
    const auto record = [&](Summary summary, float max, bool summed, float sharpness) {
      const float sum = summed ? block_sum<LogitScale>(x, max, sharpness) : 0.0f;
      if (lane() % 4 == 0) summary.maxima[block] = max, summary.sums[block] = sum;
    };
    const float raw_max = block_max(x);
    if (with_raw) record(shared.summaries[0], raw_max, true, kRawSharpness);
    float max = raw_max;
    if (edited) {
      edits.apply(group, x);
      max = block_max(x);
    }
    record(shared.summaries[1], max, with_sums, shared.row.sharpness);
    peak.note(max, raw_max, block);
  }
  return peak.pair();
}

struct Scanned {
  float max, raw_max;  // raw_max is NaN or +inf if any raw value is
  int best_block;
};

template <class Scale>
TD_DEVICE Scanned scan(bool with_sums, bool with_raw) {
  const Dtype dtype = shared.row.dtype;
  Pair peak;
  if constexpr (std::is_same_v<Scale, ProbabilityScale>) {
    peak = scan_plain<Scale, Dtype::kF32>(with_sums);
  } else {
    peak = with_raw || shared.row.edited() ? scan_both(with_sums, with_raw)
           : dtype == Dtype::kBF16         ? scan_plain<Scale, Dtype::kBF16>(with_sums)
           : dtype == Dtype::kF16          ? scan_plain<Scale, Dtype::kF16>(with_sums)
                                           : scan_plain<Scale, Dtype::kF32>(with_sums);
  }
  if (shared.tune[2] == 1) admit_next_kernel();
  peak = over_team<Max>(peak);
  return {ranked_value(peak.wide), value_of(peak.narrow), ranked_id(peak.wide)};
}

template <class Scale>
TD_STEP Mass row_mass(View<Scale> view) {
  const Summary summary = view.summary();
  Mass mass = 0;
  for (int i = thread(), n = shared.blocks; i < n; i += kThreads) {
    mass += block_mass(view.scale, summary.maxima[i], summary.sums[i]);
  }
  return over_team<Sum>({mass, 0}).wide;
}

}  // namespace tokendraw::cuda

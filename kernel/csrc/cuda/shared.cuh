// What a thread block keeps in shared memory while it works on a row.
#pragma once

#include "common/report.h"
#include "cuda/hardware.cuh"
#include "cuda/layout.h"

namespace tokendraw::cuda {

constexpr uint32_t kWholeWarp = ~0u;

TD_DEVICE int thread() { return int(threadIdx.x); }
TD_DEVICE int lane() { return int(threadIdx.x % 32); }
TD_DEVICE int warp() { return int(threadIdx.x / 32); }

// What the team reduces: a mass and a count, or a ranked token and a key.
struct alignas(16) Pair {
  uint64_t wide;
  uint32_t narrow;
};

// Where a running total, taken from the top, reaches a goal.
struct Crossing {
  int bin;  // -1: nowhere, and `above` is the total
  uint64_t above, inside;
};

// One maximum and one sum for each of this member's blocks.
struct Summary {
  float *maxima, *sums;
};

using BlockScan = cub::BlockScan<uint64_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

struct Shared {
  Job job;
  Row row;
  Presence presence;
  int tune[4];

  // The team is the cluster of thread blocks that share the row.
  int members, member;
  int blocks;
  Summary summaries[2];  // raw, processed; the same arrays unless raw logprobs are wanted
  uint16_t* queue;       // blocks to read again
  int queued;
  int capacity, listed;  // of the shortlist

  uint32_t exchanges;
  Doorbell doorbells[2];
  Pair partials[kWarps];
  alignas(16) uint32_t bins[2 * kBins];  // low words, then high words
  Crossing crossing;
  BlockScan::TempStorage scan;
  uint32_t best_score;
};

static __shared__ Shared shared;

// Dynamic shared memory holds the shortlist, the inbox and, unless they spill, the summaries.
TD_DEVICE Ranked* shortlist() { return reinterpret_cast<Ranked*>(dynamic_shared()); }
TD_DEVICE uint4* inbox() { return reinterpret_cast<uint4*>(shortlist() + shared.capacity); }

TD_DEVICE void lay_out(const Schedule& schedule, bool raw) {
  shared.members = schedule.cluster;
  shared.member = int(blockIdx.x) & (schedule.cluster - 1);
  shared.blocks = schedule.blocks;
  shared.capacity = schedule.capacity;
  char* room = schedule.spill ? schedule.spill + int64_t(blockIdx.x) * summary_bytes(schedule.blocks, raw)
                              : dynamic_shared() + schedule.capacity * sizeof(Ranked) + inbox_bytes(schedule.cluster);
  float* floats = reinterpret_cast<float*>(room);
  shared.summaries[1] = {floats, floats + schedule.blocks};
  if (raw) floats += 2 * schedule.blocks;
  shared.summaries[0] = {floats, floats + schedule.blocks};
  shared.queue = reinterpret_cast<uint16_t*>(floats + 2 * schedule.blocks);

  for (int i = 0; i < 4; ++i) shared.tune[i] = schedule.tune[i];
  shared.exchanges = 0;
  if (schedule.cluster > 1) shared.doorbells[0].install(), shared.doorbells[1].install();
}

// From this member's numbering of tiles and blocks to the row's.
struct Share {
  int members = shared.members, member = shared.member;

  TD_DEVICE int tile(int own) const { return own * members + member; }
  TD_DEVICE int block(int own) const { return tile(own >> 5) * kTileBlocks + (own & 31); }
};

// The row before or after its bans, bias and penalties.
template <class Scale>
struct View {
  bool processed;
  float max;
  Scale scale;

  TD_DEVICE Summary summary() const { return shared.summaries[processed]; }
  TD_DEVICE bool edited() const { return processed && shared.row.edited(); }
};

}  // namespace tokendraw::cuda

// How a row is dealt out to a cluster's CTAs, and where each keeps its share. Host and kernel both use it.
#pragma once

#include "common/job.h"

namespace tokendraw::cuda {

constexpr int kWarpSize = 32;
constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kCtasPerSm = 2;    // which allows 128 registers a thread; with fewer, the stages after the scan spill
constexpr int kMaxCluster = 16;  // the most that Hopper allows

// Of a radix select: as many as one warp can add up with a 16-byte load per lane.
constexpr int kBinBits = 7, kBins = 1 << kBinBits;

// A tile is a chunk for each lane of a warp. Tiles go to the CTAs in turn, since the likely tokens of a real row crowd
// at its low ids.
constexpr int kTileChunks = kWarpSize;
constexpr int kTile = kTileChunks * kChunk;

TD_HOST_DEVICE int chunks_per_cta(int vocab, int cluster) {
  return ceil_div(ceil_div(vocab, kTile), cluster) * kTileChunks;
}

// A CTA's shared memory is `SharedStorage`, and then the three dynamic parts below, in this order.
constexpr int kStaticSharedBytes = 3072;  // at most; the longest list and the largest inbox then just fit 99 KB

// 1. The inbox: two mailboxes, each with room for the largest message, a histogram of masses, from every rank.
constexpr int kMessageBytes = kBins * sizeof(Mass);
TD_HOST_DEVICE int inbox_bytes(int cluster) { return cluster > 1 ? 2 * cluster * kMessageBytes : 0; }

// 2. The token list, and as much again for sorting it.
TD_HOST_DEVICE int list_bytes(int capacity) { return 2 * capacity * int(sizeof(Ranked)); }

// 3. Arrays with an item per chunk, at these offsets in bytes. They move to a workspace if they do not fit.
using ChunkIndex = uint16_t;
using NoiseBound = uint8_t;
static_assert(kMaxVocabSize / kChunk <= 1 << 8 * sizeof(ChunkIndex));

struct ChunkArrays {
  int chunks;  // per CTA, the last tile's padding included
  // Raw logprobs need the sums at temperature 1 as well and, if there may be edits, the maxima from before them.
  bool has_raw_sums, has_raw_maxima;

  TD_HOST_DEVICE int maxima(bool processed) const { return !processed && has_raw_maxima ? 3 * floats() : 0; }
  TD_HOST_DEVICE int sums(bool processed) const { return !processed && has_raw_sums ? 2 * floats() : floats(); }
  TD_HOST_DEVICE int queue() const { return (2 + has_raw_sums + has_raw_maxima) * floats(); }
  TD_HOST_DEVICE int noise_bounds() const { return queue() + chunks * int(sizeof(ChunkIndex)); }
  TD_HOST_DEVICE int bytes() const { return noise_bounds() + chunks * int(sizeof(NoiseBound)); }

 private:
  TD_HOST_DEVICE int floats() const { return chunks * int(sizeof(float)); }
};

// Scored ids are sorted in the token list, or else in the workspace. They are padded so that each thread has as many.
TD_HOST_DEVICE int padded_scores(int ids) { return ceil_div(ids, kThreads) * kThreads; }
inline int64_t scored_bytes(int ids) { return 2 * int64_t(padded_scores(ids)) * sizeof(Ranked); }

constexpr int kWorkspaceAlignment = 16;  // maxima are read four at a time

// The marks of common/marks.h are in global memory, behind a slot's ids. Each column of candidates has a byte for each
// token, and then a word for each tile that says in which of its chunks the last row to use them left any.
struct MarksLayout {
  static constexpr int kAlignment = 16;  // a chunk's marks are cleared 16 bytes at a time
  int vocab;

  TD_HOST_DEVICE int tiles() const { return ceil_div(vocab, kTile); }
  TD_HOST_DEVICE int marked_chunks() const { return tiles() * kTile; }
  TD_HOST_DEVICE int column_bytes() const {
    return ceil_div(marked_chunks() + tiles() * int(sizeof(uint32_t)), kAlignment) * kAlignment;
  }
  TD_HOST_DEVICE int64_t bytes_for(int columns) const { return int64_t(columns) * column_bytes() + kAlignment; }
};

// What a kernel is told about its launch.
struct Schedule {
  int cluster;  // CTAs per row
  ChunkArrays arrays;
  int capacity;  // of the token list
  int first_request;
  bool may_skip;        // some rows may be in `Job::drawn`, or `skips_rejected` is set
  bool skips_rejected;  // verified rows look at what the rows before them drew
  int multiprocessors;
  int stagger_ns;  // how late half of the first wave starts, where only tokens are wanted

  // Each CTA's part of the workspace has what does not fit its shared memory: the chunk arrays, then the scored ids.
  char* workspace;
  bool spills;
  int64_t scored_bytes;

  TD_HOST_DEVICE int spilled_bytes() const { return spills ? arrays.bytes() : 0; }
  TD_HOST_DEVICE int64_t workspace_bytes() const { return spilled_bytes() + scored_bytes; }
};

// Enough for any renormalisation of this shape, on any GPU.
inline int64_t renorm_workspace_bytes(int64_t rows, int vocab) {
  const ChunkArrays arrays{chunks_per_cta(greater(vocab, 1), 1), false, false};
  return greater<int64_t>(rows, 1) * arrays.bytes() + kWorkspaceAlignment;
}

}  // namespace tokendraw::cuda

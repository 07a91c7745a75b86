// The shapes of the training kernels' launches. Training has thousands of rows, so a CTA takes a whole one.
#pragma once

#include "common/training/job.h"

namespace tokendraw::cuda {

constexpr int kMeasureThreads = 256, kMeasureCtasPerSm = 3;
constexpr int kGradientThreads = 256, kGradientCtasPerSm = 3;

// What a scan leaves in shared memory for each chunk, until the row's maximum is known.
struct ChunkSums {
  float max, sum, moment;
};

// They fit the 99 KB that every supported card has. The rest of a row of more than 262,144 tokens is read twice.
constexpr int kMostStoredChunks = 8192;

TD_HOST_DEVICE int stored_chunks(int tokens) { return lesser(ceil_div(tokens, kChunk), kMostStoredChunks); }

}  // namespace tokendraw::cuda

// The shapes of the screened head's launches. They are what measured best on an H100.
#pragma once

#include "common/bits.h"

namespace tokendraw::cuda {

constexpr int kRoundThreads = 1024;
constexpr int kSettleThreads = 512;

// The logits that a warp computes at a time. With more, settling spills its registers.
constexpr int kSettleTokens = 2, kDeepenTokens = 4;

// A cluster starts only when the product has left all its multiprocessors, so a larger one waits longer than it saves.
// And clusters pack into GPCs with some room lost, so a quarter of the GPU is left free.
inline int settling_cluster(int cells, int multiprocessors) {
  return greater(1, lesser(3, multiprocessors * 3 / 4 / cells));
}

// The last two kernels are launched whether or not a row needs them, so each is a single wave, which can leave at once.
// It has a CTA for each multiprocessor, of a size that leaves room for the next kernel's.
constexpr int kWaveThreads = 256, kWaveCtasPerSm = 2;

}  // namespace tokendraw::cuda

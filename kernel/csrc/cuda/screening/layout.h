// The shapes of the screened head's launches.
#pragma once

#include "common/screening/bounded_row.h"

namespace tokendraw::cuda {

constexpr int kRoundThreads = 512;
constexpr int kSettleThreads = screening::kPiles;

// The dense kernel is launched whether or not a row needs it, so it is a single wave, which can leave at once.
constexpr int kDenseThreads = 256, kDenseCtasPerSm = 2;

}  // namespace tokendraw::cuda

// A row's bans, applied to tokens in registers.
#pragma once

#include "common/training/row.h"
#include "cuda/scan/reader.cuh"

namespace tokendraw::cuda {

using training::TrainingRow;

TD_DEVICE Group allowed(const TrainingRow& row, int group, Group x) {
  if (TD_RARELY(row.has_bans())) {
    const uint32_t bits = row.allowed_bits(chunk_of_group(group)) >> group % kGroupsPerChunk * kGroup;
    TD_UNROLLED
    for (int i = 0; i < kGroup; ++i) x[i] = bits >> i & 1 ? x[i] : -kInfinity;
  }
  return x;
}

}  // namespace tokendraw::cuda

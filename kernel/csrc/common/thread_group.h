// The threads that share a piece of work in common/: one on the CPU, and a warp or a CTA on the GPU.
#pragma once

#include "common/bits.h"

namespace tokendraw {

struct ThreadGroup {
  int index, size;

  TD_HOST_DEVICE static ThreadGroup alone() { return {0, 1}; }

  TD_HOST_DEVICE void sync() const {
#ifdef __CUDA_ARCH__
    size > warpSize ? __syncthreads() : __syncwarp();
#endif
  }
};

TD_HOST_DEVICE uint32_t fetch_add(uint32_t* word, uint32_t amount) {
#ifdef __CUDA_ARCH__
  return atomicAdd(word, amount);
#else
  return (*word += amount) - amount;
#endif
}

}  // namespace tokendraw

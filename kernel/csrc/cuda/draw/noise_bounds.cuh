// For each chunk, the most that its noise can add to a score. It does not depend on the logits, so it can be worked out
// while they are on their way.
#pragma once

#include "cuda/scan/reread.cuh"

namespace tokendraw::cuda {

// It lives in shared memory.
struct NoiseBounds {
  uint32_t* quads;  // four chunks' bounds in a word

  TD_DEVICE uint32_t of_chunk(int own) const { return reinterpret_cast<const NoiseBound*>(quads)[own]; }
  TD_DEVICE static uint32_t in_quad(uint32_t word, int i) { return word >> 8 * i & 255; }
};

// Fills them in, a step at a time. A thread takes the quads that `for_each_quad` will give it.
struct NoiseBounder {
  const NoiseBounds& bounds;
  const Noise& noise;
  const Share& share;
  int next_quad;

  TD_DEVICE static NoiseBounder start(const NoiseBounds& bounds, const Noise& noise, const Share& share, bool needed) {
    return {bounds, noise, share, needed ? thread() : INT32_MAX};
  }

  TD_DEVICE bool done() const { return next_quad >= share.chunks / kQuad; }

  TD_DEVICE void step() {
    if (done()) return;
    const Noise key = noise;
    const int pair = share.row_chunk(kQuad * next_quad) >> 1;
    const Words a = key.chunk_pair(pair), b = key.chunk_pair(pair + 1);
    bounds.quads[next_quad] =
        noise_bound(a.x) | noise_bound(a.z) << 8 | noise_bound(b.x) << 16 | noise_bound(b.z) << 24;
    next_quad += kThreads;
  }

  TD_DEVICE void finish() {
    while (!done()) step();
  }
};

}  // namespace tokendraw::cuda

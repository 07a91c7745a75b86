// What the hardware lacks for single bytes.
#pragma once

#include "cuda/primitives/ptx.cuh"

namespace tokendraw::cuda {

// `bytes` starts on a word. It is quickest if the value has every bit set, or finds its word empty.
TD_DEVICE void atomic_max_of_byte(uint8_t* bytes, int index, uint8_t value) {
  uint32_t* word = reinterpret_cast<uint32_t*>(bytes) + index / sizeof(uint32_t);
  const uint32_t raised = uint32_t(value) << 8 * (index % sizeof(uint32_t));
  if (value == UINT8_MAX) return void(atomicOr(word, raised));
  for (uint32_t expected = 0, wanted; (wanted = __vmaxu4(expected, raised)) != expected;) {
    const uint32_t found = atomicCAS(word, expected, wanted);
    expected = found == expected ? wanted : found;
  }
}

}  // namespace tokendraw::cuda

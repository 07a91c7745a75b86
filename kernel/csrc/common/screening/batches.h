// Loops in which a thread takes several items at a time, so that a GPU's loads overlap. Each thread takes those whose
// index is its own, modulo the group's size.
#pragma once

#include "common/thread_group.h"

namespace tokendraw::screening {

// Calls `visit(i)` for those under `count` that pass `test(i)`.
template <int kAtOnce, class Test, class Visit>
TD_HOST_DEVICE void for_each_passing(ThreadGroup threads, int count, Test test, Visit visit) {
  TD_ROLLED
  for (int first = threads.index; first < count; first += kAtOnce * threads.size) {
    uint32_t passed = 0;
    TD_UNROLLED
    for (int j = 0; j < kAtOnce; ++j) {
      const int i = first + j * threads.size;
      passed |= uint32_t(test(lesser(i, count - 1)) & (i < count)) << j;
    }
    TD_ROLLED
    for (; passed; passed &= passed - 1) visit(first + lowest_bit(passed) * threads.size);
  }
}

template <class Source>
TD_HOST_DEVICE void copy_in_batches(ThreadGroup threads, float* to, int count, Source from) {
  constexpr int kAtOnce = 16;
  TD_ROLLED
  for (int first = threads.index; first < count; first += kAtOnce * threads.size) {
    float values[kAtOnce];
    for (int j = 0; j < kAtOnce; ++j) values[j] = from[lesser(first + j * threads.size, count - 1)];
    for (int j = 0; j < kAtOnce; ++j) {
      if (const int i = first + j * threads.size; i < count) to[i] = values[j];
    }
  }
}

}  // namespace tokendraw::screening

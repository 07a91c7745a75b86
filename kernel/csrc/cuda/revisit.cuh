// Reading again only the blocks whose maximum says that they matter.
#pragma once

#include "cuda/edits.cuh"
#include "cuda/load.cuh"
#include "cuda/team.cuh"

namespace tokendraw::cuda {

// Calls `visit(first_id, values)` for each of this member's groups in a block that reaches `floor`. The blocks are
// queued first, so that the threads share them evenly and a few blocks cost one trip to memory. Ends with a barrier.
template <class Scale, class Visit>
TD_DEVICE void revisit(View<Scale> view, float floor, Visit visit) {
  constexpr int kBlocksPerStep = kThreads / 4, kStepsAhead = 4;
  const float* maxima = view.summary().maxima;
  uint16_t* queue = shared.queue;
  if (thread() == 0) shared.queued = 0;
  __syncthreads();
  for (int i = thread(), n = shared.blocks; i < n; i += kThreads) {
    if (maxima[i] >= floor) queue[atomicAdd(&shared.queued, 1)] = uint16_t(i);
  }
  __syncthreads();

  const Reader reader;
  const Share share;
  const bool edited = view.edited();
  const int queued = shared.queued;
  const auto group_at = [&](int place) { return share.block(queue[place]) * 4 + thread() % 4; };
  for (int place = thread() / 4, ahead = place + kBlocksPerStep; place < queued; place += kBlocksPerStep) {
#pragma unroll 1
    for (; ahead < queued && ahead <= place + kStepsAhead * kBlocksPerStep; ahead += kBlocksPerStep) {
      reader.prefetch_token(group_at(ahead) * kGroup);
    }
    const int group = group_at(place);
    Edits edits;
    if (edited) edits.fetch(group);
    float x[kGroup];
    reader.read(group, x);
    if (edited) edits.apply(group, x);
    visit(group * kGroup, x);
  }
  __syncthreads();
}

// The number of tokens at or above `floor` and, if asked, their mass.
template <class Scale>
TD_STEP KeptSet tally(View<Scale> view, float floor, bool with_mass) {
  Pair total{};
  revisit(view, floor, [&](int, const float(&x)[kGroup]) {
    for (float value : x) total.narrow += value >= floor;
    if (!with_mass) return;
    for (float value : x) total.wide += to_mass(value >= floor ? view.scale.weight(value) : 0.0f);
  });
  total = over_team<Sum>(total);
  return {floor, int(total.narrow), total.wide};
}

}  // namespace tokendraw::cuda

// Reading again only the blocks whose maximum says that they matter.
#pragma once

#include "cuda/edits.cuh"
#include "cuda/team.cuh"

namespace tokendraw::cuda {

constexpr int kBlocksPerStep = kThreads / 4;

// Calls `visit(quad, maxima)` for each run of four of this member's blocks.
template <class V, class Visit>
TD_DEVICE void for_each_quad(V view, Visit visit) {
  const float4* maxima = reinterpret_cast<const float4*>(view.summary().maxima);
  TD_ROLLED for (int quad = thread(), quads = shared.team.blocks / 4; quad < quads; quad += kThreads) {
    const float4 four = maxima[quad];
    const float values[] = {four.x, four.y, four.z, four.w};
    visit(quad, values);
  }
}

// Queues the blocks that `choose(quad, maxima)` marks with a bit each, and returns their number. With a queue the
// threads share the blocks evenly, and a few blocks cost one trip to memory.
template <class V, class Choose>
TD_DEVICE int queue_blocks(V view, Choose choose) {
  uint16_t* queue = shared.queue;
  for_each_quad(view, [&](int quad, const float(&maxima)[4]) {
    const uint32_t chosen = choose(quad, maxima);
    if (!chosen) return;
    int place = claim(&shared.queued, __popc(chosen));
    for (int i = 0; i < 4; ++i) {
      if (chosen >> i & 1) queue[place++] = uint16_t(4 * quad + i);
    }
  });
  __syncthreads();
  return shared.queued;
}

// Every queue ends here, once all threads have read it. A barrier must come before the next one starts.
TD_DEVICE void empty_queue() {
  __syncthreads();
  if (thread() == 0) shared.queued = 0;
}

// Calls `visit(group, values)` for each group of the queued blocks, fetching a step ahead.
template <class V, class Visit>
TD_DEVICE void read_queue(V view, int queued, Visit visit) {
  constexpr int kStepsAhead = 4;
  const Team team = shared.team;
  const uint16_t* queue = shared.queue;
  const bool edited = view.edited();
  const auto group_at = [&](int place) { return team.row_block(queue[place]) * 4 + thread() % 4; };
  Fetched<V::kDtype> next;
  int next_group = -1;
  TD_ROLLED for (int place = thread() / 4; place < queued || next_group >= 0; place += kBlocksPerStep) {
    const Fetched<V::kDtype> fetched = next;
    const int group = next_group, ahead = place + kStepsAhead * kBlocksPerStep;
    next_group = place < queued ? group_at(place) : -1;
    if (next_group >= 0) next.start(next_group, edited);
    if (ahead < queued) Reader<V::kDtype>().prefetch_group(group_at(ahead));
    if (group >= 0) visit(group, edited ? fetched.edit(fetched.raw(), group) : fetched.raw());
  }
  empty_queue();
}

// The groups of this member's blocks that reach `floor`.
template <class V, class Visit>
TD_DEVICE void revisit(V view, float floor, Visit visit) {
  const int queued = queue_blocks(view, [&](int, const float(&maxima)[4]) {
    uint32_t chosen = 0;
    for (int i = 0; i < 4; ++i) chosen |= uint32_t(maxima[i] >= floor) << i;
    return chosen;
  });
  read_queue(view, queued, visit);
}

// The number of tokens at or above `floor` and, if asked, their mass.
template <class V>
TD_RARE KeptSet tally(V view, float floor, bool with_mass) {
  Pair total{};
  revisit(view, floor, [&](int, const Group& x) {
    for (float value : x.values) total.narrow += value >= floor;
    if (!with_mass) return;
    for (float value : x.values) total.wide += to_mass(value >= floor ? view.scale.weight(value) : 0.0f);
  });
  total = over_team<Sum>(total);
  return {floor, int(total.narrow), total.wide};
}

}  // namespace tokendraw::cuda

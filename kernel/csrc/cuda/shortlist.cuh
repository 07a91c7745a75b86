// The few tokens that matter on an ordinary row, sorted, with a copy in every member of the team.
#pragma once

#include "cuda/select.cuh"

namespace tokendraw::cuda {

// Each member keeps its own entries in front and appends the others'. Returns how many there are in all.
TD_DEVICE int share_shortlist(int own) {
  const int members = shared.members, member = shared.member;
  const uint4* mail = exchange(members * sizeof(uint4), [&](Doorbell& doorbell, uint4* mailbox) {
    if (thread() < members) doorbell.send(thread(), mailbox + member, uint4{uint32_t(own), 0, 0, 0});
  });
  const int count = lane() < members ? int(mail[lane()].x) : 0;
  const int total = __reduce_add_sync(kWholeWarp, count);
  if (total > shared.capacity) return total;

  const int before = __reduce_add_sync(kWholeWarp, lane() < member ? count : 0);
  const int to = thread() & (members - 1);
  const int theirs = __shfl_sync(kWholeWarp, count, to);
  Ranked* list = shortlist();
  exchange((total - own) * sizeof(Ranked) + members * sizeof(uint4), [&](Doorbell& doorbell, uint4* mailbox) {
    if (thread() < members) doorbell.send(to, mailbox + member, uint4{});  // a round needs word from everyone
    if (to == member) return;
    Ranked* place = list + before + (to > member ? theirs : 0);
    for (int i = thread() / members; i < own; i += kThreads / members) doorbell.send(to, place + i, list[i]);
  });
  return total;
}

// A short list is quickest sorted by counting each entry's betters.
TD_DEVICE void sort_by_rank(Ranked* list, int n) {
  const int index = thread() / 2;
  const Ranked mine = index < n ? list[index] : 0;
  int betters = 0;
  if (index < n) {
#pragma unroll 8
    for (int i = thread() % 2; i < n; i += 2) betters += list[i] > mine;
  }
  betters += __shfl_xor_sync(kWholeWarp, betters, 1);
  __syncthreads();
  if (index < n && thread() % 2 == 0) list[betters] = mine;
  __syncthreads();
}

// In this form of the bitonic network every comparison points the same way, so the list needs no padding.
TD_DEVICE void sort_bitonic(Ranked* list, int n) {
  __syncthreads();
  for (int run = 1; run < n; run *= 2) {
    for (int gap = run; gap > 0; gap /= 2) {
      for (int pair = thread();; pair += kThreads) {
        const int a = 2 * pair - (pair & (gap - 1)), b = a ^ (gap == run ? 2 * gap - 1 : gap);
        if (a >= n) break;
        if (b >= n) continue;
        const Ranked first = list[a], second = list[b];
        if (second > first) list[a] = second, list[b] = first;
      }
      __syncthreads();
    }
  }
}

constexpr int kOverflow = -1;

// Lists the tokens that rank at or above `least`. Returns their number, or kOverflow.
template <class Scale>
TD_STEP int collect(View<Scale> view, Ranked least) {
  Ranked* list = shortlist();
  const int capacity = shared.capacity;
  if (thread() == 0) shared.listed = 0;
  revisit(view, ranked_value(least), [&](int first, const float(&x)[kGroup]) {
    uint32_t chosen = 0;
    for (int i = 0; i < kGroup; ++i) chosen |= uint32_t(ranked(x[i], first + i) >= least) << i;
    if (!chosen) return;
    int place = atomicAdd(&shared.listed, __popc(chosen));
    if (place + __popc(chosen) > capacity) return;
    for (int i = 0; i < kGroup; ++i) {
      if (chosen >> i & 1) list[place++] = ranked(x[i], first + i);
    }
  });
  const int n = shared.members > 1 ? share_shortlist(shared.listed) : shared.listed;
  if (n > capacity) {
    __syncthreads();
    return kOverflow;
  }
  if (n <= kThreads / 2) {
    sort_by_rank(list, n);
  } else {
    sort_bitonic(list, n);
  }
  return n;
}

TD_DEVICE Ranked from_floor(float floor) { return ranked(floor, ~0u); }

// Lists at least the n best tokens at or above `floor`, however many tie with the last of them.
TD_STEP int collect_best(View<LogitScale> view, float floor, int n) {
  const Bound rough = bound(view, floor, n);
  int listed = rough.blocks <= shared.capacity ? collect(view, from_floor(rough.floor)) : kOverflow;
  if (listed != kOverflow) return listed;
  const float last = cut_by(By::kCount, view, rough.floor, n);
  const int ties_wanted = n - tally(view, just_above(last), false).count;
  return collect(view, ranked(last, ~select_tokens(view, By::kId, last, ties_wanted)));
}

}  // namespace tokendraw::cuda

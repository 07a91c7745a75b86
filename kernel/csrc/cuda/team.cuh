// Reductions over a warp, a thread block and the whole team. Every thread calls them, and every thread gets the result.
#pragma once

#include "cuda/shared.cuh"

namespace tokendraw::cuda {

TD_DEVICE uint64_t warp_max(uint64_t x) {
  const uint32_t high = __reduce_max_sync(kWholeWarp, uint32_t(x >> 32));
  return uint64_t(high) << 32 | __reduce_max_sync(kWholeWarp, uint32_t(x >> 32) == high ? uint32_t(x) : 0);
}

// The hardware adds 32 bits at a time, so split into three parts with room for the carries.
TD_DEVICE uint64_t warp_sum(uint64_t x) {
  const auto part = [x](int shift) {
    return uint64_t(__reduce_add_sync(kWholeWarp, uint32_t(x >> shift) & 0x3fffff)) << shift;
  };
  return part(0) + part(22) + part(44);
}

struct Sum {
  TD_DEVICE static Pair over_warp(Pair p) { return {warp_sum(p.wide), __reduce_add_sync(kWholeWarp, p.narrow)}; }
};

struct Max {
  TD_DEVICE static Pair over_warp(Pair p) { return {warp_max(p.wide), __reduce_max_sync(kWholeWarp, p.narrow)}; }
};

// One round in which every member sends to every member, `bytes` in all to each. `post(doorbell, mailbox)` does this
// thread's sending, after a barrier. Two mailboxes are enough: nobody starts round n + 2 before hearing from everyone
// in round n + 1, and by then they have all finished reading round n.
template <class Post>
TD_DEVICE const uint4* exchange(uint32_t bytes, Post post) {
  const uint32_t round = shared.exchanges;
  Doorbell& doorbell = shared.doorbells[round & 1];
  uint4* mailbox = inbox() + (round & 1) * shared.members * (kBins * sizeof(Mass) / sizeof(uint4));
  __syncthreads();
  if (thread() == 0) {
    shared.exchanges = round + 1;
    doorbell.expect(bytes);
  }
  post(doorbell, mailbox);
  doorbell.wait(round >> 1 & 1);
  return mailbox;
}

template <class Op>
TD_DEVICE Pair combine_partials() {
  return Op::over_warp(lane() < kWarps ? shared.partials[lane()] : Pair{});
}

template <class Op>
TD_DEVICE Pair over_block(Pair mine) {
  mine = Op::over_warp(mine);
  if (lane() == 0) shared.partials[warp()] = mine;
  __syncthreads();
  mine = combine_partials<Op>();
  __syncthreads();
  return mine;
}

template <class Op>
TD_STEP Pair over_team(Pair mine) {
  const int members = shared.members;
  if (members == 1) return over_block<Op>(mine);
  mine = Op::over_warp(mine);
  if (lane() == 0) shared.partials[warp()] = mine;
  const uint4* mail = exchange(members * sizeof(uint4), [&](Doorbell& doorbell, uint4* mailbox) {
    if (warp() != 0) return;
    const Pair ours = combine_partials<Op>();
    const uint4 letter{uint32_t(ours.wide), uint32_t(ours.wide >> 32), ours.narrow, 0};
    if (lane() < members) doorbell.send(lane(), mailbox + shared.member, letter);
  });
  const uint4 letter = lane() < members ? mail[lane()] : uint4{};
  return Op::over_warp({uint64_t(letter.y) << 32 | letter.x, letter.z});
}

struct Prefix {
  uint64_t before, total;
};

// Over the thread block. A barrier must come between two calls.
TD_STEP Prefix prefix_sum(uint64_t mine) {
  Prefix prefix;
  BlockScan(shared.scan).ExclusiveSum(mine, prefix.before, prefix.total);
  return prefix;
}

}  // namespace tokendraw::cuda

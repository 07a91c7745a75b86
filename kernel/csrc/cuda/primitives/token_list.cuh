// Room in shared memory for the few tokens that a stage picks out of a row. Stages use it in turn.
#pragma once

#include "cuda/primitives/cluster.cuh"

namespace tokendraw::cuda {

constexpr int kNoList = -1;  // in place of a list's length: the tokens did not fit, or were too many to try

struct alignas(16) TokenList {
  int offset;    // in dynamic shared memory
  int capacity;  // in entries; there is as much room again behind them
  int length;    // as threads claim places, which may run past the capacity; 0 between stages
  int found;     // a place in the list, from the thread that finds it to the others

  TD_DEVICE Ranked* entries() const { return reinterpret_cast<Ranked*>(dynamic_shared() + offset); }
  TD_DEVICE Ranked* spare() const { return entries() + capacity; }
  TD_DEVICE int whole_room() const { return 2 * capacity; }
  TD_DEVICE int claim(int count) { return cuda::claim(&length, count); }

  // Once every thread has read `length`. A barrier must come before the next claim.
  TD_DEVICE void release() {
    if (thread() == 0) length = 0;
  }

  // Of the first `n` entries, keeps those from `floor` up, in any order. Returns their number, and releases the list.
  TD_DEVICE int keep_from(int n, float floor) {
    Ranked* list = entries();
    TD_ROLLED
    for (int first = 0; first < n; first += kThreads) {
      const Ranked entry = first + thread() < n ? list[first + thread()] : 0;
      __syncthreads();
      if (ranked_key(entry) >= key_of(floor)) list[atomicAdd(&length, 1)] = entry;
    }
    __syncthreads();
    const int kept = length;
    __syncthreads();
    release();
    return kept;
  }

  struct Lengths {
    int total, longest;  // over the ranks
  };

  // Each rank keeps its `own` entries in front and appends the others', unless there are more than `room` in all.
  // `with_spare`, each entry has a twin in the spare half, which goes with it.
  TD_DEVICE Lengths all_gather(Cluster& cluster, int own, int room, bool with_spare) const {
    const int ranks = cluster.ranks, rank = cluster.rank;
    if (ranks == 1) return {own, own};
    const uint4* counts = cluster.exchange(ranks * sizeof(uint4), [&](MBarrier& mbarrier, uint4* mailbox) {
      if (thread() < ranks) mbarrier.send(thread(), mailbox + rank, uint4{uint32_t(own), 0, 0, 0});
    });
    const int count = lane() < ranks ? int(counts[lane()].x) : 0;
    const int total = __reduce_add_sync(kWholeWarp, count);
    if (TD_RARELY(total > room)) return {total, int(__reduce_max_sync(kWholeWarp, count))};

    const int before = __reduce_add_sync(kWholeWarp, lane() < rank ? count : 0);
    const int rank_bits = 32 - __clz(ranks - 1), to = thread() & ((1 << rank_bits) - 1);  // a thread sends to one rank
    const int theirs = __shfl_sync(kWholeWarp, count, to);
    Ranked* list = entries();
    const int bytes = ((total - own) * sizeof(Ranked) << with_spare) + ranks * sizeof(uint4);
    cluster.exchange(bytes, [&](MBarrier& mbarrier, uint4* mailbox) {
      if (thread() < ranks) mbarrier.send(to, mailbox + rank, uint4{});  // a round needs word from everyone
      if (to == rank || to >= ranks) return;
      Ranked* place = list + before + (to > rank ? theirs : 0);
      TD_ROLLED
      for (int i = thread() >> rank_bits; i < own; i += kThreads >> rank_bits) {
        mbarrier.send(to, place + i, list[i]);
        if (with_spare) mbarrier.send(to, place + capacity + i, list[capacity + i]);
      }
    });
    return {total, total};
  }
};

// Some entries of a list. Each warp goes through them for itself, which needs no barrier.
struct Entries {
  const Ranked* entries;
  int count;

  // Of a token that is among them.
  TD_DEVICE float value_of_token(int id) const {
    uint32_t key = 0;
    TD_ROLLED
    for (int i = lane(); i < count; i += kWarpSize) key |= ranked_id(entries[i]) == id ? ranked_key(entries[i]) : 0;
    return value_of(__reduce_max_sync(kWholeWarp, key));
  }

  TD_DEVICE int count_above(float x) const {
    int above = 0;
    TD_ROLLED
    for (int i = lane(); i < count; i += kWarpSize) above += ranked_key(entries[i]) > key_of(x);
    return __reduce_add_sync(kWholeWarp, above);
  }
};

}  // namespace tokendraw::cuda

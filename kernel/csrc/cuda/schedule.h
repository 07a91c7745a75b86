// How to launch a job. No choice made here changes a result.
#pragma once

#include "cuda/api.h"
#include "cuda/layout.h"

namespace tokendraw::cuda {

struct Card {
  int multiprocessors;
  int max_cluster;
  int max_shared;         // dynamic shared memory that one thread block may have
  bool overlaps = false;  // programmatic dependent launch
};

struct Plan {
  Schedule schedule;
  int columns;
  int wave;  // requests per launch
  int shared_bytes;
  int64_t spill_bytes;
};

inline int shortlist_capacity(const Job& job) {
  int capacity = 2048;
  while (capacity < job.options.max_kept) capacity *= 2;
  return capacity;
}

// Small batches split their rows, to keep every multiprocessor busy. A cluster lies within one group of 16 to 18
// multiprocessors, and one that has to wait for a place doubles the time, so leave room.
inline int choose_cluster(const Job& job, const Card& card, int64_t rows) {
  const int places = kBlocksPerSm * card.multiprocessors, groups = greater(card.multiprocessors / 18, 1);
  if (2 * rows > places) return 1;
  const int packed = kBlocksPerSm * 16 / ceil_div(int(rows), groups);
  const int room = greater(2, lesser(packed, places * 3 / 4 / int(rows)));
  // A warp has two tiles in flight, so thinner shares help only if there is much to do or the card is nearly empty.
  const int tiles_per_member = job.needs_kept_set() || rows <= groups ? kWarps * 3 / 2 : kWarps * 2;
  return lesser(lesser(room, ceil_div(job.logits.vocab, tiles_per_member * kTile)), card.max_cluster);
}

inline Plan plan(const Job& job, const Card& card, const Launch& launch) {
  const bool raw = job.out.logprob;
  const int requests = job.batch.requests, columns = job.task == Task::kVerify ? job.batch.columns : 1;
  const int capacity = shortlist_capacity(job);
  const auto fixed_bytes = [&](int cluster) { return capacity * int(sizeof(Ranked)) + inbox_bytes(cluster); };
  const auto summary = [&](int cluster) { return summary_bytes(blocks_per_member(job.logits.vocab, cluster), raw); };

  int cluster = lesser(launch.cluster, card.max_cluster);
  if (!cluster) {
    cluster = choose_cluster(job, card, int64_t(requests) * columns);
    // Two thread blocks should fit a multiprocessor, so that one's tail overlaps the other's scan.
    const int half = card.max_shared / 2 - 3072;  // less the other block's static share
    while (cluster < card.max_cluster && fixed_bytes(cluster) + summary(cluster) > half) ++cluster;
  }
  const bool spills = fixed_bytes(cluster) + summary(cluster) > card.max_shared;
  // Spilled summaries go in waves, so that the workspace does not grow with the batch.
  constexpr int kSpillingRows = 256, kMostRequests = 1 << 26;
  const int wave = lesser(requests, spills ? kSpillingRows / columns : kMostRequests);
  return {{cluster, blocks_per_member(job.logits.vocab, cluster), capacity, 0, nullptr},
          columns,
          wave,
          fixed_bytes(cluster) + (spills ? 0 : summary(cluster)),
          spills ? int64_t(wave) * columns * cluster * summary(cluster) : 0};
}

}  // namespace tokendraw::cuda

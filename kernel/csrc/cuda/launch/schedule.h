// How to launch a job. No choice made here changes a result. The thresholds are what measured best on an H100.
#pragma once

#include "cuda/launch/layout.h"

namespace tokendraw::cuda {

// What a GPU, or the part of it that a context has, offers one kernel.
struct Gpu {
  int multiprocessors;
  int max_cluster;
  int max_shared;         // dynamic shared memory that one CTA may have
  int bytes_per_ns;       // of its memory, at best
  bool overlaps = false;  // programmatic dependent launch

  // The CTAs that run at once.
  int wave() const { return kCtasPerSm * multiprocessors; }
};

// One launch, and the requests that it takes.
struct Plan {
  Schedule schedule;
  int requests;
  int shared_bytes;
  int64_t spill_bytes;
};

// A list that is bounded by the chunks' maxima comes out up to twice as long as needed. One that overflows all the
// same is cut exactly, so kMaxKept entries always do.
inline int least_capacity(const Job& job) {
  constexpr int kStep = 1024;
  return lesser(kStep * greater(1, ceil_div(2 * job.out.widths.kept, kStep)), kMaxKept);
}

// A longlist is shared among the ranks. So where they are few, the list takes some of the bytes that are `spare`.
inline int list_capacity(const Job& job, int cluster, int spare) {
  constexpr int kMost = 2048;  // a nucleus of more tokens than one rank then holds is seldom listed
  const int least = least_capacity(job), roomy = least + spare / list_bytes(kThreads) * kThreads;
  return job.needs_kept_set() && cluster <= 2 ? greater(least, lesser(roomy, kMost)) : least;
}

// Small batches split their rows, to keep every multiprocessor busy. A cluster lies within one GPC, which has 16 to 18
// multiprocessors, and one that has to wait for a place doubles the time. So fit the smallest GPC, and leave a quarter
// of the wave free.
inline int choose_cluster(const Job& job, const Gpu& gpu, int64_t rows) {
  constexpr int kSmallestGpc = 16, kLargestGpc = 18;
  if (2 * rows > gpu.wave()) return 1;
  if (job.drawn && !job.needs_kept_set()) return 1;  // nearly every row will be skipped
  const int gpcs = greater(gpu.multiprocessors / kLargestGpc, 1);
  const int packed = kCtasPerSm * kSmallestGpc / ceil_div(int(rows), gpcs);
  int room = greater(2, lesser(packed, gpu.wave() * 3 / 4 / int(rows)));
  // After a history or with a long list, the stages take long enough to want a multiprocessor to themselves.
  const bool is_slow = job.pool.tables.hints || job.out.widths.kept >= kThreads;
  if (is_slow && rows > gpcs) room = lesser(room, kSmallestGpc / 2);
  // A warp has two tiles in flight, so thinner shares help only if there is much to do or the GPU is nearly empty.
  const int tiles_per_cta = job.needs_kept_set() || rows <= gpcs ? kWarps * 3 / 2 : kWarps * 2;
  return lesser(lesser(room, ceil_div(job.logits.vocab, tiles_per_cta * kTile)), gpu.max_cluster);
}

// A few long rows left over from the last full wave would each have a multiprocessor to itself while the rest stand
// idle. They are better off in a launch of their own, where clusters share them.
inline int without_stragglers(const Job& job, const Gpu& gpu, int requests) {
  constexpr int kLongRow = 96 * kTile;  // shorter ones save less than the second launch costs
  const int left_over = requests % gpu.wave();
  const bool is_long = job.needs_kept_set() && job.batch.rows_per_request == 1 && job.logits.vocab >= kLongRow;
  const bool are_few = left_over < requests && left_over <= gpu.multiprocessors / 2;
  return is_long && are_few && gpu.max_cluster > 1 ? requests - left_over : requests;
}

// The time in which half of a wave reads its rows.
inline int stagger_ns(const Matrix& logits, const Gpu& gpu) {
  constexpr int kLeastRowBytes = 128 * 1024;  // shorter rows lose more by waiting than they gain
  const int64_t row_bytes = int64_t(logits.vocab) * size_of(logits.dtype);
  return row_bytes < kLeastRowBytes ? 0 : int(gpu.multiprocessors * row_bytes / gpu.bytes_per_ns);
}

// For the requests from `first` on. A `forced_cluster` of 0 leaves the choice to it.
inline Plan plan(const Job& job, const Gpu& gpu, int forced_cluster, int first) {
  constexpr int kSpillingRows = 256;  // about a wave, so that the workspace does not grow with the batch
  constexpr int kMostRequests = (1 << 30) / kMaxCluster;  // a grid is under 2^31 CTAs wide

  const int rows_per_request = job.batch.rows_per_request;
  const bool sorts_outside = job.task == Task::kScore && job.batch.columns > least_capacity(job);
  const auto fixed_bytes = [&](int cluster) { return inbox_bytes(cluster) + list_bytes(least_capacity(job)); };
  const auto arrays = [&](int cluster) {
    const bool has_logprobs = job.out.logprob;
    return ChunkArrays{chunks_per_cta(job.logits.vocab, cluster), has_logprobs, has_logprobs && job.may_edit()};
  };
  const auto array_bytes = [&](int cluster) { return arrays(cluster).bytes(); };
  // Two CTAs should fit a multiprocessor, so that one's later stages overlap the other's scan.
  const int half = gpu.max_shared / 2 - kStaticSharedBytes;
  const auto two_fit = [&](int cluster) { return fixed_bytes(cluster) + array_bytes(cluster) <= half; };
  const auto one_fits = [&](int cluster) { return fixed_bytes(cluster) + array_bytes(cluster) <= gpu.max_shared; };
  const auto grown_until = [&](auto fits, int cluster) {
    while (cluster < gpu.max_cluster && !fits(cluster)) ++cluster;
    return cluster;
  };

  int requests = job.batch.requests - first, cluster = lesser(forced_cluster, gpu.max_cluster);
  if (!cluster) {
    // Every rank would sort all the ids, in a workspace of its own.
    const int least = sorts_outside ? 1 : choose_cluster(job, gpu, int64_t(requests) * rows_per_request);
    cluster = grown_until(two_fit, least);
    if (!two_fit(cluster)) cluster = grown_until(one_fits, least);
    if (cluster == 1 && !sorts_outside) requests = without_stragglers(job, gpu, requests);
  }
  const bool spills = !one_fits(cluster);
  const int capacity = list_capacity(job, cluster, half - fixed_bytes(cluster) - array_bytes(cluster));
  requests = lesser(requests, spills || sorts_outside ? kSpillingRows / rows_per_request : kMostRequests);
  const int64_t rows = int64_t(requests) * rows_per_request;

  Plan part{};
  part.requests = requests;
  part.shared_bytes = inbox_bytes(cluster) + list_bytes(capacity) + (spills ? 0 : array_bytes(cluster));
  part.schedule.cluster = cluster;
  part.schedule.arrays = arrays(cluster);
  part.schedule.spills = spills;
  part.schedule.scored_bytes = sorts_outside ? scored_bytes(job.batch.columns) : 0;
  part.spill_bytes = rows * cluster * part.schedule.workspace_bytes();
  part.schedule.capacity = capacity;
  part.schedule.first_request = first;
  part.schedule.multiprocessors = gpu.multiprocessors;
  // Some rows start when others have finished. A cluster's ranks might disagree on what they saw, so none skips.
  if (cluster == 1 && rows > gpu.wave()) {
    part.schedule.skips_rejected = rows_per_request > 1;
    part.schedule.stagger_ns = two_fit(cluster) && !job.drawn ? stagger_ns(job.logits, gpu) : 0;
  }
  part.schedule.may_skip = part.schedule.skips_rejected || job.drawn;
  return part;
}

// Calls `launch(plan)` until every request has been taken. The first plan needs the most workspace.
template <class LaunchPart>
void for_each_launch(const Job& job, const Gpu& gpu, int forced_cluster, LaunchPart launch) {
  for (int first = 0; first < job.batch.requests;) {
    const Plan part = plan(job, gpu, forced_cluster, first);
    launch(part);
    first += part.requests;
  }
}

}  // namespace tokendraw::cuda

// All that a CTA keeps in static shared memory while it works on a row. Only kernels/ sees the whole: it hands each
// stage the parts that it uses.
#pragma once

#include "common/outcome.h"
#include "cuda/draw/noise_bounds.cuh"
#include "cuda/primitives/histogram.cuh"
#include "cuda/primitives/late_sum.cuh"
#include "cuda/primitives/token_list.cuh"
#include "cuda/scan/row_view.cuh"

namespace tokendraw::cuda {

// The grid's x axis counts the CTAs of each request in turn, and its y axis a request's rows.
TD_DEVICE int request_of(const Schedule& schedule) {
  return schedule.first_request + int(blockIdx.x / uint32_t(schedule.cluster));
}

TD_DEVICE Share share_of(const Schedule& schedule) {
  return {schedule.cluster, int(blockIdx.x % uint32_t(schedule.cluster)), schedule.arrays.chunks};
}

TD_DEVICE uint32_t place_in_grid() { return blockIdx.y * gridDim.x + blockIdx.x; }

struct SharedStorage {
  alignas(8) Presence presence;
  int is_skipped;  // a word, so that one load reads both
  int drawn;       // the token of a row that came with one
  int request;
  int slot;  // or -1 if it is not live. Only a job with slots sets it.
  SharedRow row;
  Share share;
  Summaries summaries;
  ChunkQueue queue;
  NoiseBounds noise_bounds;
  TokenList list;
  Histogram histogram;
  Cluster cluster;
  LateSum raw_mass;
  Ranked* scored;  // room to rank scored ids in

  // By every thread. It sets up all but the row and its presence, as launch/layout.h lays them out.
  TD_DEVICE void init(const Schedule& schedule, bool with_raw) {
    histogram.init();
    if (thread() == 0) lay_out(schedule);
    if (thread() == kWarpSize && with_raw) raw_mass.init();
    __syncthreads();
    if (schedule.cluster > 1) cluster_sync();  // nobody sends to an mbarrier that is not there yet
  }

  TD_DEVICE ScannedRow scanned_row() { return {row, share, summaries, queue, cluster}; }

 private:
  TD_DEVICE void lay_out(const Schedule& schedule) {
    const ChunkArrays arrays = schedule.arrays;
    const int list_offset = inbox_bytes(schedule.cluster);
    char* workspace = schedule.workspace + place_in_grid() * schedule.workspace_bytes();
    char* base = schedule.spills ? workspace : dynamic_shared() + list_offset + list_bytes(schedule.capacity);
    scored = reinterpret_cast<Ranked*>(schedule.scored_bytes ? workspace + schedule.spilled_bytes()
                                                             : dynamic_shared() + list_offset);
    const auto summary = [&](bool processed) {
      return Summary{reinterpret_cast<float*>(base + arrays.maxima(processed)),
                     reinterpret_cast<float*>(base + arrays.sums(processed))};
    };
    is_skipped = false, drawn = kNoToken;
    request = request_of(schedule);
    share = share_of(schedule);
    summaries[false] = summary(false), summaries[true] = summary(true);
    queue = {reinterpret_cast<ChunkIndex*>(base + arrays.queue()), 0};
    noise_bounds = {reinterpret_cast<uint32_t*>(base + arrays.noise_bounds())};
    list = {list_offset, schedule.capacity, 0, 0};
    cluster.init(schedule.cluster, share_of(schedule).rank);
  }
};

static_assert(sizeof(SharedStorage) <= kStaticSharedBytes);

// The last thing that a cluster does with its row.
template <bool kDetailed>
TD_DEVICE void deliver(const Job& job, const SharedStorage& shared, Outcome outcome) {
  if (shared.share.rank != 0) return;
  if (job.task == Task::kVerify) {  // `accept_kernel` finishes it
    if (thread() == 0) job.out.tokens[int64_t(shared.request) * job.batch.columns + blockIdx.y] = outcome.packed();
  } else {
    write_outcome<kDetailed>(job, whole_cta(), shared.request, outcome);
  }
}

}  // namespace tokendraw::cuda

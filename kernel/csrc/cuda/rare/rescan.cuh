// Bringing a row's summary up to date once some of its values have changed. Only the chunks concerned are read again.
#pragma once

#include "cuda/scan/reread.cuh"
#include "cuda/scan/scan.cuh"

namespace tokendraw::cuda {

constexpr float kStale = kInfinity;  // in place of a chunk's maximum. A row that really has it fails anyway.

// Has one thread change the row, which all of them read.
template <class Change>
TD_DEVICE void change_row(Change change) {
  __syncthreads();
  if (thread() == 0) change();
  __syncthreads();
}

// `Peak::over`, with the one copy of its collective that a rare row has.
TD_DEVICE Peak peak_of_row(Cluster& cluster, Peak own) {
  return Peak::from(reduce_out_of_line<Max>(cluster, own.as_pair()));
}

// Sums up the stale chunks as a scan would, and returns the row's peak. `raw_max` is this thread's, or the row's.
template <class View>
TD_OUT_OF_LINE Peak rescan(ScannedRow scanned, float raw_max, bool with_sums) {
  const View view = View::of(scanned.in_shared_memory(), true, 0.0f, 0.0f);
  const Summary summary = view.summary();
  __syncthreads();
  read_queue(view, queue_chunks_from(view, kStale), [&](const QueuedGroup& x) {
    const uint32_t chunk_lanes = ((1u << kGroupsPerChunk) - 1) << (lane() & -kGroupsPerChunk);
    const float max = chunk_max<kGroupsPerChunk>(max_of(x.values), chunk_lanes);
    const LogitScale scale = LogitScale::at(max, view.row.sharpness);
    const float sum = with_sums ? tree_sum<kGroupsPerChunk>(sum_of(x.values, scale), chunk_lanes) : 0.0f;
    if (lane() % kGroupsPerChunk == 0) summary.maxima[x.own_chunk] = max, summary.sums[x.own_chunk] = sum;
  });
  Peak peak{-kInfinity, raw_max};
  for_each_quad(view, [&](int quad, const float (&maxima)[kQuad]) {
    for (int i = 0; i < kQuad; ++i) peak.note(maxima[i], raw_max, view.share.row_chunk(kQuad * quad) + i);
  });
  return peak_of_row(view.cluster, peak);
}

// From here on, the tokens outside `kept` count as banned too. `row` is the scanned one.
template <class View>
TD_DEVICE Peak restrict_to(Interval kept, SharedRow& row, ScannedRow scanned, float raw_max, bool with_sums) {
  change_row([&] { row.unbanned = {greater(row.unbanned.floor, kept.floor), lesser(row.unbanned.max, kept.max)}; });
  const Summary summary = scanned.summaries[true];
  TD_ROLLED
  for (int own = thread(); own < scanned.share.chunks; own += kThreads) {
    const float max = summary.maxima[own];
    if (max < kept.floor) {
      summary.maxima[own] = -kInfinity, summary.sums[own] = 0.0f;
    } else if (with_sums || max > kept.max) {
      summary.maxima[own] = kStale;
    }
  }
  return rescan<View>(scanned, raw_max, with_sums);
}

template <class View>
TD_DEVICE Peak allow_stop_tokens(SharedRow& row, ScannedRow scanned, float raw_max, bool with_sums) {
  change_row([&] { row.allow_stop_tokens(); });
  TD_ROLLED
  for (int own = thread(); own < scanned.share.chunks; own += kThreads) scanned.summaries[true].maxima[own] = kStale;
  return rescan<View>(scanned, raw_max, with_sums);
}

}  // namespace tokendraw::cuda

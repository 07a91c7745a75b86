// A row's marks on the GPU. Each CTA of a cluster searches the whole history but marks only its own tiles, so none
// waits for another. launch/layout.h says where the marks are.
#pragma once

#include "common/marks.h"
#include "cuda/primitives/bytes.cuh"
#include "cuda/rare/rescan.cuh"

namespace tokendraw::cuda {

// Whether the scan may leave the penalties to `rescan`. Reading a short window's chunks twice is quicker than looking
// for edits in every chunk.
TD_DEVICE bool may_defer_window(const RareRules& rules, const Row& row) {
  constexpr int kShortWindow = 4 * kChunksPerStep;
  const bool has_other_edits = rules.edits_outside_window || row.banning_flags != kBanned;
  return !has_other_edits && rules.penalty_window <= kShortWindow;
}

// By the warp whose first lane has opened the slot. It finds `row.marks`, defers the window if it may, and asks for
// all that the search will read first, so that it arrives during the scan.
TD_DEVICE void prepare_marks(const Job& job, const RareRules& slot, int64_t position, int column, SharedRow& row) {
  constexpr int kLineBytes = 128, kWordsPerLine = kLineBytes / sizeof(int32_t);
  constexpr int kLatestIds = 8192;  // asking for more would hold up the scan
  const Pool& pool = job.pool;
  if (uint64_t(position) > uint64_t(pool.max_history) || column >= pool.max_columns) return;  // the row fails
  OrderRules* rules = slot.order;
  const int committed = int(position);

  const MarksLayout layout{pool.vocab};
  const uintptr_t past_ids = reinterpret_cast<uintptr_t>(rules->ids() + pool.max_history);
  Mark* marks =
      reinterpret_cast<Mark*>(past_ids + -past_ids % MarksLayout::kAlignment) + int64_t(column) * layout.column_bytes();
  const StoredMarks stored{marks, reinterpret_cast<uint32_t*>(marks + layout.marked_chunks()), layout.tiles()};
  if (lane() == 0) {
    row.marks = stored;
    if (!job.mask.data && may_defer_window(slot, row)) row.edited = false;
  }

  const auto prefetch_words = [](const void* words, int begin, int end) {
    TD_ROLLED
    for (int i = end - 1 - lane() * kWordsPerLine; i >= begin; i -= kWarpSize * kWordsPerLine) {
      prefetch(static_cast<const int32_t*>(words) + i);
    }
  };
  prefetch_words(rules, 0, sizeof(OrderRules) / sizeof(int32_t));
  prefetch_words(rules->ids(), greater(committed - kLatestIds, 0), committed);
  prefetch_words(stored.chunks_by_tile, 0, stored.tiles);
  TD_ROLLED
  for (int i = lane(); i < slot.sequence_count; i += kWarpSize) prefetch(rules->last_sequence() - i);
}

class Marks {
 public:
  TD_DEVICE Marks(SharedRow& row, Share share, Summary summary)
      : row_(row), stored_(row.marks), share_(share), summary_(summary) {}

  // What the last row in this column left. A barrier must come before the next mark.
  TD_DEVICE void clear() const {
    TD_ROLLED
    for (int tile = own_tile(thread()); tile < stored_.tiles; tile += kThreads * share_.ranks) {
      uint32_t chunks = load_from_l2(stored_.chunks_by_tile + tile);
      if (chunks) stored_.chunks_by_tile[tile] = 0;
      for (; chunks; chunks &= chunks - 1) {
        uint4* marks = reinterpret_cast<uint4*>(stored_.by_token + tile * kTile + lowest_bit(chunks) * kChunk);
        for (int i = 0; i < kChunk * sizeof(Mark) / sizeof(uint4); ++i) marks[i] = uint4{};
      }
    }
  }

  TD_DEVICE bool covers(int id) const { return uint32_t(id) < uint32_t(row_.vocab) && share_.owns(id); }

  // For a deferred window, once the scan is over.
  TD_DEVICE void leave_window_to_rescan() const {
    const History history = row_.history();
    TD_ROLLED
    for (int place = greater(history.committed - row_.rare.penalty_window, 0) + thread(); place < history.length;
         place += kThreads) {
      if (const int id = history[place]; covers(id)) leave_to_rescan(id);
    }
  }

  TD_DEVICE void raise(int id, Mark mark) const {
    __builtin_assume(__isGlobal(stored_.by_token)), __builtin_assume(__isGlobal(stored_.chunks_by_tile));
    if (mark == kMarkChanged && row_.tables.entries) cuda::prefetch(row_.tables.entries + id);
    row_.marked_chunks.add(chunk_of(id));
    atomicOr(stored_.chunks_by_tile + id / kTile, 1u << chunk_of(id) % kTileChunks);
    leave_to_rescan(id);
    atomic_max_of_byte(stored_.by_token, id, mark);
  }

 private:
  TD_DEVICE int own_tile(int index) const { return index * share_.ranks + share_.rank; }
  TD_DEVICE void leave_to_rescan(int id) const { atomicExch(&summary_.maxima[share_.own_chunk(chunk_of(id))], kStale); }

  SharedRow& row_;
  StoredMarks stored_;
  Share share_;
  Summary summary_;
};

}  // namespace tokendraw::cuda

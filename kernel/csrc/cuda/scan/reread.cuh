// Reading again only the chunks whose maximum says that they matter. Every stage after the scan reads the row so.
#pragma once

#include "cuda/scan/amended.cuh"
#include "cuda/scan/row_view.cuh"

namespace tokendraw::cuda {

constexpr int kQuad = 4;                                    // chunks whose maxima are one 16-byte load
constexpr int kChunksPerStep = kThreads / kGroupsPerChunk;  // a thread reads one group in a step

// The value that the filters see, of one token. In an amended row, every thread must ask for the same one.
template <class View>
TD_DEVICE float processed_value(View view, int id) {
  if constexpr (View::kAmended) return ranked_value(reduce<Max>(view, {amended_if_own(view, id), 0}).wide);
  const float x = view.reader().load_token(id);
  const SharedRow& row = view.row;
  if (!View::kEditable || !row.edited) return x;
  const Edits edits = Editor{row}.load(group_of(id));
  const int place = id & (kGroup - 1);
  const uint32_t hint = hint_at(edits.hints, place);
  if (!(edits.allowed >> place & 1)) return -kInfinity;
  if (hint == kHintSeeEntry || row.draft_count) return row.edit(id, x);
  return hint ? edit_by_hint(row.penalties, hint, x) : x;
}

// Calls `visit(quad, maxima)` for this thread's part of the CTA's chunks.
template <class View, class Visit>
TD_DEVICE void for_each_quad(View view, Visit visit) {
  const float4* maxima = reinterpret_cast<const float4*>(view.summary().maxima);
  const int quads = view.share.chunks / kQuad;
  float4 next = maxima[lesser(thread(), quads - 1)];
  TD_ROLLED
  for (int quad = thread(); quad < quads; quad += kThreads) {
    const float values[] = {next.x, next.y, next.z, next.w};
    next = maxima[lesser(quad + kThreads, quads - 1)];
    visit(quad, values);
  }
}

// Queues the chunks that `choose(quad, maxima)` marks with a bit each, and returns their number. With a queue the
// threads share the chunks evenly, and a few chunks cost one trip to memory.
template <class View, class Choose>
TD_DEVICE int queue_chunks(View view, Choose choose) {
  ChunkIndex* queue = view.queue.chunks;
  for_each_quad(view, [&](int quad, const float (&maxima)[kQuad]) {
    const uint32_t chosen = choose(quad, maxima);
    if (!chosen) return;
    int place = claim(&view.queue.length, __popc(chosen));
    for (int i = 0; i < kQuad; ++i) {
      if (chosen >> i & 1) queue[place++] = ChunkIndex(kQuad * quad + i);
    }
  });
  __syncthreads();
  return view.queue.length;
}

// Those that reach `floor`; `with_raw`, before the edits or after.
template <class View>
TD_DEVICE int queue_chunks_from(View view, float floor, bool with_raw = false) {
  const float4* raw_maxima = reinterpret_cast<const float4*>(view.summaries[false].maxima);
  return queue_chunks(view, [&](int quad, const float (&maxima)[kQuad]) {
    const float4 raw = with_raw ? raw_maxima[quad] : float4{};
    const float raws[] = {raw.x, raw.y, raw.z, raw.w};
    uint32_t chosen = 0;
    for (int i = 0; i < kQuad; ++i) chosen |= uint32_t((maxima[i] >= floor) | (with_raw & (raws[i] >= floor))) << i;
    return chosen;
  });
}

struct QueuedGroup {
  int group, own_chunk;
  Group values;
  Group raw;  // not in an amended row
};

// Calls `visit(QueuedGroup)` for each group of the queued chunks, and releases the queue. It loads one
// step ahead, and prefetches far enough ahead to cover a trip to memory.
template <class View, class Visit>
TD_DEVICE void read_queue(View view, int queued, Visit visit) {
  constexpr int kChunksAhead = 4 * kChunksPerStep;
  const Share share = view.share;
  const auto reader = view.reader();
  const Editor editor{view.row};
  const ChunkIndex* queue = view.queue.chunks;
  const bool edited = view.edited();
  const int first_place = thread() / kGroupsPerChunk;
  const auto group_in = [&](int own) { return share.first_group(own) + thread() % kGroupsPerChunk; };
  TD_ROLLED
  for (int ahead = first_place + kChunksPerStep; ahead < lesser(queued, kChunksAhead); ahead += kChunksPerStep) {
    reader.prefetch_group(group_in(queue[ahead]));
  }
  if constexpr (View::kAmended) {  // it cannot have loads in flight across a call
    TD_ROLLED
    for (int place = first_place; place < queued; place += kChunksPerStep) {
      if (place + kChunksAhead < queued) reader.prefetch_group(group_in(queue[place + kChunksAhead]));
      const int own = queue[place];
      visit(QueuedGroup{group_in(own), own, load_amended<View::kDtype>(view.row, group_in(own), view.processed)});
    }
    return view.queue.release();
  }
  typename View::Reader::Loading next[1];
  Edits next_edits;
  int next_own = -1;
  TD_ROLLED
  for (int place = first_place; place < queued || next_own >= 0; place += kChunksPerStep) {
    const Packed<View::kDtype> packed = reader.arrived(next[0]);
    const Edits edits = next_edits;
    const int own = next_own, ahead = place + kChunksAhead;
    next_own = place < queued ? queue[place] : -1;
    if (next_own >= 0) {
      reader.template load_every<1>(group_in(next_own), next);
      if (edited) next_edits = editor.load(group_in(next_own));
    }
    if (TD_RARELY(ahead < queued)) reader.prefetch_group(group_in(queue[ahead]));
    if (own < 0) continue;
    const Group raw = packed.unpack();
    visit(QueuedGroup{group_in(own), own, edited ? editor.apply(edits, raw, group_in(own)) : raw, raw});
  }
  view.queue.release();
}

// Calls `visit(group, values)` for each group of the CTA's chunks that reach `floor`.
template <class View, class Visit>
TD_DEVICE void reread(View view, float floor, Visit visit) {
  read_queue(view, queue_chunks_from(view, floor), [&](const QueuedGroup& x) { visit(x.group, x.values); });
}

// Calls `visit(values)` for all of the CTA's groups in an unedited row, several times quicker than the queue would.
template <class View, class Visit>
TD_DEVICE void read_all(View view, Visit visit) {
  using Reader = typename View::Reader;
  constexpr int kStrips = Reader::kStripsPerRun, kStride = kWarps * Reader::kRunChunks;
  const Share share = view.share;
  const Reader reader = view.reader();
  typename Reader::Loading next[kStrips];
  TD_ROLLED
  for (int first = uniform_warp() * Reader::kRunChunks - kStride; first < share.chunks; first += kStride) {
    Packed<View::kDtype> groups[kStrips];
    TD_UNROLLED
    for (int i = 0; i < kStrips; ++i) groups[i] = reader.arrived(next[i]);
    reader.template load_every<kWarpSize>(share.first_group(first + kStride) + lane(), next);
    reader.prefetch_group(share.first_group(first + 2 * kStride) + lane() * kStrips);
    if (first < 0) continue;  // the first turn only loads
    TD_UNROLLED
    for (int i = 0; i < kStrips; ++i) visit(groups[i].unpack());
  }
}

// Whether reading all is the quicker way: over a quarter of the CTA's chunks reach `floor`, going by a sample.
template <class View>
TD_DEVICE bool is_dense(View view, float floor) {
  const bool reaches = view.summary().maxima[thread() * view.share.chunks / kThreads] >= floor;
  return __syncthreads_count(reaches) > kThreads / 4;
}

// Calls `visit(values)` for at least the groups that reach `floor`, by whichever way is quicker. Without
// `kOftenDense` it always queues, which takes a third of the code.
template <bool kOftenDense, class View, class Visit>
TD_DEVICE void for_each_group(View view, float floor, Visit visit) {
  if (kOftenDense && !View::kAmended && !view.edited() && is_dense(view, floor)) {
    read_all(view, visit);
  } else {
    reread(view, floor, [&](int, const Group& x) { visit(x); });
  }
}

// The number of tokens at or above `floor` and, if asked, their mass.
template <bool kOftenDense = false, class View>
TD_DEVICE KeptSet tally(View view, float floor, bool with_mass) {
  Pair total{};
  for_each_group<kOftenDense>(view, floor, [&](const Group& x) {
    for (float value : x.values) total.narrow += value >= floor;
    if (!with_mass) return;
    for (float value : x.values) total.wide += to_mass(value >= floor ? view.scale.weight(value) : 0.0f);
  });
  total = reduce<Sum>(view, total);
  return {floor, int(total.narrow), total.wide};
}

}  // namespace tokendraw::cuda

// The stage that resolves doubts. A row is dealt out in parts. Each settles its tokens down to the row's frontier and
// adds up their masses, and the last to finish places the leaders.
#pragma once

#include "common/screening/settle.h"

namespace tokendraw::screening {

// What the threads of one part share.
struct Part {
  static constexpr int kMostChunks = 128;  // the list then has 32 KB, which a CTA gets without asking

  uint32_t count;
  Ranked list[kMostChunks * kChunk];

  // The fewest parts that a row can be dealt into.
  TD_HOST_DEVICE static int least_in_row(const SettleJob& job) { return ceil_div(job.bounds.chunks, kMostChunks); }
};

// The first leader that the nucleus surely keeps, if it surely drops those before it. Otherwise kNoToken.
template <class Threads>
TD_HOST_DEVICE int winner_of(Doubt& doubt) {
  const auto total = [](Mass& sum) { return Threads::add(&sum, Mass(0)); };  // past any cache
  const MassRange masses{total(doubt.masses.settled), total(doubt.masses.unsettled)};
  for (int i = 0; i < Doubt::kLeaders; ++i) {
    const Mass betters = total(doubt.betters[i]);
    const Leader& leader = doubt.leaders[i];
    if (leader.value >= doubt.frontier && masses.surely_keeps(doubt.row.top_p, betters)) return leader.id;
    if (!masses.surely_drops(doubt.row.top_p, betters)) break;
  }
  return kNoToken;
}

template <class Threads>
TD_HOST_DEVICE void deepen(const SettleJob& job, int cell, int part, int parts, Threads threads, Part& shared) {
  const Scratch scratch(job, cell);
  Doubt& doubt = *scratch.doubt;
  const Product& product = job.dense.product;
  const EditedBounds bounds{doubt.row, job.bounds.of_row(doubt.index), scratch.marks};
  const LogitScale scale = doubt.scale;
  if (threads.index == 0) shared.count = 0;
  threads.sync();

  // The chunks go to the parts in turn, since the likely tokens of a real row crowd at its low ids.
  MassRange masses{};
  TD_ROLLED
  for (int i = threads.index; i < ceil_div(job.bounds.chunks, parts) * kChunk; i += threads.size) {
    const int id = (chunk_of(i) * parts + part) * kChunk + i % kChunk;
    const float x = id < product.tokens ? bounds[id] : -kInfinity;
    if (x >= doubt.frontier) {
      shared.list[fetch_add(&shared.count, 1)] = ranked(0.0f, id);
    } else {
      masses.unsettled += token_mass(scale, x);
    }
  }
  threads.sync();

  Mass betters[Doubt::kLeaders] = {};
  const int count = int(shared.count);
  threads.compute(product, doubt.index, shared.list, count);
  TD_ROLLED
  for (int i = threads.index; i < count; i += threads.size) {
    const int id = ranked_id(shared.list[i]);
    const float logit = product.logits[int64_t(doubt.index) * product.tokens + id] = ranked_value(shared.list[i]);
    const float x = bounds.processed(id, logit);
    const Mass mass = token_mass(scale, x);
    masses.settled += mass;
    for (int j = 0; j < Doubt::kLeaders; ++j) betters[j] += x > doubt.leaders[j].value ? mass : 0;
  }

  const auto add_up = [&](Mass own, Mass& total) {
    if (const Mass sum = threads.sum(own); threads.index == 0 && sum) Threads::add(&total, sum);
  };
  add_up(masses.settled, doubt.masses.settled), add_up(masses.unsettled, doubt.masses.unsettled);
  for (int j = 0; j < Doubt::kLeaders; ++j) add_up(betters[j], doubt.betters[j]);
  if (threads.index != 0) return;
  Threads::fence();
  if (int(Threads::add(&doubt.parts_done, 1u)) != parts - 1) return;
  Threads::fence();
  const int winner = winner_of<Threads>(doubt);
  if (winner == kNoToken) job.dense.rows.push<Threads>(doubt.index);
  if (wants_only_winner(job.draw, doubt.row)) job.drawn[cell] = winner;
}

}  // namespace tokendraw::screening

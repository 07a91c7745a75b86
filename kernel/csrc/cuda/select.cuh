// Radix selection across the team: the greatest key at which a count or a mass, added up from the top, reaches a goal.
// A round narrows the range 128-fold, so there are at most six, whatever the input.
#pragma once

#include "cuda/revisit.cuh"

namespace tokendraw::cuda {

// One round's histogram, of the keys from `most` down to `least`. Bin 0 is the top.
struct Bins {
  uint32_t least, most;
  int shift;

  TD_DEVICE bool covers(uint32_t key) const { return most - key <= most - least; }
  TD_DEVICE void count(uint32_t key) const { atomicAdd(&shared.bins[(most - key) >> shift], 1); }

  // Shared memory has no 64-bit atomic addition, so carry by hand.
  TD_DEVICE void add(uint32_t key, Mass mass) const {
    uint32_t* low = &shared.bins[(most - key) >> shift];
    const uint32_t carry = atomicAdd(low, uint32_t(mass)) > ~uint32_t(mass);
    if (const uint32_t high = uint32_t(mass >> 32) + carry) atomicAdd(low + kBins, high);
  }
};

// Adds up the members' histograms, and empties this one's. A Total is a 32-bit count or a 64-bit mass.
template <class Total>
TD_DEVICE Crossing find_crossing(Total goal) {
  constexpr int kLetters = kBins * sizeof(Total) / sizeof(uint4);
  const Team team = shared.team;
  uint4* own = reinterpret_cast<uint4*>(shared.bins);
  const uint4* mail = own;
  if (team.members > 1) {
    mail = exchange(team.members * kLetters * sizeof(uint4), [&](Doorbell& doorbell, uint4* mailbox) {
      const int i = thread() % kLetters;
      TD_ROLLED
      for (int to = thread() / kLetters; to < team.members; to += kThreads / kLetters) {
        doorbell.send(to, mailbox + team.member * kLetters + i, own[i]);
      }
    });
  } else {
    __syncthreads();
  }
  if (warp() == 0) {
    Total totals[4] = {};
#pragma unroll 4
    for (int from = 0; from < team.members; ++from) {
      const uint4 low = mail[from * kLetters + lane()],
                  high = sizeof(Total) > 4 ? mail[from * kLetters + 32 + lane()] : uint4{};
      const auto join = [](uint64_t high_word, uint32_t low_word) { return Total(high_word << 32 | low_word); };
      totals[0] += join(high.x, low.x), totals[1] += join(high.y, low.y);
      totals[2] += join(high.z, low.z), totals[3] += join(high.w, low.w);
    }
    Total above = warp_prefix_sum(totals[0] + totals[1] + totals[2] + totals[3]);
    Crossing crossing{-1, 0, 0};
    for (int i = 0; i < 4; above += totals[i++]) {
      if (above < goal && goal - above <= totals[i]) crossing = {4 * lane() + i, above, totals[i]};
    }
    if (lane() == 31 && above < goal) shared.crossing = {-1, above, 0};
    if (crossing.bin >= 0) shared.crossing = crossing;
  }
  __syncthreads();
  if (thread() < kLetters) own[thread()] = uint4{};
  const Crossing crossing = shared.crossing;
  __syncthreads();
  return crossing;
}

struct Search {
  uint32_t least, most;  // keys
  uint32_t spare;        // low bits that tell no two keys apart
  uint32_t first_span;   // look this far below `most` first: most of a row lies deeper, and rarely matters
};

template <class Total>
struct Found {
  uint32_t key;         // `least` if the goal is never reached
  Total above, inside;  // above the key's bin, and in it if it was counted
};

// `fill(bins)` adds this member's keys to a histogram. The search stops early at a bin that holds `slack` or less.
template <class Total, class Fill>
TD_DEVICE Found<Total> select(Search search, Total goal, Total slack, Fill fill) {
  uint32_t least = search.least & ~search.spare, most = search.most | search.spare;
  uint32_t from = most - lesser(most - least, search.first_span);
  Total above = 0, inside = 0;
  while (most - least > search.spare) {
    const Bins bins{from, most, greater(__popc(search.spare), 25 - __clz(most - from))};
    fill(bins);
    const Crossing crossing = find_crossing<Total>(goal - above);
    above += Total(crossing.above);
    inside = Total(crossing.inside);
    if (TD_RARELY(crossing.bin < 0)) {
      if (from == least) break;
      most = from - 1;
      from = least;
      continue;
    }
    most -= uint32_t(crossing.bin) << bins.shift;
    least = from = most - lesser(most - from, (1u << bins.shift) - 1);
    if (inside <= slack) break;
  }
  return {greater(least, search.least), above, inside};
}

// A search over values, from `floor` up.
template <class V>
TD_DEVICE Search search_values(V view, float floor) {
  constexpr uint32_t kBinade = 1 << 23;
  constexpr uint32_t kSpare = V::kDtype == Dtype::kF32 ? 0 : V::kDtype == Dtype::kF16 ? 0x1fff : 0xffff;
  const bool rewritten = V::kEditable && view.processed && shared.row.tables.hints;
  return {key_of(floor), key_of(view.max), rewritten ? 0 : kSpare,
          (std::is_same_v<typename V::Scale, LogitScale> ? 4 : 32) * kBinade - 1};
}

struct Bound {
  float floor;
  int blocks;  // that reach it
};

// A floor with at least n tokens at or above it, or else `floor`, found from the blocks' maxima alone.
template <class V>
TD_DEVICE Bound bound(V view, float floor, int n) {
  const int row_blocks = (shared.row.vocab + kBlock - 1) >> 5;
  if (TD_RARELY(n >= row_blocks)) return {floor, row_blocks};
  const auto found = select<uint32_t>(search_values(view, floor), n, lesser(16 + n, 96), [&](Bins bins) {
    for_each_quad(view, [&](int, const float (&maxima)[4]) {
      for (float max : maxima) {
        if (bins.covers(key_of(max))) bins.count(key_of(max));
      }
    });
  });
  return {value_of(found.key), int(found.above + found.inside)};
}

template <class Total>
struct Edge {
  float value;
  Total above;
};

// The least value from `floor` up whose betters number fewer than `limit` or, if that is a Mass, have less.
template <class Total, bool kOftenDense = false, class V>
TD_DEVICE Edge<Total> cut_at(V view, float floor, Total limit) {
  const Search search = search_values(view, floor);
  const Found<Total> found = select<Total>(search, limit, 0, [&](Bins bins) {
    for_each_group<kOftenDense>(view, value_of(bins.least), [&](const Group& x) {
      for (float value : x.values) {
        if (!bins.covers(key_of(value))) continue;
        if constexpr (std::is_same_v<Total, Mass>) {
          bins.add(key_of(value), token_mass(view.scale, value));
        } else {
          bins.count(key_of(value));
        }
      }
    });
  });
  // The spare bits of a negative value's key are ones.
  return {value_of(found.key >> 31 ? found.key : found.key | search.spare), found.above};
}

// The n-th lowest id among the tokens whose value is `tie`.
template <class V>
TD_DEVICE uint32_t nth_tied_id(V view, float tie, uint32_t n) {
  return ~select<uint32_t>({~uint32_t(shared.row.vocab - 1), ~0u, 0, ~0u}, n, 0, [&](Bins bins) {
            revisit(view, tie, [&](int group, const Group& x) {
              for (int i = 0; i < kGroup; ++i) {
                const uint32_t key = ~uint32_t(group * kGroup + i);
                if (x[i] == tie && bins.covers(key)) bins.count(key);
              }
            });
          }).key;
}

}  // namespace tokendraw::cuda

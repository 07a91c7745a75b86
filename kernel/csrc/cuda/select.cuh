// Radix selection across the team: the greatest key at which a count or a mass, added up from the top, reaches a goal.
// A round narrows the range 256-fold, so there are at most five, whatever the input.
#pragma once

#include "cuda/revisit.cuh"

namespace tokendraw::cuda {

// Adds up the members' histograms. Masses need the high words too.
TD_STEP Crossing find_crossing(uint64_t goal, bool wide) {
  const int members = shared.members, letters = (wide ? 2 : 1) * kBins / 4;
  const uint32_t* words = shared.bins;
  if (members > 1) {
    const uint4* mail = exchange(members * letters * sizeof(uint4), [&](Doorbell& doorbell, uint4* mailbox) {
      const int i = thread() & (letters - 1);
      const uint4 letter = reinterpret_cast<const uint4*>(shared.bins)[i];
      for (int to = thread() / letters; to < members; to += kThreads / letters) {
        doorbell.send(to, mailbox + shared.member * letters + i, letter);
      }
    });
    words = reinterpret_cast<const uint32_t*>(mail);
  } else {
    __syncthreads();
  }
  const int bin = kBins - 1 - thread();
  uint64_t inside = 0;
  if (bin >= 0) {
    for (int from = 0; from < members; ++from, words += 4 * letters) {
      inside += words[bin] | (wide ? uint64_t(words[kBins + bin]) << 32 : 0);
    }
  }
  const Prefix prefix = prefix_sum(inside);
  if (prefix.before < goal && goal - prefix.before <= inside) shared.crossing = {bin, prefix.before, inside};
  __syncthreads();
  return prefix.total < goal ? Crossing{-1, prefix.total, 0} : shared.crossing;
}

// One round's histogram, of the keys from `least` to `most`.
struct Bins {
  uint32_t least, most;
  int shift;

  TD_DEVICE bool covers(uint32_t key) const { return key - least <= most - least; }
  TD_DEVICE void count(uint32_t key) const { atomicAdd(&shared.bins[(key - least) >> shift], 1); }

  // Shared memory has no 64-bit atomic addition, so carry by hand.
  TD_DEVICE void add(uint32_t key, Mass mass) const {
    uint32_t* low = &shared.bins[(key - least) >> shift];
    const uint32_t carry = atomicAdd(low, uint32_t(mass)) > ~uint32_t(mass);
    if (const uint32_t high = uint32_t(mass >> 32) + carry) atomicAdd(low + kBins, high);
  }
};

struct Search {
  uint32_t least, most;  // keys
  int spare_bits;        // low bits that tell no two keys apart
  uint32_t first_span;   // look this far below `most` first: most of a row lies deeper, and rarely matters
  uint64_t goal;
  uint64_t slack;  // stop early at a bin with no more than this in it
  bool wide;
};

struct Found {
  uint32_t key;    // `least` if the goal is never reached
  uint64_t total;  // at or above the key; 0 if the range was too narrow to need counting
};

// `fill(bins)` adds this member's keys to a histogram.
template <class Fill>
TD_DEVICE Found select(Search search, Fill fill) {
  const uint32_t spare = (1u << search.spare_bits) - 1;
  uint32_t least = search.least & ~spare, most = search.most | spare;
  uint32_t from = most - lesser(most - least, search.first_span | spare);
  uint64_t above = 0, inside = 0;
  while (most - least > spare) {
    const Bins bins{from, most, greater(search.spare_bits, 24 - __clz(most - from))};
    for (int i = thread(); i < 2 * kBins; i += kThreads) shared.bins[i] = 0;
    __syncthreads();
    fill(bins);
    const Crossing crossing = find_crossing(search.goal - above, search.wide);
    above += crossing.above;
    inside = crossing.inside;
    if (crossing.bin >= 0) {
      least = from += uint32_t(crossing.bin) << bins.shift;
      most = least + lesser(most - least, (1u << bins.shift) - 1);
      if (inside <= search.slack) break;
    } else if (from > least) {
      most = from - 1;
      from = least;
    } else {
      break;
    }
  }
  return {greater(least, search.least), above + inside};
}

// A search over values, from `floor` up.
template <class Scale>
TD_DEVICE Search search_values(View<Scale> view, float floor, uint64_t goal) {
  constexpr uint32_t kBinade = 1 << 23;
  const Dtype dtype = shared.row.dtype;
  const bool exact_inputs = !(view.processed && shared.row.tables.hints);
  const int spare_bits = !exact_inputs || dtype == Dtype::kF32 ? 0 : dtype == Dtype::kF16 ? 13 : 16;
  const uint32_t span = (std::is_same_v<Scale, LogitScale> ? 4 : 32) * kBinade - 1;
  return {key_of(floor), key_of(view.max), spare_bits, span, goal, 0, false};
}

struct Bound {
  float floor;
  int blocks;  // that reach it
};

// A floor with at least n tokens at or above it, or else `floor`, found from the blocks' maxima alone.
template <class Scale>
TD_STEP Bound bound(View<Scale> view, float floor, int n) {
  const int row_blocks = ceil_div(shared.row.vocab, kBlock);
  if (n >= row_blocks) return {floor, row_blocks};
  Search search = search_values(view, floor, n);
  search.slack = 8 + n / 2;
  const float* maxima = view.summary().maxima;
  const Found found = select(search, [&](Bins bins) {
    for (int i = thread(), blocks = shared.blocks; i < blocks; i += kThreads) {
      const uint32_t key = key_of(maxima[i]);
      if (bins.covers(key)) bins.count(key);
    }
  });
  return {value_of(found.key), int(found.total)};
}

enum class By { kCount, kMass, kId };

// `By::kId` searches the inverted ids of the tokens whose value is exactly `floor`.
template <class Scale>
TD_STEP uint32_t select_tokens(View<Scale> view, By by, float floor, uint64_t goal) {
  Search search = search_values(view, floor, goal);
  search.wide = by == By::kMass;
  if (by == By::kId) search.least = ~uint32_t(shared.row.vocab - 1), search.most = search.first_span = ~0u, search.spare_bits = 0;
  const Found found = select(search, [&](Bins bins) {
    revisit(view, by == By::kId ? floor : value_of(bins.least), [&](int first, const float(&x)[kGroup]) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const uint32_t key = by != By::kId ? key_of(x[i]) : x[i] == floor ? ~uint32_t(first + i) : 0;
        if (!bins.covers(key)) continue;
        if (by == By::kMass) {
          bins.add(key, token_mass(view.scale, x[i]));
        } else {
          bins.count(key);
        }
      }
    });
  });
  // The spare bits of a negative value's key are ones.
  return found.key >> 31 ? found.key : found.key | ((1u << search.spare_bits) - 1);
}

// The least value from `floor` up whose betters number fewer than `limit`, or have less mass.
template <class Scale>
TD_DEVICE float cut_by(By by, View<Scale> view, float floor, uint64_t limit) {
  return value_of(select_tokens(view, by, floor, limit));
}

}  // namespace tokendraw::cuda

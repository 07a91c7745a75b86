// Radix selection across the cluster: the greatest key at which a count or a mass, taken from the top, reaches a goal.
// A round narrows the range 128-fold, so five reach a single 32-bit key. A first look that misses makes it six.
#pragma once

#include "cuda/primitives/histogram.cuh"
#include "cuda/scan/reread.cuh"

namespace tokendraw::cuda {

template <class Total>
struct Search {
  uint32_t least, most;  // keys
  uint32_t spare;        // low bits that tell no two keys apart
  uint32_t first_span;   // look this far below `most` first: most of a row lies deeper, and rarely matters
  Total goal;
  Total slack;  // it stops early at a bin that holds this much or less
};

template <class Total>
struct Found {
  uint32_t key;  // `least` if the goal is never reached
  Total total;   // of the keys from there up
};

// In each round, `for_each_key(add, from)` calls `add(key)`, or `add(key, mass)`, for this thread's keys. It may leave
// out those under `from`.
template <class View, class Total, class ForEachKey>
TD_DEVICE Found<Total> select(View view, Histogram& histogram, Search<Total> search, ForEachKey for_each_key) {
  uint32_t least = search.least & ~search.spare, most = search.most | search.spare;
  uint32_t from = most - lesser(most - least, search.first_span);
  Total above = 0, inside = 0;
  while (most - least > search.spare) {
    const Bins bins = Bins::over(from, most, search.spare);
    const auto add = [&](uint32_t key, auto... mass) {
      if (bins.covers(key)) histogram.add(bins.bin_of(key), mass...);
    };
    for_each_key(add, from);
    const Crossing crossing = find_crossing<Total>(view, histogram, search.goal - above);
    above += Total(crossing.above);
    inside = Total(crossing.inside);
    if (TD_RARELY(crossing.bin < 0)) {
      if (from == least) break;
      most = from - 1;
      from = least;
      continue;
    }
    most = bins.top_of(crossing.bin);
    least = from = bins.bottom_of(crossing.bin);
    if (inside <= search.slack) break;
  }
  return {greater(least, search.least), above + inside};
}

// The low bits that tell no two of the row's keys apart: the mantissa that its dtype lacks, until history fills it.
template <class View>
TD_DEVICE uint32_t spare_bits(View view) {
  constexpr int kOwnBits = View::kDtype == Dtype::kF32   ? kMantissaBits
                           : View::kDtype == Dtype::kF16 ? kFloat16MantissaBits
                                                         : kBFloat16MantissaBits;
  constexpr uint32_t kSpare = (1u << (kMantissaBits - kOwnBits)) - 1;
  return View::kEditable && view.processed && (View::kAmended || view.row.tables.hints) ? 0 : kSpare;
}

// The least value that a token can have, of those from `key` up. The spare bits of a negative value's key are ones.
TD_DEVICE float least_value_from(uint32_t key, uint32_t spare) { return value_of(key & kSignBit ? key : key | spare); }

// Chunks that a bound may let in beyond those asked for, ties apart. Reading them is quicker than another round.
constexpr int kLeastSlack = 16, kMostSlack = 96;

struct Bound {
  float floor;
  int chunks;  // that reach it
};

// A floor with at least n tokens at or above it, or else `floor`: n chunks reach the n-th greatest maximum, and each of
// them has such a token.
template <class View>
TD_DEVICE Bound bound(View view, Histogram& histogram, float floor, int n) {
  const int row_chunks = chunk_of(view.row.vocab + kChunk - 1);
  if (TD_RARELY(n >= row_chunks)) return {floor, row_chunks};
  // Logits that matter are usually over a sixteenth of the best, but probabilities fall off exponentially.
  constexpr uint32_t kBinades = std::is_same_v<typename View::Scale, LogitScale> ? 4 : 32;
  constexpr uint32_t kFirstSpan = (kBinades << kMantissaBits) - 1;
  const uint32_t slack = lesser(kLeastSlack + n, kMostSlack);
  const Search<uint32_t> search{key_of(floor), key_of(view.max), spare_bits(view), kFirstSpan, uint32_t(n), slack};
  const Found<uint32_t> found = select(view, histogram, search, [&](auto count, uint32_t) {
    for_each_quad(view, [&](int, const float (&maxima)[kQuad]) {
      for (float max : maxima) count(key_of(max));
    });
  });
  return {value_of(found.key), int(found.total)};
}

// The n-th lowest id among the tokens whose value is `tie`. The keys are the ids' complements.
template <class View>
TD_DEVICE uint32_t nth_tied_id(View view, Histogram& histogram, float tie, uint32_t n) {
  const Search<uint32_t> search{~uint32_t(view.row.vocab - 1), ~0u, /*spare=*/0, /*first_span=*/~0u, n, /*slack=*/0};
  const Found<uint32_t> found = select(view, histogram, search, [&](auto count, uint32_t) {
    reread(view, tie, [&](int group, const Group& x) {
      for (int i = 0; i < kGroup; ++i) {
        if (x[i] == tie) count(~uint32_t(group * kGroup + i));
      }
    });
  });
  return ~found.key;
}

}  // namespace tokendraw::cuda

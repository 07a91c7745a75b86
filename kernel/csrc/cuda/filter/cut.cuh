// The exact cut through any number of tokens, by count or by mass. A pass over the row sets aside the tokens in a band
// where the cut is expected, and a radix select works on those. The band moves at most twice, and every other round
// narrows it 128-fold, so any input takes a bounded number of rounds.
#pragma once

#include "cuda/filter/band_estimate.cuh"
#include "cuda/filter/band_histogram.cuh"
#include "cuda/filter/select.cuh"

namespace tokendraw::cuda {

template <class Total>
struct Edge {
  float value;  // not always a token's, but the tokens from there up are the same
  Total above;  // strictly above the range where the search ended, which tells how many of its ties are needed
  Total kept;
};

// A floor, from `floor` to `view.max`, that keeps the tokens whose betters total less than `limit`.
template <class Total, bool kOftenDense = false, class View>
TD_DEVICE Edge<Total> cut_at(View view, Histogram& histogram, TokenList& scratch, float floor, Total limit,
                             Band band = {}) {
  // The search is over the keys `from` to `to`. The best value starts above them, since a whole row may tie with it.
  const uint32_t spare = spare_bits(view), least = key_of(floor), most = key_of(view.max) | spare;
  uint32_t to = greater(lesser(key_of(band.top) | spare, most - spare - 1), least | spare);
  uint32_t from = greater(lesser(key_of(band.bottom), to) & ~spare, least);
  const uint32_t deeper = greater(key_of(band.deeper) & ~spare, least);

  BandHistogram<Total, kOftenDense, View> band_histogram(view, histogram, scratch);
  Total above = 0, inside = 0;
  TD_ROLLED
  for (bool first = true;; first = false) {
    const Bins bins = Bins::over(from, to, spare);
    const Total own = band_histogram.fill(bins, first);
    if (first) above = Total(reduce<Sum>(view, {own, 0}).wide);
    const Crossing crossing = find_crossing<Total>(view, histogram, limit - lesser(above, limit));
    if (TD_RARELY(above >= limit)) {  // the band was too low
      from = to + 1, to = most;
      inside = above, above = 0;
    } else {
      above += Total(crossing.above), inside = Total(crossing.inside);
      if (TD_RARELY(crossing.bin < 0)) {  // too high, or the limit is never reached
        if (from == least) break;
        to = from - 1, from = deeper < from ? deeper : least;
        continue;
      }
      from = bins.bottom_of(crossing.bin), to = bins.top_of(crossing.bin);
      // Float32 that was once 16 bits has few distinct values, and would otherwise take every round.
      if (first && !spare) band_histogram.tighten(from, to);
    }
    // Stop at a single value, or once the range overshoots the limit by less than its lightest token, which is then
    // needed too. A better token can weigh less by the rounding of exp2, which is far under a 1024th.
    const Total excess = above + inside - limit, margin = (excess + 1023) / 1024;
    if (to - from <= spare || excess + margin < amount_of<Total>(view, value_of(from))) break;
  }
  return {least_value_from(from, spare), above, above + inside};
}

}  // namespace tokendraw::cuda

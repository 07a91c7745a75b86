// A row of upper bounds, and the list of its tokens that have been settled.
//
// `Threads` is a `ThreadGroup` with the device's side of it:
//   max(Ranked), max(float), sum(Mass)                  combine a value from each thread
//   float reached_by(n, count, value_at)                a value that n of them reach, and not many more; see kPiles
//   float nth_greatest(n, count, value_at, guess, max)  a value that just the n greatest and their ties reach
//   void await_bounds()                                 which may still be on their way
//   void compute(product, row, Ranked* entries, count)  gives each entry its token's logit, and then syncs
//   void expect(const void*)                            says that this will be read next
//   float rough_exp2(float)                             good to a relative 1e-6
//   void raise(Mark* marks, id, mark)                   keeps the greater mark
//   T add(T* total, T amount)                           atomically among all rows; it returns the total before
//   void fence()                                        orders this thread's additions, as other rows see them
// With too few values, the two that select return the least that can be kept.
#pragma once

#include "common/request.h"
#include "common/screening/arithmetic.h"
#include "common/screening/batches.h"
#include "common/screening/edited_bounds.h"
#include "common/screening/scratch.h"

namespace tokendraw::screening {

// `reached_by` deals the values into this many piles, and ranks only the piles' maxima, which a CTA has in registers.
constexpr int kPiles = 1024;

// What the threads share.
struct SharedState {
  static constexpr int kCapacity = 4096;  // it then fits the 48 KB of shared memory that a CTA gets without asking

  Row row;
  Presence presence;
  int index;  // among the rows of logits
  uint32_t opened_count, listed_count;
  uint16_t opened[kCapacity];  // the chunks that a round looks into
  Ranked list[kCapacity];      // the settled tokens, with their processed values
};
static_assert(kMaxVocabSize / kChunk <= UINT16_MAX + 1);

template <class Threads>
class BoundedRow {
 public:
  TD_HOST_DEVICE BoundedRow(const SettleJob& job, Scratch scratch, SharedState& shared, Threads threads)
      : product_(job.dense.product),
        shared_(shared),
        threads_(threads),
        bounds_{shared.row, job.bounds.of_row(shared.index), scratch.marks},
        maxima_(bounds_.has_edits ? scratch.maxima : bounds_.raw.maxima) {}

  // Comes first.
  TD_HOST_DEVICE void apply_edits() {
    if (!TD_RARELY(bounds_.has_edits)) return;
    constexpr int kAtOnce = 5;
    copy_in_batches(threads_, maxima_, chunks(), bounds_.raw.maxima);
    const auto may_change = [&](int chunk) { return bounds_.may_change(chunk); };
    for_each_passing<kAtOnce>(threads_, chunks(), may_change, [&](int chunk) {
      float max = -kInfinity;
      bounds_.for_each_in(chunk, [&](float x) { max = greater(max, x); });
      maxima_[chunk] = max;
    });
    threads_.sync();
  }

  // Gives the sampler a whole row to read. The logits of tokens that are settled later take their bounds' places.
  TD_HOST_DEVICE void write_out() const {
    copy_in_batches(threads_, logits(), row().vocab, bounds_.raw);
    threads_.sync();
  }

  TD_HOST_DEVICE const Row& row() const { return shared_.row; }
  TD_HOST_DEVICE int settled_count() const { return listed_; }

  // Settles each token that passes the quick `may_want(chunk, bound)`, which a greater bound must pass too, and then
  // `wants(id, bound)`. If the list would have more than `most`, it settles none and returns false, and must not be
  // called again.
  template <class MayWant, class Wants>
  TD_HOST_DEVICE bool settle(MayWant may_want, Wants wants, int most) {
    constexpr int kChunksAtOnce = 10, kTokensAtOnce = 5;  // a CTA then sifts the chunks of 150,000 tokens in one go
    const auto is_promising = [&](int chunk) { return may_want(chunk, maxima_[chunk]); };
    for_each_passing<kChunksAtOnce>(threads_, chunks(), is_promising, [&](int chunk) {
      const int place = int(fetch_add(&shared_.opened_count, 1));
      if (place < most) shared_.opened[place] = uint16_t(chunk), Threads::expect(bounds_.raw.gaps + chunk);
    });
    threads_.sync();
    const int opened = int(shared_.opened_count);
    if (opened > most) return false;

    const auto id_at = [&](int i) { return shared_.opened[chunk_of(i)] * kChunk + (i & (kChunk - 1)); };
    const auto is_candidate = [&](int i) {
      return may_want(shared_.opened[chunk_of(i)], bounds_.raw[id_at(i)]) | bounds_.has_edits;
    };
    for_each_passing<kTokensAtOnce>(threads_, opened * kChunk, is_candidate, [&](int i) {
      const int id = id_at(i);
      if (TD_RARELY(bounds_.has_edits) && !may_want(chunk_of(id), bounds_.raw[id]) && !bounds_.may_rise(id)) return;
      if (const float x = bounds_[id]; !may_want(chunk_of(id), x) || !wants(id, x)) return;
      const int place = int(fetch_add(&shared_.listed_count, 1));
      if (place < most) shared_.list[place] = ranked(0.0f, id);
    });
    threads_.sync();
    const int listed = int(shared_.listed_count);
    if (listed > most) return false;

    Ranked* const fresh = shared_.list + listed_;
    if (threads_.index == 0) shared_.opened_count = 0;
    threads_.compute(product_, shared_.index, fresh, listed - listed_);
    TD_ROLLED
    for (int i = threads_.index; i < listed - listed_; i += threads_.size) {
      const int id = ranked_id(fresh[i]);
      const float logit = logits()[id] = ranked_value(fresh[i]);
      if (TD_RARELY(bounds_.has_edits)) fresh[i] = ranked(bounds_.processed(id, logit), id);
    }
    listed_ = listed;
    threads_.sync();
    return true;
  }

  // A value that the bounds of n tokens reach, and of not many more.
  TD_HOST_DEVICE float nth_bound(int n) const {
    return threads_.reached_by(n, chunks(), [&](int chunk) { return maxima_[chunk]; });
  }

  // One that about this share of them reach, by a sample.
  TD_HOST_DEVICE float quantile(float share) const {
    const auto value_at = [&](int i) { return bounds_[int(int64_t(i) * row().vocab / kPiles)]; };
    return threads_.reached_by(int(share * kPiles), kPiles, value_at);
  }

  TD_HOST_DEVICE float nth_settled(int n, float guess, float max) const {
    return threads_.nth_greatest(n, listed_, [&](int i) { return ranked_value(shared_.list[i]); }, guess, max);
  }

  // The next two are over the settled tokens.
  template <class Rank>
  TD_HOST_DEVICE Ranked greatest(Rank rank) const {
    Ranked own = 0;
    TD_ROLLED
    for (int i = threads_.index; i < listed_; i += threads_.size) own = greater<Ranked>(own, rank(shared_.list[i]));
    return threads_.max(own);
  }

  TD_HOST_DEVICE Mass settled_mass(LogitScale scale, float floor) const {
    Mass own = 0;
    TD_ROLLED
    for (int i = threads_.index; i < listed_; i += threads_.size) {
      if (const float x = ranked_value(shared_.list[i]); x >= floor) own += token_mass(scale, x);
    }
    return threads_.sum(own);
  }

  // Both are at least the mass of the bounds under `ceiling`. The first goes by the chunks' maxima alone.
  TD_HOST_DEVICE Mass rough_mass_under(LogitScale scale, float ceiling) const {
    Mass own = 0;
    TD_ROLLED
    for (int chunk = threads_.index; chunk < chunks(); chunk += threads_.size) {
      own += to_mass(kChunk * Threads::rough_exp2(scale.log2_weight(lesser(maxima_[chunk], ceiling))));
    }
    return threads_.sum(own);
  }

  TD_HOST_DEVICE Mass mass_under(LogitScale scale, float ceiling) const {
    Mass own = 0;
    TD_ROLLED
    for (int chunk = threads_.index; chunk < chunks(); chunk += threads_.size) {
      float sum = 0;
      Threads::expect(bounds_.raw.gaps + lesser(chunk + threads_.size, chunks() - 1));
      bounds_.for_each_in(
          chunk, [&](float x) { sum += Threads::rough_exp2(scale.log2_weight(x < ceiling ? x : -kInfinity)); });
      own += to_mass(sum);
    }
    return threads_.sum(own);
  }

 private:
  TD_HOST_DEVICE int chunks() const { return bounds_.raw.chunks; }
  TD_HOST_DEVICE float* logits() const { return product_.logits + int64_t(shared_.index) * product_.tokens; }

  const Product& product_;
  SharedState& shared_;
  const Threads threads_;
  const EditedBounds bounds_;
  float* const maxima_;  // no token of a chunk has a greater processed value
  int listed_ = 0;
};

}  // namespace tokendraw::screening

// Which tokens of a row need their exact logits. Afterwards the sampler gives one result for any values between the
// exact logits and the bounds that are left, and so for both of those.
#pragma once

#include "common/open_row.h"
#include "common/screening/bounded_row.h"

namespace tokendraw::screening {

// Whether the result depends on the whole kept set, and not only on who wins the race.
TD_HOST_DEVICE bool needs_exact_cut(const Row& row) {
  return row.reports.has_kept_set() || (row.is_rare && (row.rare.late_filters || row.rare.last_sharpness != 0.0f));
}

TD_HOST_DEVICE bool needs_whole_row(const Row& row) {
  if (row.reports.has_logprobs()) return true;  // the raw one comes with them
  if (row.greedy) return false;
  const bool cut_is_local = (row.top_k || row.min_p != 0.0f) && !row.top_p_on_whole_row;
  return (row.is_rare && row.rare.early_filters) || (needs_exact_cut(row) && !cut_is_local);
}

template <class Threads>
class Settler {
 public:
  TD_HOST_DEVICE Settler(BoundedRow<Threads>& bounds, Threads threads)
      : bounds_(bounds), row_(bounds.row()), threads_(threads) {}

  // False if the row has to be dense.
  TD_HOST_DEVICE bool run() {
    if (!bounds_.apply_edits()) return true;
    settle_best(row_.greedy || !row_.top_k ? 1 : row_.top_k);
    if (bounds_.is_full()) return false;
    if (row_.greedy || (row_.top_k && !row_.top_p_on_whole_row)) return true;

    const Ranked best = greatest([](int id, float x) { return ranked(x, id); });
    scale_ = LogitScale::at(ranked_value(best), row_.sharpness);
    const float least = row_.template least_kept<LogitScale>(ranked_value(best));
    if (needs_exact_cut(row_) || (row_.has_top_p && !row_.top_p_on_whole_row)) {
      settle_from(least);
    } else if (!row_.top_k) {
      settle_contenders(least, score(ranked_id(best), ranked_value(best)));
    }
    if (!row_.top_p_on_whole_row) return !bounds_.is_full();
    // If the leader is in the nucleus though top-k drops it, then so is every token that top-k keeps.
    return place_winner_in_nucleus(row_.top_k ? greater(least, frontier_) : least);
  }

 private:
  // The n best bounds show how good the n best tokens are at least, and only a bound above that can hide a better one.
  TD_HOST_DEVICE void settle_best(int n) {
    settle_from(bounds_.nth_bound(n));
    settle_from(bounds_.nth_settled(n));
  }

  TD_HOST_DEVICE void settle_from(float floor) {
    const auto reaches = [floor](int, float x) { return x >= floor; };
    if (floor < frontier_) bounds_.settle(reaches, reaches), frontier_ = floor;
  }

  // The best token is kept whatever the cut, so only one whose bound scores as much can win.
  TD_HOST_DEVICE void settle_contenders(float floor, float bar) {
    const auto chunk_may_win = [&](int chunk, float x) {
      if (x < floor) return false;
      return race_score(scale_.log2_weight(x), chunk_noise(row_.noise.chunk_bits(chunk))) + kScoreSlack >= bar;
    };
    bounds_.settle(chunk_may_win, [&](int id, float x) { return x >= floor && score(id, x) >= bar; });
  }

  // Top-p's cut may stay unknown. It is enough that the race's leader is surely kept, once those that led before it
  // have surely been dropped. The row's mass lies between that of the settled tokens, and that with the others' bounds.
  TD_HOST_DEVICE bool place_winner_in_nucleus(float floor) {
    // A step lowers the frontier by this many nats. After 16 the rest are over 42 halvings deep, and massless.
    constexpr float kStep = 2;
    constexpr int kMostSteps = 16;
    // The sampler sums a row by chunks. That and our sum by tokens differ by under 2^-16 of it.
    constexpr int kMassSlackBits = 15;

    Mass own_unsettled = 0;
    bool has_weighed = false;
    for (int steps = 0; steps <= kMostSteps && !bounds_.is_full();) {
      const auto score_if_kept = [&](int id, float x) { return x >= floor ? ranked(score(id, x), id) : 0; };
      const float leader = bounds_.value(ranked_id(greatest(score_if_kept)));
      const Mass betters = total([&](float x) { return x > leader ? token_mass(scale_, x) : 0; });
      const Mass settled = total([&](float x) { return token_mass(scale_, x); });
      const Mass least_mass = settled - (settled >> kMassSlackBits);
      if (leader >= frontier_ && betters < top_p_limit(row_.top_p, least_mass)) return true;

      if (!has_weighed) bounds_.for_each_unsettled([&](int, float x) { own_unsettled += token_mass(scale_, x); });
      has_weighed = true;
      const Mass most_mass = settled + threads_.sum(own_unsettled);
      if (betters >= top_p_limit(row_.top_p, most_mass) + (most_mass >> kMassSlackBits)) {
        floor = just_above(leader);
        continue;
      }
      frontier_ = greater(frontier_ - kStep * row_.temperature, LogitScale::kLowest), ++steps;
      bounds_.settle([&](int, float x) { return x >= frontier_; },
                     [&](int, float x) {
                       if (x >= frontier_) own_unsettled -= token_mass(scale_, x);
                       return x >= frontier_;
                     });
    }
    return false;
  }

  TD_HOST_DEVICE float score(int id, float x) const { return race_score(scale_.log2_weight(x), row_.noise.of(id)); }

  // Both are over the settled tokens.
  template <class Rank>
  TD_HOST_DEVICE Ranked greatest(Rank rank) const {
    Ranked own = 0;
    bounds_.for_each_settled([&](int id, float x) { own = greater<Ranked>(own, rank(id, x)); });
    return threads_.max(own);
  }

  template <class Term>
  TD_HOST_DEVICE Mass total(Term term) const {
    Mass own = 0;
    bounds_.for_each_settled([&](int, float x) { own += term(x); });
    return threads_.sum(own);
  }

  BoundedRow<Threads>& bounds_;
  const Row& row_;
  const Threads threads_;
  float frontier_ = kInfinity;  // every token whose value is at least this has been settled
  LogitScale scale_{};
};

// For one column of one request. If the row has to be dense, it lists it as such.
template <class Threads>
TD_HOST_DEVICE void settle_cell(const SettleJob& job, int cell, Threads threads, SharedState& shared) {
  const Job& draw = job.draw;
  const int column = cell % draw.batch.columns;
  const Request request = locate(draw, cell / draw.batch.columns);
  bool is_live = false;
  if (threads.index == 0) {
    shared = {};
    is_live = open_row(draw, request, column, shared.row) == Presence::kLive;
  }
  if (!threads.sum(Mass(is_live))) return;

  const int index = int(request.first_row) + column, vocab = draw.logits.vocab;
  if (job.terms[index].offset < kInfinity && !needs_whole_row(shared.row)) {
    const Scratch scratch(job.scratch + cell * Scratch::bytes(vocab, bool(draw.batch.slots)), vocab);
    BoundedRow<Threads> bounds(job, index, scratch, shared, threads);
    if (Settler<Threads>(bounds, threads).run()) return;
  }
  if (threads.index == 0) job.dense.rows[Threads::count_up(job.dense.count)] = index;
}

}  // namespace tokendraw::screening

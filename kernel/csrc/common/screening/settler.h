// Which tokens of a row need their exact logits, and which of those wins. Afterwards the sampler would give one result
// for any values between the exact logits and the bounds that are left, and so for both of those.
#pragma once

#include "common/screening/nucleus.h"

namespace tokendraw::screening {

// Whether the result depends on the whole kept set, and not only on who wins the race.
TD_HOST_DEVICE bool needs_exact_cut(const Row& row) {
  return row.reports.has_kept_set() || (row.is_rare && (row.rare.late_filters || row.rare.last_sharpness != 0.0f));
}

// Out of line, because it is long and two loops need it.
TD_HOST_DEVICE_CALL float score_of(Noise noise, LogitScale scale, int id, float x) {
  return race_score(scale.log2_weight(x), noise.of(id));
}

enum class Verdict { kSettled, kInDoubt, kDense };

template <class Threads>
class Settler {
 public:
  TD_HOST_DEVICE Settler(BoundedRow<Threads>& bounds, const uint8_t* noises)
      : bounds_(bounds), row_(bounds.row()), noises_(noises), nucleus_(bounds) {}

  // `margin` is how far above its logit a usual bound is.
  TD_HOST_DEVICE Verdict run(float margin) {
    // The first round guesses at the k-th best logit, and a guess that is too high costs a second. One token's margin
    // is often well over the usual, while those of many even out.
    const float allowance = top_k() == 1 ? 1.3f : 1.1f;
    Round round{greater(bounds_.nth_bound(top_k()) - allowance * margin, LogitScale::kLowest)};
    TD_ROLLED
    while (round) {
      if (!play(round)) return nucleus_.has_stepped() ? Verdict::kInDoubt : Verdict::kDense;
      round = next_round();
    }
    if (leader_.id == kNoToken) return Verdict::kDense;  // the row is empty, so the sampler lifts a ban or fails
    return is_in_doubt_ ? Verdict::kInDoubt : Verdict::kSettled;
  }

  // Of a settled row: the race's, among the tokens that top-k, top-p and min-p keep.
  TD_HOST_DEVICE int winner() const { return leader_.id; }

  // Leaves the rest to `deepen`.
  TD_HOST_DEVICE void describe(Doubt& doubt, ThreadGroup threads) const {
    constexpr float kShare = 0.2f;  // of the row. On SmolLM2's logits it resolves about nine doubts in ten.
    const float frontier = lesser(bounds_.quantile(kShare), frontier_);
    const Leader next = leader_from(just_above(leader_.value));
    if (threads.index != 0) return;
    doubt.scale = scale_, doubt.frontier = frontier, doubt.leaders[0] = leader_, doubt.leaders[1] = next;
    doubt.betters[0] = doubt.betters[1] = 0, doubt.masses = {}, doubt.parts_done = 0;
  }

 private:
  // Settles the tokens whose bounds reach the floor and, if there is a bar, score as much.
  struct Round {
    float floor = kInfinity, bar = -kInfinity;

    TD_HOST_DEVICE explicit operator bool() const { return floor < kInfinity; }
    TD_HOST_DEVICE bool is_race() const { return bar > -kInfinity; }
  };

  TD_HOST_DEVICE int top_k() const { return row_.greedy || !row_.top_k ? 1 : row_.top_k; }

  TD_HOST_DEVICE bool play(Round round) {
    // A row is settled by one thread or CTA, and made dense by all of them. The least is for tiny vocabularies.
    const int most = nucleus_.has_stepped() ? nucleus_.kMostSettled : SharedState::kCapacity;
    const int capacity = lesser(greater(row_.vocab / 16, 64), most);
    if (round.is_race()) race_ = round;
    const auto may_want = [&](int chunk, float x) {
      const uint32_t noise = round.is_race() ? noises_[chunk] : 0;
      return (x >= round.floor) & (most_score(scale_.log2_weight(x), noise) >= round.bar - kScoreSlack);
    };
    const auto wants = [&](int id, float x) {  // but none that an earlier round has settled
      return x < frontier_ && round.is_race() == (x >= race_.floor && score_of(row_.noise, scale_, id, x) >= race_.bar);
    };
    if (!bounds_.settle(may_want, wants, capacity)) return false;
    if (!round.is_race()) frontier_ = round.floor;
    return true;
  }

  // The rules, in order. Each is passed over once it is met.
  TD_HOST_DEVICE Round next_round() {
    if (!bounds_.settled_count()) return {};
    if (leader_.id == kNoToken) {
      // Only a bound that reaches the k-th best logit can hide a better one.
      const Ranked best = bounds_.greatest([](Ranked entry) { return entry; });
      best_ = ranked_value(best);
      const float kth = top_k() == 1 ? best_ : bounds_.nth_settled(top_k(), frontier_, best_);
      if (kth < frontier_) return {kth};
      leader_ = {ranked_id(best), best_};
      if (row_.greedy) return {};
      take_floors(row_.top_k ? kth : LogitScale::kLowest);
      if (cut_is_local() && floor_ < frontier_) return {floor_};
    }
    return run_race();
  }

  TD_HOST_DEVICE Round run_race() {
    // An unsettled token can win only by beating one that is surely kept. With top-p, that is only the best.
    const bool has_contenders = floor_ < frontier_ && !race_;
    TD_ROLLED
    for (;;) {
      update_leader(has_contenders && row_.has_top_p ? best_ : floor_);
      if (has_contenders) return {floor_, leader_.score};
      const Placing placing = place_leader();
      if (placing == Placing::kKept) return {};
      if (placing == Placing::kUnknown) break;
      floor_ = just_above(leader_.value);
    }
    const Round step{nucleus_.step(leader_.value, frontier_)};
    is_in_doubt_ = !step;
    return step;
  }

  TD_HOST_DEVICE Placing place_leader() {
    if (!row_.has_top_p || leader_.value == best_) return Placing::kKept;
    const Mass betters = bounds_.settled_mass(scale_, just_above(leader_.value));
    if (row_.top_p_on_whole_row) return nucleus_.place(leader_.value, betters, scale_, frontier_);
    const Mass reference = bounds_.settled_mass(scale_, reference_floor_);
    return betters < top_p_limit(row_.top_p, reference) ? Placing::kKept : Placing::kDropped;
  }

  TD_HOST_DEVICE void take_floors(float kth) {
    scale_ = LogitScale::at(best_, row_.sharpness);
    floor_ = greater(kth, row_.template least_kept<LogitScale>(best_));
    reference_floor_ = row_.top_p_before_min_p ? kth : floor_;
  }

  // No token that a step of top-p settles can lead.
  TD_HOST_DEVICE void update_leader(float floor) {
    if (floor == led_from_ && (nucleus_.has_stepped() || bounds_.settled_count() == led_among_)) return;
    leader_ = leader_from(floor), led_from_ = floor, led_among_ = bounds_.settled_count();
  }

  // Whether every token that top-k and min-p keep must be settled.
  TD_HOST_DEVICE bool cut_is_local() const {
    return needs_exact_cut(row_) || (row_.has_top_p && !row_.top_p_on_whole_row);
  }

  TD_HOST_DEVICE Leader leader_from(float floor) const {
    const Ranked first = bounds_.greatest([&](Ranked entry) {
      const int id = ranked_id(entry);
      return ranked_value(entry) >= floor ? ranked(score_of(row_.noise, scale_, id, ranked_value(entry)), id) : 0;
    });
    const auto if_first = [&](Ranked entry) { return ranked_id(entry) == ranked_id(first) ? entry : 0; };
    return {ranked_id(first), row_.has_top_p ? ranked_value(bounds_.greatest(if_first)) : 0, ranked_value(first)};
  }

  BoundedRow<Threads>& bounds_;
  const Row& row_;
  const uint8_t* const noises_;

  NucleusSearch<Threads> nucleus_;
  float frontier_ = kInfinity;  // every token whose bound is at least this has been settled
  Round race_;                  // and so has every one that this would settle
  float best_ = 0;
  LogitScale scale_{};
  float floor_ = 0;            // no token under it is kept
  float reference_floor_ = 0;  // of the tokens whose mass a local top-p divides
  Leader leader_{kNoToken};
  float led_from_ = kInfinity;  // the floor and the count of settled tokens when it was found
  int led_among_ = 0;
  bool is_in_doubt_ = false;
};

}  // namespace tokendraw::screening

// One row of a training job.
#pragma once

#include "common/training/job.h"

namespace tokendraw::training {

struct TrainingRow {
  const char* data;
  Dtype dtype;
  int first_id, tokens;
  const uint32_t* mask;
  int mask_words;
  float temperature, sharpness;
  IdList scored, listed;
  Ranked edge;
  int banned = kNoToken;  // a column that counts as masked

  TD_HOST_DEVICE TrainingRow(const Inputs& in, int index)
      : data(in.logits[index]),
        dtype(in.logits.dtype),
        first_id(in.first_id),
        tokens(in.tokens),
        mask(in.mask.data ? in.mask.data + index * in.mask.stride : nullptr),
        mask_words(in.mask.words),
        temperature(in.temperature[index]),
        sharpness(kRawSharpness / temperature),
        scored(in.scored[index]),
        listed(in.listed[index]),
        edge(in.edges       ? in.edges[index]
             : listed.count ? kListed
                            : kWholeRow) {}

  TD_HOST_DEVICE bool is_whole() const { return edge == kWholeRow; }
  TD_HOST_DEVICE bool is_listed() const { return edge == kListed; }

  // For a row that is not listed. It is `keeps`, in a form that takes fewer instructions and vectorises.
  TD_HOST_DEVICE bool is_within_edge(int column, float x) const {
    const uint32_t last_tie = ~uint32_t(edge);
    return is_whole() | (x > floor()) | ((x == floor()) & (uint32_t(first_id + column) <= last_tie));
  }

  TD_HOST_DEVICE float floor() const { return ranked_value(edge); }

  TD_HOST_DEVICE bool keeps(int64_t id, float x) const {
    return is_listed() ? listed.contains(id) : ranked(x, uint32_t(id)) >= edge;
  }

  TD_HOST_DEVICE bool has_column_for(int64_t id) const { return id >= first_id && id < first_id + tokens; }

  // The column of the row's id, if it has exactly one, and that is among these.
  TD_HOST_DEVICE int target() const {
    return scored.count == 1 && has_column_for(scored[0]) ? int(scored[0] - first_id) : kNoToken;
  }

  TD_HOST_DEVICE int target_chunk() const { return target() == kNoToken ? -1 : chunk_of(target()); }

  TD_HOST_DEVICE TrainingRow without_target() const {
    TrainingRow rest = *this;
    rest.banned = target();
    return rest;
  }

  TD_HOST_DEVICE bool has_bans() const { return mask || banned != kNoToken; }

  TD_HOST_DEVICE uint32_t allowed_bits(int chunk) const {
    const uint32_t bits = !mask ? ~0u : chunk < mask_words ? mask[chunk] : 0;
    return banned != kNoToken && chunk == chunk_of(banned) ? bits & ~(1u << banned % kChunk) : bits;
  }

  // It is -inf if the token is masked, or not among these columns.
  TD_HOST_DEVICE float logit(int64_t id) const {
    if (!has_column_for(id)) return -kInfinity;
    const int column = int(id - first_id);
    return allowed_bits(chunk_of(column)) >> column % kChunk & 1 ? read_logit(data, dtype, column) : -kInfinity;
  }
};

// The gradient of a row's id is 1 - p, and float32 leaves little of that when p is near 1. So a confident row also
// has the mass of the rest, relative to their own maximum. In any other, 1 - p is over 2^-7 and keeps 16 good bits.
TD_HOST_DEVICE bool is_confident(const TrainingRow& row, const float* peaks) {
  constexpr float kLead = 6;  // halvings from the id's weight to the next
  return row.scored.count == 1 && LogitScale::at(peaks[kKeptMax], row.sharpness).depth(peaks[kRestMax]) > kLead;
}

TD_HOST_DEVICE float logprob_of(const Inputs& in, const TrainingRow& row, const float* peaks, const Mass* masses,
                                int cell) {
  const int64_t id = row.scored[cell];
  const float x = peaks[kScoredLogits + cell];
  if (id < 0) return 0.0f;
  if (!in.keeps_scored && !row.keeps(id, x)) return -kInfinity;
  return LogitScale::at(peaks[kKeptMax], row.sharpness).logprob(x, masses[kKeptMass]);
}

TD_HOST_DEVICE float* peaks_of(const Inputs& in, const Measures& measures, int index) {
  return measures.peaks + int64_t(index) * (kScoredLogits + in.scored.width);
}

TD_HOST_DEVICE Mass* masses_of(const Measures& measures, int index) {
  return measures.masses + int64_t(index) * kMassCount;
}

}  // namespace tokendraw::training

// A row's values, and each chunk's maximum. An unedited row is read where it lies, and only edits make a float32 copy.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/marks.h"
#include "cpu/simd/api.h"

namespace tokendraw::cpu {

inline void apply_mask(uint32_t allowed, float* chunk) {
  for (int i = 0; i < kChunk; ++i) chunk[i] = allowed >> i & 1 ? chunk[i] : -kInfinity;
}

class Values {
 public:
  // False if the row has NaN or +inf.
  bool load(const Row& row) {
    scan({row.data, row.dtype, row.vocab});
    return max_ < kInfinity;
  }

  void load_edited(const Row& row, const Values& raw, const Marks& marks) {
    copy(raw);
    if (row.tables.hints) {
      for (int chunk = 0; chunk < raw.chunks(); ++chunk) apply_history(row, raw, chunk);
      for (int i = 0; i < row.draft_count; ++i) {
        const int id = row.draft(i);
        buffer_[id] = row.edit(id, raw[id]);
      }
    }
    for (int id : marks.marked()) buffer_[id] = amended_logit(row, id, raw[id], buffer_[id], marks[id]);
    if (row.mask) mask(row, raw.chunks());
    scan({buffer_.data(), Dtype::kF32, row.vocab});
  }

  // For any kind of row that has `allowed_bits`.
  template <class AnyRow>
  void load_allowed(const AnyRow& row, const Values& raw) {
    copy(raw);
    mask(row, raw.chunks());
    scan({buffer_.data(), Dtype::kF32, raw.tokens_.count});
  }

  // `from` may be this.
  void load_within(Interval kept, const Values& from) {
    if (&from != this) copy(from);
    for (float& x : buffer_) x = kept.contains(x) ? x : -kInfinity;
    scan({buffer_.data(), Dtype::kF32, from.tokens_.count});
  }

  // Past the row's end it is -inf.
  float operator[](int id) const {
    return id < tokens_.count ? read_logit(tokens_.data, tokens_.dtype, id) : -kInfinity;
  }

  int chunks() const { return ceil_div(tokens_.count, kChunk); }
  int spans() const { return ceil_div(tokens_.count, simd::kSpan); }
  const float* maxima() const { return maxima_.data(); }
  float max() const { return max_; }

  int best_id() const {
    simd::Found found;
    for (int span = 0; span < spans(); ++span) {
      if (simd::loops().find_at_least(tokens_, maxima(), span, max_, found)) return found.ids[0];
    }
    return 0;  // another thread has written to the row
  }

  // At temperature 1 with no edit, the final and the raw distribution ask for the same sum.
  Mass row_mass(LogitScale scale) const {
    if (summed_.scale.sharpness != scale.sharpness || summed_.scale.half_max != scale.half_max) {
      summed_ = {scale, simd::loops().logit_mass(tokens_, maxima(), scale)};
    }
    return summed_.mass;
  }

  Mass row_mass(ProbabilityScale scale) const { return simd::loops().probability_mass(tokens_, maxima(), scale); }
  RowSums row_sums(LogitScale scale) const { return simd::loops().row_sums(tokens_, maxima(), scale); }

  // From here on, `floor` must be above -inf, or the padding would count.
  int count_at_least(float floor) const { return simd::loops().count_at_least(tokens_, maxima(), floor); }

  // Calls `visit(found, count)` with each span's tokens.
  template <class Visit>
  void for_each_span_at_least(float floor, Visit visit) const {
    simd::Found found;
    for (int span = 0; span < spans(); ++span) {
      const int count = simd::loops().find_at_least(tokens_, maxima(), span, floor, found);
      if (count) visit(found, count);
    }
  }

  template <class Visit>
  void for_each_at_least(float floor, Visit visit) const {
    for_each_span_at_least(floor, [&](const simd::Found& found, int count) {
      for (int i = 0; i < count; ++i) visit(found.ids[i], found.values[i]);
    });
  }

  std::vector<float> at_least(float floor) const {
    std::vector<float> all;
    for_each_span_at_least(
        floor, [&](const simd::Found& found, int count) { all.insert(all.end(), found.values, found.values + count); });
    return all;
  }

 private:
  struct Sum {
    LogitScale scale{NAN, NAN};  // which equals none
    Mass mass = 0;
  };

  void copy(const Values& from) {
    buffer_.resize(size_t(from.spans()) * simd::kSpan);
    simd::loops().widen(from.tokens_, buffer_.data());
  }

  template <class AnyRow>
  void mask(const AnyRow& row, int chunks) {
    for (int chunk = 0; chunk < chunks; ++chunk) apply_mask(row.allowed_bits(chunk), &buffer_[chunk * kChunk]);
  }

  void scan(simd::Tokens tokens) {
    tokens_ = tokens;
    maxima_.resize(size_t(spans()) * simd::kChunksPerSpan);
    max_ = simd::loops().find_maxima(tokens_, maxima_.data());
    summed_ = {};
  }

  // Without branches, and for every chunk, so that it vectorises and costs the same at any history length.
  void apply_history(const Row& row, const Values& raw, int chunk) {
    const int first = chunk * kChunk;
    const Penalties penalties = row.penalties;
    uint32_t hints[kChunk], see_entries = 0;
    for (int group = 0; group < kChunk; group += kGroup) {
      const uint32_t word = row.tables.hints[(first + group) / kGroup];
#pragma GCC unroll 1
      for (int i = 0; i < kGroup; ++i) hints[group + i] = hint_at(word, i);
    }
    float* x = &buffer_[first];
    for (int i = 0; i < kChunk; ++i) {
      const float edited = edit_by_hint(penalties, hints[i], x[i]);
      x[i] = hints[i] ? edited : x[i];
      see_entries |= hints[i] == kHintSeeEntry;
    }
    for (int i = 0; see_entries && i < kChunk; ++i) {
      if (hints[i] == kHintSeeEntry) x[i] = row.edit(first + i, raw[first + i]);
    }
  }

  simd::Tokens tokens_{};
  std::vector<float> buffer_;  // the tokens, if they are edited
  std::vector<float> maxima_;
  float max_ = 0;
  mutable Sum summed_;
};

}  // namespace tokendraw::cpu

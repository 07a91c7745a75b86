// A row as float32, padded to whole blocks with -inf, and each block's maximum.
#pragma once

#include <algorithm>
#include <vector>

#include "common/row.h"

namespace tokendraw::cpu {

class Values {
 public:
  // False if the row has NaN or +inf.
  bool load(const Row& row) {
    values_.resize(size_t(ceil_div(row.vocab, kBlock)) * kBlock);
    float* out = values_.data();
    const auto* halves = reinterpret_cast<const uint16_t*>(row.data);
    if (row.dtype == Dtype::kF32) memcpy(out, row.data, row.vocab * sizeof(float));
    if (row.dtype == Dtype::kF16) std::transform(halves, halves + row.vocab, out, from_float16);
    if (row.dtype == Dtype::kBF16) std::transform(halves, halves + row.vocab, out, from_bfloat16);
    std::fill(values_.begin() + row.vocab, values_.end(), -kInfinity);
    int bad = 0;
    for (float x : values_) bad |= !(x < kInfinity);
    find_maxima();
    return !bad;
  }

  void load_edited(const Row& row, const Values& raw) {
    values_ = raw.values_;
    if (row.tables.hints) {
      for (int block = 0; block < raw.blocks(); ++block) apply_history(row, raw, block);
      std::for_each_n(row.drafts, row.draft_count, [&](int id) { values_[id] = row.edit(id, raw[id]); });
    }
    for (int block = 0; row.mask && block < raw.blocks(); ++block) {
      const uint32_t allowed = row.allowed_bits(block);
      float* x = &values_[block * kBlock];
      for (int i = 0; i < kBlock; ++i) x[i] = allowed >> i & 1 ? x[i] : -kInfinity;
    }
    find_maxima();
  }

  float operator[](int id) const { return values_[id]; }
  int blocks() const { return int(maxima_.size()); }
  const std::vector<float>& maxima() const { return maxima_; }
  float max() const { return max_; }

  int best_id() const {
    const auto block = std::find(maxima_.begin(), maxima_.end(), max_) - maxima_.begin();
    return int(std::find(values_.begin() + block * kBlock, values_.end(), max_) - values_.begin());
  }

  template <class Scale>
  Mass row_mass(float sharpness) const {
    const Scale scale = Scale::at(max_, sharpness);
    Mass mass = 0;
    for (int block = 0; block < blocks(); ++block) {
      const Scale own = Scale::at(maxima_[block], sharpness);
      const float* x = &values_[block * kBlock];
      float w[kBlock];
      for (int i = 0; i < kBlock; ++i) w[i] = own.weight(x[i]);
      const float sum = (group_sum(w) + group_sum(w + 8)) + (group_sum(w + 16) + group_sum(w + 24));
      mass += block_mass(scale, maxima_[block], sum);
    }
    return mass;
  }

  template <class Visit>
  void for_each_at_least(float floor, Visit visit) const {
    for (int block = 0; block < blocks(); ++block) {
      if (maxima_[block] < floor) continue;
      for (int id = block * kBlock; id < (block + 1) * kBlock; ++id) {
        if (values_[id] >= floor) visit(id, values_[id]);
      }
    }
  }

 private:
  // Without branches, and for every block, so that it vectorises and costs the same at any history length.
  void apply_history(const Row& row, const Values& raw, int block) {
    const int first = block * kBlock;
    const Penalties penalties = row.penalties;
    uint32_t hints[kBlock], see_entries = 0;
    for (int group = 0; group < kBlock; group += kGroup) {
      const uint32_t word = row.tables.hints[(first + group) / kGroup];
#pragma GCC unroll 1
      for (int i = 0; i < kGroup; ++i) hints[group + i] = word >> 4 * i & 15;
    }
    float* x = &values_[first];
    for (int i = 0; i < kBlock; ++i) {
      const float edited = edit_by_hint(penalties, hints[i], x[i]);
      x[i] = hints[i] ? edited : x[i];
      see_entries |= hints[i] == kHintSeeEntry;
    }
    for (int i = 0; see_entries && i < kBlock; ++i) {
      if (hints[i] == kHintSeeEntry) x[i] = row.edit(first + i, raw[first + i]);
    }
  }

  void find_maxima() {
    maxima_.resize(values_.size() / kBlock);
    uint32_t row_key = 0;
    for (int block = 0; block < blocks(); ++block) {
      const float* x = &values_[block * kBlock];
      uint32_t key = 0;  // g++ vectorises an integer maximum, but not a float one
      for (int i = 0; i < kBlock; ++i) key = greater(key, key_of(x[i]));
      maxima_[block] = value_of(key);
      row_key = greater(row_key, key);
    }
    max_ = value_of(row_key);
  }

  std::vector<float> values_, maxima_;
  float max_ = 0;
};

}  // namespace tokendraw::cpu

// A row's values before and after its edits, and the answers that common/report.h asks of a device.
#pragma once

#include "common/report.h"
#include "cpu/filter.h"

namespace tokendraw::cpu {

// A thread keeps one from row to row, for its buffers.
class ScannedRow {
 public:
  Status scan(Row& row) {
    if (!raw_.load(row)) return Status::kNonFinite;
    marks_.find(row);
    is_edited_ = row.edited || !marks_.marked().empty();
    if (is_edited_) edited_.load_edited(row, raw_, marks_);
    if (is_empty() && is_edited_ && row.bans_stop_tokens()) {
      row.allow_stop_tokens();
      edited_.load_edited(row, raw_, marks_);
    }
    return is_empty() ? Status::kEmpty : Status::kOk;
  }

  // From here on, the tokens outside `kept` count as banned.
  void restrict_to(Interval kept) {
    edited_.load_within(kept, values(true));
    is_edited_ = true;
  }

  const Values& values(bool processed) const { return processed && is_edited_ ? edited_ : raw_; }

  float processed(int id) const { return values(true)[id]; }
  float raw(int id) const { return raw_[id]; }

  int count_above(bool processed, float x) const { return values(processed).count_at_least(just_above(x)); }

  Best best(bool processed, float floor, int n) {
    const Values& all = values(processed);
    list_.clear();
    all.for_each_at_least(bound(all, n, floor), [&](int id, float x) { list_.push_back(ranked(x, id)); });
    n = lesser(n, int(list_.size()));
    std::partial_sort(list_.begin(), list_.begin() + n, list_.end(), std::greater<>());
    return {list_.data(), n};
  }

 private:
  bool is_empty() const { return values(true).max() == -kInfinity; }

  Marks marks_;
  Values raw_, edited_;
  bool is_edited_ = false;
  std::vector<Ranked> list_;
};

}  // namespace tokendraw::cpu

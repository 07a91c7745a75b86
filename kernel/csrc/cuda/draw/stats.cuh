// What common/report.h asks of a device. It answers from the shortlist where it can.
#pragma once

#include "common/report.h"
#include "cuda/filter/shortlist.cuh"

namespace tokendraw::cuda {

template <class View>
class Stats {
 public:
  // `listed` is the length of the filters' shortlist, or kNoList. `is_listed` says that `token` is in it, if there
  // is one. The token's values are asked for at once, so that they arrive while the lists are written.
  TD_DEVICE Stats(View view, float raw_max, Histogram& histogram, TokenList& list, int listed, int token,
                  bool is_listed)
      : view_(view), raw_max_(raw_max), histogram_(histogram), list_(list), listed_(listed), token_(token) {
    token_raw_ = view.reader().load_token(token);
    token_value_ =
        listed > 0 && is_listed ? Entries{list.entries(), listed}.value_of_token(token) : processed_value(view, token);
  }

  TD_DEVICE float processed(int id) const { return id == token_ ? token_value_ : processed_value(view_, id); }
  TD_DEVICE float raw(int id) const { return id == token_ ? token_raw_ : view_.reader().load_token(id); }

  TD_DEVICE int count_above(bool processed, float x) const {
    const Ranked* entries = list_.entries();
    if (!lists(processed) || x < ranked_value(entries[listed_ - 1])) {
      const View view = view_of(processed);
      return x == view.max ? 0 : tally(view, just_above(x), false).count;
    }
    return Entries{entries, listed_}.count_above(x);
  }

  TD_DEVICE Best best(bool processed, float floor, int n) {
    if (!lists(processed) || (listed_ < n && !processed)) {
      // Edits mostly lower values, so the n-th processed value is usually a floor for the n best raw ones.
      const float trial_floor =
          !processed && listed_ >= n ? lesser(ranked_value(list_.entries()[n - 1]), token_raw_) : floor;
      __syncthreads();  // the old list may still be in use
      listed_ = collect_best(view_of(processed), histogram_, list_, floor, n, trial_floor);
      list_is_processed_ = processed;
    }
    return {list_.entries(), listed_};
  }

  TD_DEVICE View view_of(bool processed) const {
    return View::of(view_, processed, processed ? view_.max : raw_max_,
                    processed ? view_.row.sharpness : kRawSharpness);
  }

 private:
  // Whether the list holds the best of those values.
  TD_DEVICE bool lists(bool processed) const {
    return listed_ > 0 && (processed == list_is_processed_ || !view_.edited());
  }

  View view_;
  float raw_max_;
  Histogram& histogram_;
  TokenList& list_;
  int listed_;
  bool list_is_processed_ = true;
  int token_;
  float token_value_, token_raw_;
};

}  // namespace tokendraw::cuda

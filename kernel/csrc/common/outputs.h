// The fields of a result. Python allocates them from this table, and `SamplingResult` has an attribute for each.
#pragma once

#include "common/bits.h"

// A field's extent is one item per request or per cell, which is one column of one request, or else a list per cell of
// `top_n` or `max_kept` items. Scored cells share their row's list. A call names the parts of a result that it wants.
// clang-format off
//  name           type     extent   part      blank
#define TD_OUTCOME_FIELDS(X)                         \
  X(tokens,        int32_t, cell,    tokens,   0)    \
  X(status,        int32_t, request, status,   0)    \
  X(accept_length, int32_t, request, lengths,  0)    \
  X(accept_index,  int32_t, cell,    path,     -1)

// Details describe one token. They move with it to the front of an accepted path, and are blank where there is none.
#define TD_DETAIL_FIELDS(X)                          \
  X(logprob,       float,   cell,    logprobs, 0)    \
  X(raw_logprob,   float,   cell,    logprobs, 0)    \
  X(rank,          int32_t, cell,    logprobs, 0)    \
  X(top_ids,       int32_t, top,     top,      -1)   \
  X(top_logprobs,  float,   top,     top,      0)    \
  X(kept_ids,      int32_t, kept,    kept,     -1)   \
  X(kept_count,    int32_t, cell,    kept,     0)
// clang-format on

#define TD_RESULT_FIELDS(X) TD_OUTCOME_FIELDS(X) TD_DETAIL_FIELDS(X)

namespace tokendraw {

// Items per cell, by extent.
struct Widths {
  static constexpr int cell = 1;
  int top, kept;

  static constexpr bool cell_is_list = false, top_is_list = true, kept_is_list = true;
};

// A null pointer is a field that nobody asked for.
struct Outputs {
#define TD_DECLARE(name, type, ...) type* name;
  TD_RESULT_FIELDS(TD_DECLARE)
#undef TD_DECLARE
  Widths widths;
  float* probs;   // [rows, vocab]: all that a renormalisation returns
  Ranked* edges;  // [rows], beside `kept_count`: where each kept set ends, for the logprobs of training

  // Calls `action(array, width, blank, is_list)` for each detail.
  template <class Action>
  TD_HOST_DEVICE void for_each_detail(Action action) const {
#define TD_VISIT(name, type, extent, part, blank) \
  action(name, int(widths.extent), type(blank), Widths::extent##_is_list);
    TD_DETAIL_FIELDS(TD_VISIT)
#undef TD_VISIT
  }
};

}  // namespace tokendraw

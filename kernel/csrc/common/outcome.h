// What became of one row, and how it is written down.
#pragma once

#include "common/request.h"
#include "common/thread_group.h"

namespace tokendraw {

struct Outcome {
  Status status;
  int token;  // -1 if there is none: the row failed, or is absent

  TD_HOST_DEVICE static Outcome failure(Status status) { return {status, -1}; }

  TD_HOST_DEVICE static Outcome without_row(Presence presence) {
    return failure(presence == Presence::kInvalid ? Status::kBadSetting : Status::kOk);
  }

  // A failed row emits a placeholder, and an absent one nothing.
  TD_HOST_DEVICE int length() const { return token >= 0 || status != Status::kOk; }
  TD_HOST_DEVICE int emitted() const { return greater(token, 0); }

  // In one word, as a verified row leaves it in its cell for `accept`: the token, or minus the status.
  TD_HOST_DEVICE int32_t packed() const { return token >= 0 ? token : -int(status); }
};

// For a request of one row, which has one list of each kind however many cells it has.
TD_HOST_DEVICE void blank_details(const Job& job, ThreadGroup threads, int64_t request) {
  job.out.for_each_detail([&](auto* array, int width, auto blank, bool is_list) {
    if (!array) return;
    const int items = is_list ? width : job.batch.columns;
    TD_ROLLED
    for (int i = threads.index; i < items; i += threads.size) array[request * items + i] = blank;
  });
}

// Likewise.
template <bool kMayHaveDetails = true>
TD_HOST_DEVICE void write_outcome(const Job& job, ThreadGroup threads, int request, Outcome outcome) {
  const int64_t cell = int64_t(request) * job.batch.columns;
  if (kMayHaveDetails && TD_RARELY(outcome.token < 0)) blank_details(job, threads, request);
  if (threads.index != 0) return;
  job.out.status[request] = int(outcome.status);
  if (job.out.tokens) job.out.tokens[cell] = outcome.emitted();
  if (job.out.accept_length) job.out.accept_length[request] = outcome.length();
}

}  // namespace tokendraw

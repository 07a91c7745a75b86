// Writing results. A Crew is the threads that share the work: one on the CPU, a thread block on the GPU.
#pragma once

#include "common/request.h"

namespace tokendraw {

struct Crew {
  int lane, lanes;
};

template <class T>
TD_SHARED void fill_cell(Crew crew, T* array, int width, int64_t cell, T value) {
  if (!array) return;
  TD_ROLLED
  for (int i = crew.lane; i < width; i += crew.lanes) array[cell * width + i] = value;
}

// Calls `action(array, width, blank)` for each optional output that has one item, or one list, per cell.
template <class Action>
TD_SHARED void for_each_detail(const Job& job, Action action) {
  action(job.out.logprob, 1, 0.0f);
  action(job.out.raw_logprob, 1, 0.0f);
  action(job.out.rank, 1, 0);
  action(job.out.top_ids, job.options.top_n, -1);
  action(job.out.top_logprobs, job.options.top_n, 0.0f);
  action(job.out.kept_ids, job.options.max_kept, -1);
  action(job.out.kept_count, 1, 0);
}

TD_SHARED void blank_details(const Job& job, Crew crew, int64_t cell) {
  for_each_detail(job, [&](auto* array, int width, auto blank) { fill_cell(crew, array, width, cell, blank); });
}

// What became of one row.
struct Outcome {
  Status status;
  int token;  // -1 if there is none: the row failed, or is absent

  TD_SHARED static Outcome without_row(Presence presence) {
    return {presence == Presence::kInvalid ? Status::kBadSetting : Status::kOk, -1};
  }
};

template <bool kMayHaveDetails = true>
TD_SHARED void write_outcome(const Job& job, Crew crew, int request, int column, Outcome outcome) {
  const int64_t cell = int64_t(request) * job.batch.columns + column;
  if (job.task == Task::kVerify) {  // `accept` finishes these; until then a failure is a negative token
    if (crew.lane == 0) job.out.tokens[cell] = outcome.token >= 0 ? outcome.token : -int(outcome.status);
    return;
  }
  if (kMayHaveDetails && TD_RARELY(outcome.token < 0)) {
    TD_ROLLED
    for (int i = 0; i < job.batch.columns; ++i) blank_details(job, crew, cell + i);
  }
  if (crew.lane != 0) return;
  job.out.status[request] = int(outcome.status);
  if (job.out.tokens) job.out.tokens[cell] = greater(outcome.token, 0);
  if (job.out.accept_length) job.out.accept_length[request] = outcome.token >= 0 || outcome.status != Status::kOk;
}

}  // namespace tokendraw

// From a job to its rows: who owns which, and with what settings.
#pragma once

#include "common/row.h"

namespace tokendraw {

constexpr float kLeastTemperature = 1e-5f;
constexpr uint64_t kSeedStep = 0x9E3779B97F4A7C15;

enum class Presence : int32_t { kLive, kAbsent, kInvalid };

// The rows of one request. Padding is absent.
struct Request {
  Presence presence;
  int columns;
  int64_t first_row, first_cell;
  int64_t index;  // into the settings
};

TD_SHARED Request locate_rows(const Job& job, int request) {
  const Batch& batch = job.batch;
  const int64_t cell = int64_t(request) * batch.columns;
  Request found{Presence::kLive, 1, request, cell, request};
  if (job.task == Task::kVerify) found.first_row = cell, found.columns = batch.columns;
  if (batch.row_starts) {
    const int64_t begin = batch.row_starts[request], end = batch.row_starts[request + 1];
    const bool valid = begin >= 0 && begin <= end && end <= job.logits.rows && end - begin <= batch.columns;
    found.presence = begin == end ? Presence::kAbsent : valid ? Presence::kLive : Presence::kInvalid;
    found.first_row = valid ? begin : 0;
    found.columns = valid ? int(end - begin) : 0;
  }
  return found;
}

// A step of its own, so that the GPU can ask for the logits before it waits for the slot.
TD_SHARED Request with_slot(const Job& job, Request request) {
  if (!job.batch.slots || request.presence == Presence::kAbsent) return request;
  request.index = job.batch.slots[request.index];
  if (!job.pool.is_live(request.index)) {
    request.presence = job.pool.is_padding(request.index) ? Presence::kAbsent : Presence::kInvalid;
  }
  return request;
}

TD_SHARED Request locate(const Job& job, int request) { return with_slot(job, locate_rows(job, request)); }

TD_SHARED const char* row_address(const Job& job, const Request& request, int column) {
  return job.logits.data + (request.first_row + column) * job.logits.stride;
}

TD_SHARED int64_t parent_of(const Job& job, const Request& request, int column) {
  return job.batch.parents ? job.batch.parents[request.first_cell + column] : column - 1;
}

// The first child of `column` whose draft is `token`, or -1.
TD_SHARED int accepted_child(const Job& job, const Request& request, int column, int token) {
  if (token < 0) return -1;
  const int end = job.batch.parents ? request.columns : lesser(request.columns, column + 2);
  for (int child = column + 1; child < end; ++child) {
    if (parent_of(job, request, child) == column && job.batch.ids[request.first_cell + child] == token) return child;
  }
  return -1;
}

// Lists the drafts on the path to `column`. False if no accepted path can reach it.
TD_SHARED bool trace_drafts(const Job& job, const Request& request, int column, Row& row) {
  int depth = 0;
  while (column > 0) {
    const int64_t draft = job.batch.ids[request.first_cell + column], parent = parent_of(job, request, column);
    if (draft < 0 || draft >= job.logits.vocab || parent < 0 || parent >= column) return false;
    row.drafts[depth++] = int(draft);
    column = int(parent);
  }
  row.draft_count = depth;
  return true;
}

TD_SHARED bool read_settings(const Job& job, int64_t index, Row& row) {
  // Fetch everything before looking at anything: on the GPU the six loads then overlap.
  const Settings& in = job.settings;
  const Scalar scalars[] = {in.temperature[index], in.top_k[index], in.top_p[index],
                            in.min_p[index],       in.seed[index],  in.position[index]};
  bool valid = true;
  const float temperature = scalars[0].fraction(), top_p = scalars[2].fraction(), min_p = scalars[3].fraction();
  const int64_t top_k = scalars[1].integer(valid), position = scalars[5].integer(valid);
  const uint64_t seed = uint64_t(scalars[4].integer(valid)) + (in.seed.data ? 0 : uint64_t(index) * kSeedStep);

  row.greedy = job.task != Task::kRenorm && (job.options.all_greedy || temperature < kLeastTemperature || top_k == 1);
  row.top_k = top_k > 0 && top_k < job.logits.vocab ? int(top_k) : 0;
  row.temperature = temperature;
  row.sharpness = kRawSharpness / greater(temperature, kLeastTemperature);
  row.top_p = top_p;
  row.min_p = min_p;
  row.order = job.options.order;
  row.noise = {seed, uint64_t(position) + row.draft_count};
  return valid && temperature >= 0.0f && temperature <= FLT_MAX && top_k >= -1 && top_p >= 0.0f && top_p <= 1.0f &&
         min_p >= 0.0f && min_p <= 1.0f && position >= 0;
}

// Fills in `row` if the answer is kLive.
TD_SHARED Presence open_row(const Job& job, const Request& request, int column, Row& row) {
  if (request.presence != Presence::kLive) return request.presence;
  if (column >= request.columns || !trace_drafts(job, request, column, row)) return Presence::kAbsent;
  const SlotRules rules = job.batch.slots ? job.pool.rules[request.index] : SlotRules{{1, 0, 0}, 0, 0, 0};
  if (!read_settings(job, request.index, row)) return Presence::kInvalid;

  row.data = row_address(job, request, column);
  row.dtype = job.logits.dtype;
  row.vocab = job.logits.vocab;
  row.cell = request.first_cell + column;
  row.mask = job.mask.data ? job.mask.data + (request.first_row + column) * job.mask.stride : nullptr;
  row.mask_words = job.mask.words;
  row.penalties = rules.penalties;
  row.bans_stop = row.noise.position < uint64_t(rules.stop_until);
  row.tables = rules.edits || row.bans_stop ? job.pool.tables_of(request.index) : Tables{};
  if (!rules.penalties.any()) row.draft_count = 0;
  return Presence::kLive;
}

}  // namespace tokendraw

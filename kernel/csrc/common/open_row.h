// Fills in a `Row` in three parts: its place, its edits and its filters. None reads what another writes, so a GPU gives
// each to a warp.
#pragma once

#include <type_traits>

#include "common/request.h"
#include "common/row.h"

namespace tokendraw {

// What a live request has on record. Fetching it is left to the device: the GPU has a lane for each setting.
struct Record {
  CommonRules rules;
  Settings settings;
  bool readable;  // no integer setting came as a fraction
};

// A setting from the bits that `Column::read` gave.
template <class T>
TD_HOST_DEVICE T setting_from(uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return bit_cast<float>(uint32_t(bits));
  } else {
    return T(bits);
  }
}

template <class SomeSettings>
TD_HOST_DEVICE bool is_in_range(SomeSettings settings) {
  bool valid = true;
  settings.for_each([&](auto info, auto value) { valid &= (value >= info.low) & (value <= info.high); });
  return valid;
}

// A call without slots has the default rules.
TD_HOST_DEVICE CommonRules rules_of(const Job& job, const Request& request) {
  CommonRules rules;
  if (job.batch.slots) rules = job.pool.rules[request.index].common;
  return rules;
}

TD_HOST_DEVICE RareRules rare_rules_of(const Job& job, const Request& request, const CommonRules& common) {
  RareRules rules;
  if (TD_RARELY(common.may_be_rare)) rules = job.pool.rules[request.index].rare;
  return rules;
}

// The part of `row` that does not depend on the request's record.
TD_HOST_DEVICE void place_row(const Job& job, const Request& request, int column, Row& row) {
  row.data = row_address(job.logits, request, column);
  row.dtype = job.logits.dtype;
  row.vocab = job.logits.vocab;
  row.cell = request.first_cell + column;
  row.list = job.task == Task::kScore ? request.first_row : row.cell;
  row.mask = job.mask.data ? job.mask.data + (request.first_row + column) * job.mask.stride : nullptr;
  row.mask_words = job.mask.words;
}

constexpr int kUnreachable = -1;  // in place of a depth: no accepted path leads there

// Calls `note(i, draft)` for the drafts on the path to `column`, from the last back, and returns their number.
template <class Note>
TD_HOST_DEVICE int trace_drafts(const Job& job, const Request& request, int column, Note note) {
  int depth = 0;
  while (column > 0) {
    if (column >= request.rows) return kUnreachable;
    const int64_t draft = job.batch.ids[request.first_cell + column], parent = parent_of(job.batch, request, column);
    if (draft < 0 || draft >= job.logits.vocab || parent < 0 || parent >= column) return kUnreachable;
    note(depth++, int(draft));
    column = int(parent);
  }
  return depth;
}

// What the job has room for, or as much of that as the request asks for.
TD_HOST_DEVICE Reports reports_of(const Job& job, const CommonRules& rules) {
  const Reports room{job.out.logprob ? int16_t(job.out.widths.top) : Reports::kUnasked,
                     job.out.kept_count ? int16_t(job.out.widths.kept) : Reports::kUnasked};
  if (!job.options.report_on_request) return room;
  return {lesser(room.top_n, rules.reports.top_n), lesser(room.max_kept, rules.reports.max_kept)};
}

// The edits and reports of a job without slots.
TD_HOST_DEVICE void open_without_slot(const Job& job, Row& row) {
  row.tables = {}, row.banning_flags = 0, row.draft_count = 0;
  row.edited = job.mask.data;
  row.reports = reports_of(job, CommonRules{});
}

// Those of a live slot, which has `committed` tokens.
TD_HOST_DEVICE void open_slot(const Job& job, const Request& request, const SlotRules& slot, int64_t committed,
                              int column, Row& row) {
  const CommonRules& rules = slot.common;
  const int depth =
      trace_drafts(job, request, column, [&](int i, int draft) { row.recent[Row::kRecent - 1 - i] = draft; });
  const uint64_t position = uint64_t(committed) + depth;
  const uint32_t passing_bans = (position < uint64_t(rules.stop_until) ? kStop : 0) |
                                (int64_t(position) == slot.rare.first_output ? kBannedFirst : 0);
  const Tables tables = rules.edits || passing_bans ? job.pool.tables_of(request.index) : Tables{};
  row.tables = tables, row.banning_flags = kBanned | passing_bans, row.penalties = rules.penalties;
  row.depth = depth, row.draft_count = rules.penalties.any() ? depth : 0;
  row.edited = job.mask.data || tables.hints;
  row.reports = reports_of(job, rules);
}

// The filters and the noise of a live request. If it `may_be_rare`, `open_rare_row` must follow.
TD_HOST_DEVICE Presence open_filters(const Job& job, const Request& request, const Record& record, int column,
                                     Row& row) {
  const int depth = trace_drafts(job, request, column, [](int, int) {});
  if (depth == kUnreachable) return Presence::kAbsent;

  const Settings& settings = record.settings;
  const bool asks_for_greedy = (settings.temperature < kLeastTemperature) | (settings.top_k == 1);
  row.greedy = job.options.greedy == Greedy::kBySettings ? asks_for_greedy : job.options.greedy == Greedy::kAlways;
  row.top_k = settings.top_k > 0 && settings.top_k < job.logits.vocab ? int(settings.top_k) : 0;
  row.temperature = settings.temperature;
  row.sharpness = kRawSharpness / greater(settings.temperature, float(kLeastTemperature));
  row.top_p = settings.top_p;
  row.min_p = settings.min_p;

  // One seed for the whole batch is spread over its requests, as `derive_seed` does it.
  const uint64_t seed_offset = job.settings[kSeed].data ? 0 : uint64_t(request.index) * kSeedStep;
  const uint64_t position = uint64_t(settings.position) + depth;
  row.noise = {uint64_t(settings.seed) + seed_offset, position};

  const int8_t own_order = record.rules.filter_order;
  row.derive(own_order == CommonRules::kBackendsOrder ? job.options.order : FilterOrder(own_order));
  row.is_rare = false;
  return record.readable & is_in_range(settings) ? Presence::kLive : Presence::kInvalid;
}

TD_HOST_DEVICE bool may_be_rare(const Job& job, const CommonRules& rules) {
  return rules.may_be_rare | job.options.has_rare_columns;
}

// Then this fills in `row.rare` for a live row, and changes the rest to suit. A call without slots has the default
// `rules`, with its own rare settings.
TD_HOST_DEVICE Presence open_rare_row(const Job& job, const Record& record, const RareRules& rules, int column,
                                      Row& row) {
  RareRow rare{rules.settings};
  rare.settings.for_each_filter([&](SettingIndex index, auto filter) {
    FilterSet& set = decltype(filter)::kStage == FilterStage::kBeforeTopK ? rare.early_filters : rare.late_filters;
    if (filter.applies(row.noise)) set.add(index);
  });
  row.filtered |= rare.early_filters || rare.late_filters;

  // Only a late filter can drop the best token, so without one a greedy row has no need to filter.
  const bool has_choice = job.options.greedy == Greedy::kBySettings && record.settings.top_k != 1;
  const bool order_matters = row.greedy ? bool(rare.late_filters) : row.filtered && row.temperature != 1.0f;
  if (rare.settings.temperature_last && has_choice && order_matters) {
    rare.last_sharpness = row.sharpness, rare.greedy_last = row.greedy;
    row.temperature = 1.0f, row.sharpness = kRawSharpness, row.greedy = false;
  }

  const bool fits =
      !rules.order || (row.noise.position <= uint64_t(job.pool.max_history) && column < job.pool.max_columns);
  rare.order = rules.marks_column(column) ? rules.order : nullptr;
  rare.committed = int(record.settings.position);
  rare.penalty_window = rules.penalty_window;

  const bool has_filters = !row.greedy && (rare.early_filters || rare.late_filters);
  row.is_rare = rules.marks_column(column) | has_filters | (rare.last_sharpness != 0.0f);
  row.rare = rare;
  return record.readable && fits && is_in_range(rare.settings) ? Presence::kLive : Presence::kInvalid;
}

// All of it by one thread.
TD_HOST_DEVICE Presence open_row(const Job& job, const Request& request, int column, Row& row) {
  if (request.presence != Presence::kLive) return request.presence;
  Record record{rules_of(job, request), {}, true};
  RareRules rare_rules = rare_rules_of(job, request, record.rules);
  const auto read = [&](auto info, auto& value) {
    const Scalar scalar = job.settings[info.index].of_request(request.index).read();
    value = setting_from<decltype(info.low)>(scalar.bits);
    record.readable &= scalar.valid;
  };
  record.settings.for_each(read);
  place_row(job, request, column, row);
  if (job.batch.slots) {
    open_slot(job, request, {record.rules, rare_rules}, record.settings.position, column, row);
  } else {
    open_without_slot(job, row);
  }
  const Presence presence = open_filters(job, request, record, column, row);
  if (presence != Presence::kLive || !may_be_rare(job, record.rules)) return presence;
  if (job.options.has_rare_columns) rare_rules.settings.for_each(read);
  return open_rare_row(job, record, rare_rules, column, row);
}

}  // namespace tokendraw

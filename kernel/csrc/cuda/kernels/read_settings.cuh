// A warp reads a row's settings, one to a lane.
#pragma once

#include "common/open_row.h"
#include "cuda/primitives/warp.cuh"

namespace tokendraw::cuda {

static_assert(kSettingCount <= kWarpSize, "a lane reads each setting");

// By one warp, in which each lane has read the setting of its own index. False if one that should be whole is not.
template <class SomeSettings>
TD_DEVICE bool share_settings(Scalar own, SomeSettings& settings) {
  settings.for_each([&](auto info, auto& value) {
    value = __shfl_sync(kWholeWarp, setting_from<decltype(info.low)>(own.bits), info.index);
  });
  return !__ballot_sync(kWholeWarp, !own.valid);
}

// By one warp, in which each lane has been given the common `setting` of its own index. Lane 0 returns the answer.
template <bool kFull>
TD_DEVICE Presence read_settings(const Job& job, Request request, int column, Column setting, Row& row) {
  Record record;
  if constexpr (kFull) {
    request = with_slot(job, request);
    if (request.presence == Presence::kLive) record.rules = rules_of(job, request);
  }
  if (request.presence != Presence::kLive) return request.presence;
  record.readable = share_settings(setting.of_request(request.index).read(), record.settings);
  Presence presence = Presence::kAbsent;
  if (lane() == 0) presence = open_filters(job, request, record, column, row);
  if (!kFull || !TD_RARELY(may_be_rare(job, record.rules))) return presence;

  RareRules rules = rare_rules_of(job, request, record.rules);
  if (job.options.has_rare_columns) {
    const Column any_setting = job.settings[lesser(lane(), kSettingCount - 1)];
    record.readable = share_settings(any_setting.of_request(request.index).read(), rules.settings);
  }
  return presence == Presence::kLive ? open_rare_row(job, record, rules, column, row) : presence;
}

}  // namespace tokendraw::cuda

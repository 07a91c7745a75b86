// How a CTA starts on a row. It may start while the kernel before it is finishing.
#pragma once

#include "cuda/kernels/read_settings.cuh"
#include "cuda/kernels/waves.cuh"
#include "cuda/rare/marks.cuh"

namespace tokendraw::cuda {

// By one warp, while another reads the settings.
TD_DEVICE void read_slot(const Job& job, const Request& request, int column, SharedRow& row) {
  if (request.presence != Presence::kLive) return;
  const int64_t committed = job.pool.positions[request.index];
  const CommonRules common = job.pool.rules[request.index].common;
  const RareRules rare = rare_rules_of(job, request, common);
  if (lane() < kHintValues) row.deductions[lane()] = common.penalties.deduction(count_in_hint(lane()));
  if (lane() == 0) open_slot(job, request, {common, rare}, committed, column, row);
  if (TD_RARELY(rare.marks_column(column))) prepare_marks(job, rare, committed, column, row);
}

// Does all that it can before the earlier kernels have finished. Then it starts the scan, and reads the settings
// while the first loads are on their way. Without `kFull`, the job has no slots and no rare columns.
template <class Scan, bool kFull>
TD_DEVICE Scan begin_row(const Job& job, const Schedule& schedule, SharedStorage& shared, int index, int column) {
  shared.init(schedule, job.out.logprob);
  Request request = even_rows(job.batch, index);
  if (TD_RARELY(job.batch.row_starts)) {
    await_earlier_kernels();
    request = packed_rows(job, index);
  }
  const int readable = column < request.rows ? job.logits.vocab : 0;
  Scan scan({row_address(job.logits, request, column), readable}, share_of(schedule));
  if (thread() == 0) place_row(job, request, column, shared.row);

  // The last two warps have the fewest tiles to scan.
  if (uniform_warp() == kWarps - 2) {
    if (kFull && job.batch.slots) {
      await_earlier_kernels();
      scan.prefetch();
      const Request slotted = with_slot(job, request);
      if (lane() == 0) shared.slot = slotted.presence == Presence::kLive ? int(slotted.index) : -1;
      read_slot(job, slotted, column, shared.row);
    } else if (lane() == 0) {
      open_without_slot(job, shared.row);
    }
  }
  if (uniform_warp() == kWarps - 1) {
    const Column setting = job.settings[lesser(lane(), kCommonSettingCount - 1)];
    await_earlier_kernels();
    scan.prefetch();
    const Presence presence = read_settings<kFull>(job, request, column, setting, shared.row);
    if (lane() == 0) shared.presence = presence;
  }
  await_earlier_kernels();
  scan.load();
  admit_next_kernel();
  if (TD_RARELY(schedule.may_skip) && uniform_warp() == 0) {
    const int drawn = job.drawn ? job.drawn[request.first_cell + column] : kNoToken;
    const bool is_skipped = drawn != kNoToken || (schedule.skips_rejected && follows_rejection(job, request, column));
    if (is_skipped && lane() == 0) shared.is_skipped = true, shared.drawn = drawn;
  }
  __syncthreads();
  return scan;
}

}  // namespace tokendraw::cuda

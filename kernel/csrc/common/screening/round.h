// Rounds a hidden state to integers, and measures what that leaves out. `Threads` is a `ThreadGroup` whose members can
// combine a value each, with `max(float)` and `sum(double)`.
#pragma once

#include "common/screening/arithmetic.h"

namespace tokendraw::screening {

template <class Threads>
TD_HOST_DEVICE void round_state(const RoundJob& job, int row, Threads threads) {
  const Copy& copy = job.copy;
  float* const state = job.states + int64_t(row) * job.width;
  const auto centred = [&](int column) { return double(state[column]) - copy.mean_state[column]; };
  const auto smoothed = [&](int column) { return centred(column) * copy.column_scales[column]; };
  const auto square = [](double x) { return x * x; };

  float peak = 0;
  double shift = 0, of_mean = 0, of_centred = 0, of_smoothed = 0, of_residual = 0;
  for (int column = threads.index; column < job.width; column += threads.size) {
    state[column] = read_logit(job.hidden[row], job.hidden.dtype, column);
    peak = greater(float(fabs(smoothed(column))), peak);
    shift += centred(column) * copy.mean_row[column];
    of_mean += square(copy.mean_state[column]), of_centred += square(centred(column));
    of_smoothed += square(smoothed(column));
  }
  const float step = greater(threads.max(peak) / kGreatestCode, float(kTiny));
  const double length = sqrt(threads.sum(of_smoothed));

  int8_t* const codes = job.codes + int64_t(row) * 2 * copy.padded_width;
  for (int column = threads.index; column < copy.padded_width; column += threads.size) {
    const double x = column < job.width && length < kHuge ? smoothed(column) : 0;
    const int code = int(rint(x / step)), high = int(rintf(float(code) / kHighUnit));
    codes[column] = int8_t(high), codes[copy.padded_width + column] = int8_t(code - high * kHighUnit);
    of_residual += square(x - double(step) * code);
  }
  const double residual = sqrt(threads.sum(of_residual));

  // The first two lengths add up to at least the state's own.
  const double lengths = sqrt(threads.sum(of_mean)) + sqrt(threads.sum(of_centred)) + length + residual;
  const double size = (*copy.longest + kTiny) * (lengths + kTiny);
  const double offset = threads.sum(shift) + rounding_slack(job.width) * size;
  if (threads.index != 0) return;
  const bool is_bounded = size < kHuge && length < kHuge;  // and neither is NaN
  job.terms[row] = is_bounded ? Terms{float(offset), step, float(length), float(residual)} : Terms{kInfinity};
  if (row == 0) *job.dense_count = 0;
}

}  // namespace tokendraw::screening

// Rounds a hidden state to integers, and measures what that leaves out. `Threads` is a `ThreadGroup` whose members can
// combine their values, with `max(float)` and `sum_each(double[])`.
#pragma once

#include "common/screening/arithmetic.h"

namespace tokendraw::screening {

template <class Threads>
TD_HOST_DEVICE void round_state(const RoundJob& job, int row, Threads threads) {
  const Copy& copy = job.copy;
  float* const state = job.states + int64_t(row) * job.width;
  const auto hidden = [&](int column) { return read_logit(job.hidden[row], job.hidden.dtype, column); };
  const auto centred = [&](int column) { return double(hidden(column)) - copy.mean_state[column]; };
  const auto smoothed = [&](int column) { return centred(column) * copy.column_scales[column]; };
  const auto square = [](double x) { return x * x; };

  enum { kShift, kOfMean, kOfCentred, kOfSmoothed, kOfResidual, kSums };  // all but the first are of squares
  double sums[kSums] = {};
  float peak = 0;
  for (int column = threads.index; column < job.width; column += threads.size) {
    peak = greater(float(fabs(smoothed(column))), peak);
    sums[kShift] += centred(column) * copy.mean_row[column];
    sums[kOfMean] += square(copy.mean_state[column]), sums[kOfCentred] += square(centred(column));
    sums[kOfSmoothed] += square(smoothed(column));
  }
  const float longest = *copy.longest, step = greater(threads.max(peak) / kGreatestCode, float(kTiny));
  const double inverse_step = 1.0 / step;

  int8_t* const codes = job.codes + int64_t(row) * 2 * copy.padded_width;
  for (int column = threads.index; column < copy.padded_width; column += threads.size) {
    const double x = column < job.width && fabs(smoothed(column)) < kHuge ? smoothed(column) : 0;
    const int code = step < kHuge ? int(rint(x * inverse_step)) : 0, high = int(rintf(float(code) / kHighUnit));
    if (column < job.width) state[column] = hidden(column);
    codes[column] = int8_t(high), codes[copy.padded_width + column] = int8_t(code - high * kHighUnit);
    sums[kOfResidual] += square(x - double(step) * code);
  }
  threads.sum_each(sums);
  if (threads.index != 0) return;

  // The first two lengths add up to at least the state's own.
  const double length = sqrt(sums[kOfSmoothed]), residual = sqrt(sums[kOfResidual]);
  const double lengths = sqrt(sums[kOfMean]) + sqrt(sums[kOfCentred]) + length + residual;
  const double size = (longest + kTiny) * (lengths + kTiny), offset = sums[kShift] + rounding_slack(job.width) * size;
  const bool is_bounded = size < kHuge && length < kHuge;  // and neither is NaN
  job.terms[row] = is_bounded ? Terms{float(offset), step, float(length), float(residual)} : Terms{kInfinity};
  if (row == 0) *job.queues[0].words = *job.queues[1].words = 0;
}

}  // namespace tokendraw::screening

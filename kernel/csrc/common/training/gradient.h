// The backward pass of one row. With temperature T, a token's logit has these derivatives:
//
//   of the logprob of id i    ([the token is i] - p) / T, where p is its probability within the kept set, or else 0
//   of the entropy H          -q (ln q + H) / T, where q is its probability in the whole row
//
// and ln q + H = ln 2 * (the row's mean depth - the token's depth). One sweep writes what needs no id. The few tokens
// that are listed or scored are worked out before it, as it may overwrite their logits, and put in afterwards.
#pragma once

#include "common/training/row.h"

namespace tokendraw::training {

// The factors are what multiplies a token's weight.
class RowGradient {
 public:
  // For a row that has mass. `total` is the sum of its logprobs' gradients.
  TD_HOST_DEVICE RowGradient(const GradientJob& job, const TrainingRow& row, int index, float total)
      : inverse_cap_(job.inverse_cap), slope_(job.scale / row.temperature) {
    const float* peaks = peaks_of(job.in, job.measures, index);
    const Mass* masses = masses_of(job.measures, index);
    row_scale_ = LogitScale::at(peaks[kRowMax], row.sharpness);
    kept_scale_ = LogitScale::at(peaks[kKeptMax], row.sharpness);
    kept_factor_ = -total / to_weight(masses[kKeptMass]);
    swept_factor_ = row.is_listed() ? 0.0f : kept_factor_;
    if (is_confident(row, peaks)) rest_weight_ = to_weight(masses[kRestMass]) * kept_weight(peaks[kRestMax]);
    if (job.entropy_gradient) {
      entropy_factor_ = job.entropy_gradient[index] * kLn2 / to_weight(masses[kRowMass]);
      mean_depth_ = RowSums{masses[kRowMass], masses[kRowMoment]}.mean_depth();
    }
  }

  TD_HOST_DEVICE bool sweep_is_zero() const { return swept_factor_ == 0.0f && entropy_factor_ == 0.0f; }

  TD_HOST_DEVICE bool has_cap() const { return inverse_cap_ != 0.0f; }

  // Of a token that is neither listed nor scored.
  template <bool kMayHaveCap = true>
  TD_HOST_DEVICE float swept(float x, bool is_within_edge) const {
    const float depth = row_depth(x);
    return swept<kMayHaveCap>(x, is_within_edge, depth, exp2_portable(-depth));
  }

  // The same in steps, for the CPU to take each over many tokens. Their chain is longer than it looks ahead.
  TD_HOST_DEVICE float row_depth(float x) const { return depth_of(row_scale_, x); }

  template <bool kMayHaveCap = true>
  TD_HOST_DEVICE float swept(float x, bool is_within_edge, float depth, float weight) const {
    const float factor = fmaf(entropy_factor_, depth - mean_depth_, is_within_edge ? swept_factor_ : 0.0f);
    const float gradient = chain<kMayHaveCap>(x, factor * weight);
    return depth < kDeepest ? gradient : 0.0f;
  }

  // Of a kept token whose logprob is not asked for.
  TD_HOST_DEVICE float kept(float x) const { return with_entropy(x, kept_factor_ * kept_weight(x)); }

  // Of one whose logprob has the gradient `own`.
  TD_HOST_DEVICE float scored(float x, float own) const {
    return with_entropy(x,
                        rest_weight_ >= 0.0f ? -kept_factor_ * rest_weight_ : fmaf(kept_factor_, kept_weight(x), own));
  }

 private:
  // A logit that a matrix product gave again may have rounded to just above the maximum.
  TD_HOST_DEVICE static float depth_of(LogitScale scale, float x) { return greater(scale.depth(x), 0.0f); }

  TD_HOST_DEVICE float kept_weight(float x) const {
    const float depth = depth_of(kept_scale_, x);
    return depth < kDeepest ? exp2_portable(-depth) : 0.0f;
  }

  TD_HOST_DEVICE float with_entropy(float x, float of_logprobs) const {
    return x > -kInfinity ? swept(x, false) + chain(x, of_logprobs) : 0.0f;
  }

  // From the gradient of a tempered logit to that of z.
  template <bool kMayHaveCap = true>
  TD_HOST_DEVICE float chain(float x, float gradient) const {
    const float tanh = x * inverse_cap_;
    return gradient * slope_ * (kMayHaveCap ? fmaf(-tanh, tanh, 1.0f) : 1.0f);
  }

  float inverse_cap_, slope_;
  LogitScale row_scale_, kept_scale_;
  float kept_factor_, swept_factor_, entropy_factor_ = 0.0f, mean_depth_ = 0.0f;
  float rest_weight_ = -1.0f;  // known only in a confident row
};

constexpr int kPartialSums = 32;
using PartialSums = double[kPartialSums];

// The gradients of a row's logprobs. Their sums are in double precision, because the row's total and one id's share
// cancel: to nothing, if that id is all that is kept.
struct Upstream {
  const Inputs& in;
  const TrainingRow& row;
  const float* peaks;
  const Mass* masses;
  const float* cells;

  // Padding and -inf are constants, whose gradients a loss may well give as NaN.
  TD_HOST_DEVICE double operator[](int cell) const {
    return row.scored[cell] >= 0 && logprob_of(in, row, peaks, masses, cell) > -kInfinity ? cells[cell] : 0.0f;
  }

  // Cell i goes to partial sum i % kPartialSums, so the order of the sum does not depend on the number of threads.
  TD_HOST_DEVICE float total(ThreadGroup threads, PartialSums& partial) const {
    const int parts = lesser(row.scored.count, kPartialSums);
    for (int part = threads.index; part < parts; part += threads.size) {
      double sum = 0;
      for (int i = part; i < row.scored.count; i += kPartialSums) sum += (*this)[i];
      partial[part] = sum;
    }
    threads.sync();
    double sum = 0;
    for (int part = 0; part < parts; ++part) sum += partial[part];
    return float(sum);
  }

  // Of all the cells that have the id in cell `first`.
  TD_HOST_DEVICE float sum_over_repeats(int first) const {
    double sum = (*this)[first];
    for (int i = first + 1; i < row.scored.count && row.scored.repeats(i); ++i) sum += (*this)[i];
    return float(sum);
  }
};

// Calls `visit(i, id)` for this thread's share of the distinct ids that the row has a column for.
template <class Visit>
TD_HOST_DEVICE void for_each_distinct(const TrainingRow& row, IdList ids, ThreadGroup threads, Visit visit) {
  for (int i = threads.index; i < ids.count; i += threads.size) {
    if (row.has_column_for(ids[i]) && !ids.repeats(i)) visit(i, ids[i]);
  }
}

// `Sweep` is the device's loops over a row of the output:
//   void write(row, gradient, char* out)                 `swept` for each token
//   void clear(char* out, Dtype, int begin, int end)     zeros
template <class Sweep>
TD_HOST_DEVICE void differentiate_row(const GradientJob& job, int index, ThreadGroup threads, Sweep& sweep,
                                      PartialSums& partial) {
  const TrainingRow row(job.in, index);
  char* const out = job.out[index];
  const Mass* masses = masses_of(job.measures, index);
  if (!masses[kKeptMass]) return sweep.clear(out, row.dtype, 0, job.out.width);

  const Upstream upstream{job.in, row, peaks_of(job.in, job.measures, index), masses,
                          job.logprob_gradient + row.scored.first};
  const RowGradient gradient(job, row, index, upstream.total(threads, partial));
  const IdList listed = row.is_listed() ? row.listed : IdList{};
  float* const of_listed = job.scratch + row.listed.first + row.scored.first;
  float* const of_scored = of_listed + row.listed.count;
  for_each_distinct(row, listed, threads, [&](int i, int64_t id) { of_listed[i] = gradient.kept(row.logit(id)); });
  for_each_distinct(row, row.scored, threads, [&](int i, int64_t id) {
    const float x = row.logit(id), own = upstream.sum_over_repeats(i);
    of_scored[i] = job.in.keeps_scored || row.keeps(id, x) ? gradient.scored(x, own) : gradient.swept(x, false);
  });
  threads.sync();

  if (!gradient.sweep_is_zero()) sweep.write(row, gradient, out);
  sweep.clear(out, row.dtype, gradient.sweep_is_zero() ? 0 : row.tokens, job.out.width);

  const auto put_in = [&](IdList ids, const float* values) {
    threads.sync();
    for_each_distinct(row, ids, threads,
                      [&](int i, int64_t id) { write_logit(out, row.dtype, int(id - row.first_id), values[i]); });
  };
  put_in(listed, of_listed);
  put_in(row.scored, of_scored);
}

}  // namespace tokendraw::training

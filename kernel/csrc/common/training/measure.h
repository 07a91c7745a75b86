// The forward pass of one row: its peaks, then its masses relative to them, then logprobs and entropy. The sums are the
// sampler's two, from common/arithmetic.h, and so the bits are too.
//
// `Threads` is a `ThreadGroup` whose members can combine a value each, with `max(float)` and `sum(Mass)`.
// `Scan` is the device's loops over the row. Each answer is this thread's part:
//   Maxima find_maxima(row, bool with_sums)    comes first
//   RowSums sums(row, scale)                   of every allowed token, by chunks
//   Mass mass_within_edge(row, scale)          by tokens
//   void ban(row)                              before those two are asked about a row with a `banned` column
#pragma once

#include "common/request.h"
#include "common/training/row.h"

namespace tokendraw::training {

struct Maxima {
  float all = -kInfinity;        // +inf if a logit is NaN, even a masked one
  float elsewhere = -kInfinity;  // outside the chunk that holds the row's target
};

// A row of nothing but padding is absent, whatever else it holds.
template <class Threads>
TD_HOST_DEVICE Presence presence_of(const Inputs& in, const TrainingRow& row, Threads threads) {
  int64_t greatest = row.scored.count ? -1 : 0;
  for (int i = threads.index; i < row.scored.count; i += threads.size) greatest = greater(greatest, row.scored[i]);
  const float greatest_id = threads.max(float(greatest));  // exact within any vocabulary
  if (greatest_id < 0) return Presence::kAbsent;
  const bool lists_unknown_id = row.listed.count && row.listed[row.listed.count - 1] >= in.vocab;
  const bool is_tempered = row.temperature >= kLeastTemperature && row.temperature < kInfinity;
  return greatest_id < float(in.vocab) && !lists_unknown_id && is_tempered ? Presence::kLive : Presence::kInvalid;
}

// This thread's part of the greatest logit of the rest. With an edge, that token may turn out not to be kept.
TD_HOST_DEVICE float own_rest_max(const TrainingRow& rest, Maxima maxima, ThreadGroup threads) {
  float max = rest.is_listed() ? -kInfinity : maxima.elsewhere;
  const int count = rest.is_listed() ? rest.listed.count : rest.banned != kNoToken ? kChunk : 0;
  for (int i = threads.index; i < count; i += threads.size) {
    const int64_t id = rest.is_listed() ? rest.listed[i] : rest.first_id + chunk_of(rest.banned) * kChunk + i;
    max = greater(max, rest.logit(id));
  }
  return max;
}

template <class Threads>
TD_HOST_DEVICE void write_peaks(const Inputs& in, const TrainingRow& row, Maxima maxima, Threads threads,
                                float* peaks) {
  const float row_max = threads.max(maxima.all);
  const float rest_max = threads.max(own_rest_max(row.without_target(), maxima, threads));
  if (threads.index == 0) {
    float kept_max = row_max;  // top-k, top-p and min-p all keep the best token
    if (row.is_listed()) {
      const bool keeps_target = row.scored.count == 1 && (in.keeps_scored || row.listed.contains(row.scored[0]));
      kept_max = keeps_target ? greater(rest_max, row.logit(row.scored[0])) : rest_max;
    }
    peaks[kRowMax] = row_max, peaks[kKeptMax] = kept_max, peaks[kRestMax] = rest_max;
  }
  for (int i = threads.index; i < row.scored.count; i += threads.size) {
    peaks[kScoredLogits + i] = row.logit(row.scored[i]);
  }
}

TD_HOST_DEVICE Status status_from(const Inputs& in, const float* peaks) {
  if (peaks[kRowMax] == kInfinity) return Status::kNonFinite;
  if (peaks[kRowMax] == -kInfinity) return Status::kEmpty;
  if (in.keeps_scored && peaks[kScoredLogits] == -kInfinity) return Status::kBadSetting;
  return peaks[kKeptMax] == -kInfinity ? Status::kEmpty : Status::kOk;
}

// This thread's part of the mass of a row's kept set. A token that another shard has weighs nothing here.
template <class Scan>
TD_HOST_DEVICE Mass own_kept_mass(const Inputs& in, const TrainingRow& row, float max, ThreadGroup threads,
                                  Scan& scan) {
  const LogitScale scale = LogitScale::at(max, row.sharpness);
  if (row.is_whole()) return scan.sums(row, scale).mass;
  Mass mass = row.is_listed() ? 0 : scan.mass_within_edge(row, scale);
  for (int i = threads.index; row.is_listed() && i < row.listed.count; i += threads.size) {
    if (!row.listed.repeats(i)) mass += token_mass(scale, row.logit(row.listed[i]));
  }
  if (in.keeps_scored && threads.index == 0) {
    const float x = row.logit(row.scored[0]);
    if (!row.keeps(row.scored[0], x)) mass += token_mass(scale, x);
  }
  return mass;
}

template <class Threads, class Scan>
TD_HOST_DEVICE void write_masses(const Inputs& in, const TrainingRow& row, const float* peaks, bool with_sums,
                                 Threads threads, Scan& scan, Mass* masses) {
  RowSums sums{};
  if (with_sums) {
    sums = scan.sums(row, LogitScale::at(peaks[kRowMax], row.sharpness));
    sums = {threads.sum(sums.mass), threads.sum(sums.moment)};
  }
  const Mass kept = row.is_whole() ? sums.mass : threads.sum(own_kept_mass(in, row, peaks[kKeptMax], threads, scan));
  Mass of_rest = 0;
  if (is_confident(row, peaks) && peaks[kRestMax] > -kInfinity) {
    const TrainingRow rest = row.without_target();
    if (rest.banned != kNoToken && !rest.is_listed()) scan.ban(rest);
    of_rest = threads.sum(own_kept_mass(in, rest, peaks[kRestMax], threads, scan));
  }
  if (threads.index != 0) return;
  masses[kRowMass] = sums.mass, masses[kRowMoment] = sums.moment, masses[kKeptMass] = kept, masses[kRestMass] = of_rest;
}

// A row that is absent or has failed reports zeros. It has no mass, by which the backward pass knows it.
template <class Threads, class Scan>
TD_HOST_DEVICE void measure_row(const MeasureJob& job, int index, Threads threads, Scan& scan) {
  const Inputs& in = job.in;
  const TrainingRow row(in, index);
  float* const peaks = peaks_of(in, job.out, index);
  Mass* const masses = masses_of(job.out, index);
  const auto does = [&](Phase phase) { return job.phase == Phase::kAll || job.phase == phase; };
  const bool with_sums = does(Phase::kMasses) && (row.is_whole() || job.out.entropy);
  const Presence presence = presence_of(in, row, threads);
  const bool is_live = presence == Presence::kLive;

  const Maxima maxima = is_live && job.phase != Phase::kReport ? scan.find_maxima(row, with_sums) : Maxima{};
  if (does(Phase::kPeaks)) write_peaks(in, row, maxima, threads, peaks);
  threads.sync();

  const Status status = is_live                          ? status_from(in, peaks)
                        : presence == Presence::kInvalid ? Status::kBadSetting
                                                         : Status::kOk;
  const bool is_good = is_live && status == Status::kOk;
  if (does(Phase::kMasses) && is_good) write_masses(in, row, peaks, with_sums, threads, scan, masses);
  for (int i = threads.index; i < kMassCount && !is_good; i += threads.size) masses[i] = 0;
  threads.sync();

  if (!does(Phase::kReport)) return;
  for (int i = threads.index; i < row.scored.count; i += threads.size) {
    job.out.logprob[row.scored.first + i] = is_good ? logprob_of(in, row, peaks, masses, i) : 0.0f;
  }
  if (threads.index != 0) return;
  job.out.status[index] = int(status);
  if (job.out.entropy) job.out.entropy[index] = is_good ? RowSums{masses[kRowMass], masses[kRowMoment]}.entropy() : 0;
}

}  // namespace tokendraw::training

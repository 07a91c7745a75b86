// The CPU's loops for common/training/.
#include "common/training/gradient.h"
#include "common/training/measure.h"
#include "cpu/api.h"
#include "cpu/threads.h"
#include "cpu/values.h"

namespace tokendraw::cpu {
namespace {

using training::TrainingRow;

// The `Scan` of measure.h and the `Sweep` of gradient.h.
class TrainingLoops {
 public:
  bool with_moment = false;

  training::Maxima find_maxima(const TrainingRow& row, bool) {
    if (!raw_.load({row.data, row.dtype, row.tokens})) return {kInfinity};
    if (row.mask) ban(row);
    training::Maxima maxima{values(row).max()};
    const int skipped = row.target_chunk();
    for (int chunk = 0; chunk < raw_.chunks(); ++chunk) {
      if (chunk != skipped) maxima.elsewhere = greater(maxima.elsewhere, values(row).maxima()[chunk]);
    }
    return maxima;
  }

  void ban(const TrainingRow& row) { allowed_.load_allowed(row, raw_); }

  RowSums sums(const TrainingRow& row, LogitScale scale) const {
    const bool is_wanted = with_moment && row.banned == kNoToken;
    return is_wanted ? values(row).row_sums(scale) : RowSums{values(row).row_mass(scale), 0};
  }

  Mass mass_within_edge(const TrainingRow& row, LogitScale scale) const {
    Mass mass = 0;
    values(row).for_each_at_least(row.floor(), [&](int column, float x) {
      if (row.is_within_edge(column, x)) mass += token_mass(scale, x);
    });
    return mass;
  }

  // A span at a time, in loops that the compiler vectorises.
  void write(const TrainingRow row, const training::RowGradient gradient, char* out) const {
    for (int first = 0; first < row.tokens; first += simd::kSpan) {
      const int count = lesser(simd::kSpan, row.tokens - first), offset = first * size_of(row.dtype);
      float x[simd::kSpan], depths[simd::kSpan], weights[simd::kSpan];
      simd::loops().widen({row.data + offset, row.dtype, count}, x);
      for (int i = 0; row.mask && i < count; i += kChunk) apply_mask(row.allowed_bits(chunk_of(first + i)), x + i);
      for (int i = 0; i < count; ++i) depths[i] = gradient.row_depth(x[i]);
      for (int i = 0; i < count; ++i) weights[i] = exp2_portable(-depths[i]);
      for (int i = 0; i < count; ++i) {
        x[i] = gradient.swept(x[i], row.is_within_edge(first + i, x[i]), depths[i], weights[i]);
      }
      for (int i = 0; i < count; ++i) write_logit(out + offset, row.dtype, i, x[i]);
    }
  }

  void clear(char* out, Dtype dtype, int begin, int end) const {
    memset(out + begin * size_of(dtype), 0, size_t(end - begin) * size_of(dtype));
  }

 private:
  const Values& values(const TrainingRow& row) const { return row.has_bans() ? allowed_ : raw_; }

  Values raw_, allowed_;
};

void measure(const training::MeasureJob& job, int index, TrainingLoops& loops) {
  loops.with_moment = job.out.entropy;
  training::measure_row(job, index, OneThread(), loops);
}

void differentiate(const training::GradientJob& job, int index, TrainingLoops& loops) {
  training::PartialSums partial;
  training::differentiate_row(job, index, ThreadGroup::alone(), loops, partial);
}

}  // namespace

void run(const training::MeasureJob& job, int threads) {
  spread(fastest<measure>(), job, job.in.rows, int64_t(job.in.rows) * job.in.tokens, threads);
}

void run(const training::GradientJob& job, int threads) {
  spread(fastest<differentiate>(), job, job.in.rows, int64_t(job.in.rows) * job.in.tokens, threads);
}

}  // namespace tokendraw::cpu

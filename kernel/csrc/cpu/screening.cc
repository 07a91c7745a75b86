// The CPU's side of common/screening/. Products are spread over threads by blocks of tokens, and the rest by rows.
#include <algorithm>
#include <variant>

#include "common/open_row.h"
#include "common/screening/deepen.h"
#include "common/screening/round.h"
#include "cpu/api.h"
#include "cpu/filter.h"
#include "cpu/threads.h"

namespace tokendraw::cpu {
namespace {

using namespace screening;

constexpr int kBlockTokens = 4 * kChunk;  // their weights stay in the L2 cache from one row to the next
constexpr int kWeightsPerLogit = 8;       // `spread` counts work in the sampler's logits, and a weight costs less

// A row of the weight in float32.
class Widened {
 public:
  const float* of(const Product& product, int id) {
    if (product.weight.dtype == Dtype::kF32) return reinterpret_cast<const float*>(product.weight[id]);
    buffer_.resize(ceil_div(product.width, simd::kSpan) * simd::kSpan);
    simd::loops().widen({product.weight[id], product.weight.dtype, product.width}, buffer_.data());
    return buffer_.data();
  }

 private:
  std::vector<float> buffer_;
};

template <int kCount>
float tree_sum(const float (&terms)[kCount]) {
  float pairs[kCount / 2];
  for (int i = 0; i < kCount / 2; ++i) pairs[i] = terms[2 * i] + terms[2 * i + 1];
  if constexpr (kCount == 2) {
    return pairs[0];
  } else {
    return tree_sum(pairs);
  }
}

float exact_logit(const Product& product, int row, int id, const float* weights) {
  const float* state = product.states + int64_t(row) * product.width;
  float partial[kPartialSums] = {};
  const auto add = [&](int first, int count) {
    for (int i = 0; i < count; ++i) partial[i] = fmaf(weights[first + i], state[first + i], partial[i]);
  };
  const int rest = product.width % kPartialSums;
  for (int first = 0; first < product.width - rest; first += kPartialSums) add(first, kPartialSums);
  add(product.width - rest, rest);
  return with_bias(product, id, tree_sum(partial));
}

// The `Threads` of bounded_row.h.
struct SettlingThread : OneThread {
  Widened& widened;

  template <class ValueAt>
  float reached_by(int n, int count, ValueAt value_at) const {
    std::vector<float> piles(lesser(count, kPiles), -kInfinity);
    for (int i = 0; i < count; ++i) piles[i % kPiles] = greater(piles[i % kPiles], value_at(i));
    return cpu::nth_greatest(piles, n, LogitScale::kLowest);
  }

  template <class ValueAt>
  float nth_greatest(int n, int count, ValueAt value_at, float, float) const {
    std::vector<float> values(count);
    for (int i = 0; i < count; ++i) values[i] = value_at(i);
    return cpu::nth_greatest(values, n, LogitScale::kLowest);
  }

  static void await_bounds() {}
  static void expect(const void*) {}

  void compute(const Product& product, int row, Ranked* entries, int count) const {
    for (int i = 0; i < count; ++i) {
      const int id = ranked_id(entries[i]);
      entries[i] = ranked(exact_logit(product, row, id, widened.of(product, id)), id);
    }
  }

  static void raise(Mark* marks, int id, Mark mark) { marks[id] = greater(marks[id], mark); }
  static float rough_exp2(float x) { return exp2_portable(x); }
  static void fence() {}  // `add` is one

  template <class T>
  static T add(T* total, T amount) {
    return __atomic_fetch_add(total, amount, __ATOMIC_ACQ_REL);
  }
};

void round_row(const RoundJob& job, int row, std::monostate&) { round_state(job, row, OneThread()); }

// Of a chunk's tokens with one state.
void integer_dots(const int8_t* tokens, int count, const int16_t* state, int width, float* dots) {
  for (int token = 0; token < count; ++token) {
    const int8_t* codes = tokens + int64_t(token) * width;
    int64_t total = 0;
    for (int first = 0; first < width; first += kMostColumnsInInt32) {
      int32_t sum = 0;
      for (int i = first; i < lesser(first + kMostColumnsInInt32, width); ++i) sum += int16_t(codes[i]) * state[i];
      total += sum;
    }
    dots[token] = float(total);
  }
}

void bound_block(const BoundJob& job, int block, std::vector<int16_t>& state) {
  const Copy& copy = job.rounded.copy;
  const int width = copy.padded_width, end = lesser((block + 1) * kBlockTokens, job.tokens);
  state.resize(width);
  for (int64_t row = 0; row < job.rounded.rows; ++row) {
    const int8_t *high = job.rounded.codes + row * 2 * width, *low = high + width;
    std::transform(high, low, low, state.begin(), [](int high, int low) { return high * kHighUnit + low; });
    for (int first = block * kBlockTokens; first < end; first += kChunk) {
      const int count = lesser(kChunk, end - first);
      float bounds[kChunk];
      integer_dots(copy.codes + int64_t(first) * width, count, state.data(), width, bounds);
      for (int i = 0; i < count; ++i) bounds[i] = upper_bound(copy.terms[first + i], job.rounded.terms[row], bounds[i]);
      std::fill(bounds + count, bounds + kChunk, -kInfinity);
      const Bounds out = job.bounds.of_row(row);
      const float max = out.maxima[chunk_of(first)] = *std::max_element(bounds, bounds + kChunk);
      for (int i = 0; i < kChunk; ++i) out.gaps[chunk_of(first)].of[i] = gap_below(max, bounds[i]);
    }
  }
}

void settle(const SettleJob& job, int cell, Widened& widened) {
  const SettlingThread thread{{}, widened};
  const int column = cell % job.draw.batch.columns;
  const Request request = locate(job.draw, cell / job.draw.batch.columns);
  SharedState shared;
  shared.presence = open_row(job.draw, request, column, shared.row);
  shared.index = int(request.first_row) + column;
  settle_cell(job, cell, thread, shared);
}

void deepen_part(const DeepenJob& job, int part, Widened& widened) {
  Part shared;
  for (int i = 0; i < job.doubts.size(); ++i)
    deepen(job, job.doubts[i], part, Part::least_in_row(job), SettlingThread{{}, widened}, shared);
}

void dense(const DenseJob& job, int block, Widened& widened) {
  const Product& product = job.product;
  for (int id = block * kBlockTokens; id < lesser((block + 1) * kBlockTokens, product.tokens); ++id) {
    const float* weights = widened.of(product, id);
    for (int i = 0; i < job.size(); ++i) {
      product.logits[int64_t(job.row(i)) * product.tokens + id] = exact_logit(product, job.row(i), id, weights);
    }
  }
}

int64_t work_of(int rows, int tokens, int width) { return int64_t(rows) * tokens * width / kWeightsPerLogit; }

}  // namespace

void run(const RoundJob& job, int threads) {
  spread(fastest<round_row>(), job, job.rows, int64_t(job.rows) * job.width, threads);
}

void run(const BoundJob& job, int threads) {
  const int64_t work = work_of(job.rounded.rows, job.tokens, job.rounded.width);
  spread(fastest<bound_block>(), job, ceil_div(job.tokens, kBlockTokens), work, threads);
}

void run(const SettleJob& job, int threads) {
  spread(fastest<settle>(), job, job.cells(), int64_t(job.cells()) * job.draw.logits.vocab, threads);
}

void run(const DeepenJob& job, int threads) {
  const Product& product = job.dense.product;
  const int doubts = job.doubts.size(), parts = doubts ? Part::least_in_row(job) : 0;
  spread(fastest<deepen_part>(), job, parts, work_of(doubts, product.tokens, product.width), threads);
}

void run(const DenseJob& job, int threads) {
  const Product& product = job.product;
  const int blocks = job.size() ? ceil_div(product.tokens, kBlockTokens) : 0;
  spread(fastest<dense>(), job, blocks, work_of(job.size(), product.tokens, product.width), threads);
}

}  // namespace tokendraw::cpu

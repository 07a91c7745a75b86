// The screened head's work, as the CPU and the GPU both receive it. docs/screened-head.md has the proof.
//
//   round     each hidden state becomes integers
//   bound     their products with the weight's one-byte copy give an upper bound on every logit
//   settle    in each row, the tokens that can matter get their exact logits, and one of them wins
//   deepen    many more do, in a row whose winner is close to the edge of top-p's nucleus
//   dense     and all do, in a row for which that is not enough
//
// The sampler then finishes the call. It reads only the rows that have no winner yet, or more to report.
#pragma once

#include "common/job.h"
#include "common/screening/bounds.h"

namespace tokendraw::screening {

struct Rows {
  const char* data;
  Dtype dtype;
  int64_t stride;  // in bytes

  TD_HOST_DEVICE const char* operator[](int64_t row) const { return data + row * stride; }
};

// The logits that `states`, `weight` and `bias` define.
struct Product {
  const float* states;  // [rows, width]
  Rows weight, bias;    // a row of `bias` is one number; its data is null if there is none
  int rows, tokens, width;
  float* logits;  // [rows, tokens]
};

// A state's integers run to this either way, so that each is two signed bytes: high * kHighUnit + low.
constexpr int kHighUnit = 128, kGreatestCode = INT8_MAX * kHighUnit;
constexpr int kMostColumnsInInt32 = INT32_MAX / (INT8_MAX * kGreatestCode) / 64 * 64;  // their products' sum fits one

// What a bound needs of a token, and of a state, besides their integers.
struct alignas(16) Terms {
  float offset;
  float step;      // what an integer is worth
  float length;    // of a token's rounded vector, or of a state's unrounded one
  float residual;  // the length of what rounding left out
};

// Rows or cells that one stage leaves to a later one.
struct Queue {
  uint32_t* words;  // their count, and then each of them

  TD_HOST_DEVICE int size() const { return int(words[0]); }
  TD_HOST_DEVICE int operator[](int i) const { return int(words[1 + i]); }

  template <class Threads>
  TD_HOST_DEVICE void push(int item) const {
    words[1 + Threads::add(words, 1u)] = item;
  }
};

// A `Copy` of tokendraw_kernel/screening/copy.py.
struct Copy {
  const int8_t* codes;  // [tokens, padded_width]
  const Terms* terms;
  const float *mean_row, *mean_state, *column_scales;
  const float* longest;  // of the tokens' vectors
  int padded_width;
};

struct RoundJob {
  Rows hidden;
  Copy copy;
  int rows, width;
  float* states;    // [rows, width]
  int8_t* codes;    // [rows, 2, padded_width]: the high bytes, then the low ones
  Terms* terms;     // an offset of +inf says that the row has no bounds
  Queue queues[2];  // to be emptied
};

// The CPU's. The GPU has this stage in Triton, for its tensor cores.
struct BoundJob {
  RoundJob rounded;
  int tokens;
  Bounds bounds;
};

// With no queue, every row.
struct DenseJob {
  Product product;
  Queue rows;

  TD_HOST_DEVICE int size() const { return rows.words ? rows.size() : product.rows; }
  TD_HOST_DEVICE int row(int i) const { return rows.words ? rows[i] : i; }
};

struct SettleJob {
  DenseJob dense;
  Queue doubts;  // of cells
  Bounds bounds;
  const Terms* terms;           // of the states
  const float* usual_residual;  // the tokens' median
  int32_t* drawn;               // for the sampler's `Job::drawn`
  char* scratch;                // see scratch.h
  Job draw;                     // what the sampler will be asked

  TD_HOST_DEVICE int cells() const { return draw.batch.requests * draw.batch.columns; }
};

struct DeepenJob : SettleJob {};

}  // namespace tokendraw::screening

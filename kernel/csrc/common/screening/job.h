// The screened head's work, as the CPU and the GPU both receive it. docs/screened-head.md has the proof.
//
//   round     each hidden state becomes integers
//   bound     their products with the weight's one-byte copy give an upper bound on every logit
//   settle    in each row, exact logits replace the bounds of the tokens that can matter
//   dense     and all the bounds, in a row for which a few will not do
//
// The sampler then takes those rows like any others.
#pragma once

#include "common/job.h"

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

// What a bound needs of a token, and of a state, besides their integers.
struct alignas(16) Terms {
  float offset;
  float step;      // what an integer is worth
  float length;    // of a token's rounded vector, or of a state's unrounded one
  float residual;  // the length of what rounding left out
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
  float* states;  // [rows, width]
  int8_t* codes;  // [rows, 2, padded_width]: the high bytes, then the low ones
  Terms* terms;   // an offset of +inf says that the row has no bounds
  uint32_t* dense_count;
};

// The CPU's. The GPU has this stage in Triton, for its tensor cores.
struct BoundJob {
  RoundJob rounded;
  int tokens;
  float* logits;  // [rows, tokens]
  float* maxima;  // [rows, chunks]
};

// With no list, every row.
struct DenseJob {
  Product product;
  uint32_t* count;
  int32_t* rows;

  TD_HOST_DEVICE int size() const { return rows ? int(*count) : product.rows; }
  TD_HOST_DEVICE int row(int i) const { return rows ? rows[i] : i; }
};

// What one cell of a request needs while it settles.
struct Scratch {
  Ranked* list;       // the settled tokens, with their processed values
  float* maxima;      // no token of a chunk has a greater processed value
  uint32_t* settled;  // a bit for each token
  int32_t* opened;    // the chunks that a round looks into
  Mark* marks;        // only with slots

  // A row is settled by one thread or CTA, and made dense by all of them. The least is for tiny vocabularies.
  TD_HOST_DEVICE static int capacity(int vocab) { return greater(vocab / 16, 64); }

  TD_HOST_DEVICE static int64_t bytes(int vocab, bool has_slots) {
    const int64_t words = 2 * capacity(vocab) + ceil_div(vocab, kChunk) * (3 + (has_slots ? kChunk / 4 : 0));
    return (words + 1) / 2 * sizeof(Ranked);
  }

  TD_HOST_DEVICE Scratch(char* memory, int vocab) {
    const int chunks = ceil_div(vocab, kChunk);
    list = reinterpret_cast<Ranked*>(memory);
    maxima = reinterpret_cast<float*>(list + capacity(vocab));
    settled = reinterpret_cast<uint32_t*>(maxima + chunks);
    opened = reinterpret_cast<int32_t*>(settled + chunks);
    marks = reinterpret_cast<Mark*>(opened + chunks);
  }
};

struct SettleJob {
  Job draw;  // what the sampler will be asked
  DenseJob dense;
  const Terms* terms;   // of the states
  const float* maxima;  // [rows, chunks], of the bounds
  char* scratch;

  TD_HOST_DEVICE int cells() const { return draw.batch.requests * draw.batch.columns; }
};

}  // namespace tokendraw::screening

// One call, as the CPU and the GPU both receive it: raw pointers and sizes that Python has checked.
#pragma once

#include <string_view>

#include "common/history.h"
#include "common/outputs.h"
#include "common/tensors.h"
#include "generated/definitions.h"

namespace tokendraw {

// Which stages a job runs. Only the code that composes them looks at it: cpu/tasks.h and cuda/kernels/.
enum class Task : int32_t { kSample, kVerify, kScore, kRenorm };
constexpr std::string_view kTaskNames[] = {"sample", "verify", "score", "renorm"};

struct Matrix {
  const char* data;
  Dtype dtype;
  int64_t rows;
  int64_t stride;  // in bytes
  int vocab;
};

// A bit for each token, set if it is allowed.
struct Mask {
  const uint32_t* data;
  int64_t stride;  // in words
  int words;
};

struct Batch {
  int requests, columns;
  int rows_per_request;  // `columns` if each candidate has a row of logits, else 1
  Integers ids;          // [requests, columns]: the candidates to verify, or the tokens to score
  Integers parents;      // [requests, columns]: makes the candidates a tree
  Integers row_starts;   // [requests + 1]: packs requests of unequal length
  Integers slots;        // [requests]: where each one's settings and history are in the pool
};

// Which rows keep only their best token.
enum class Greedy : int32_t { kBySettings, kAlways, kNever };

// What a job with slots does to them after its draws: nothing, note which requests failed, or append their tokens.
enum class Commit : uint8_t { kNothing, kFailures, kTokens };

struct Options {
  FilterOrder order;
  Greedy greedy;
  bool processed;          // ranks and top logprobs come from the final distribution, not the model's own
  bool report_on_request;  // the outputs' widths are only the most that a slot may ask for
  bool has_rare_columns;   // a rare setting is a tensor, or a number other than its default
  Commit commit;
};

struct Job {
  Task task;
  Matrix logits;
  Mask mask;
  Batch batch;
  Options options;
  Pool pool;
  Outputs out;
  const int32_t* drawn;            // [requests, columns]: the tokens that a screened head has found, or else kNoToken
  Column settings[kSettingCount];  // last, because few jobs read the rare ones at its end

  // Whether a row's values may differ from its logits.
  TD_HOST_DEVICE bool may_edit() const { return mask.data || batch.slots || options.has_rare_columns; }

  // Whether the whole kept set matters, or only the token drawn from it.
  TD_HOST_DEVICE bool needs_kept_set() const { return out.logprob || out.kept_count || out.probs; }
};

struct CommitJob {
  Pool pool;
  int requests, columns;
  Integers slots, lengths;
  Integers tokens;  // absent: only note which requests failed
  Integers status;  // absent: use what was noted
};

}  // namespace tokendraw

// What the CPU offers the bindings.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/install.h"
#include "common/job.h"
#include "common/screening/job.h"
#include "common/training/job.h"

namespace tokendraw::cpu {

void run(const Job& job, int threads);
void run(const training::MeasureJob& job, int threads);
void run(const training::GradientJob& job, int threads);
void run(const screening::RoundJob& job, int threads);
void run(const screening::BoundJob& job, int threads);
void run(const screening::SettleJob& job, int threads);
void run(const screening::DeepenJob& job, int threads);
void run(const screening::DenseJob& job, int threads);
void commit(const CommitJob& job);

// The instruction sets that this processor has vector loops for, best first. All give the same bits, so only tests and
// benchmarks have reason to use another.
std::vector<std::string> instruction_sets();
std::string instruction_set();
void use_instruction_set(const std::string& name);

// Token ids, all within the vocabulary.
struct Ids {
  const int64_t* data;
  int64_t count;

  const int64_t* begin() const { return data; }
  const int64_t* end() const { return data + count; }
};

// What a request brings to its slot, besides the settings that are read for each row. The names are those of
// `SamplingParams`, but the two biases come as their ids and their values, and banned sequences of one token come
// apart from the others. What is left out is off.
// clang-format off
#define TD_ADMISSION_FIELDS(X)                           \
  X(Ids,                        prompt_ids)              \
  X(Ids,                        output_ids)              \
  X(std::optional<FilterOrder>, filter_order)            \
  X(std::optional<Ids>,         allowed_token_ids)       \
  X(Ids,                        banned_token_ids)        \
  X(Ids,                        begin_banned_token_ids)  \
  X(std::vector<Ids>,           banned_sequences)        \
  X(Ids,                        lone_banned_ids)         \
  X(int32_t,                    no_repeat_ngram_size)    \
  X(int64_t,                    min_tokens)              \
  X(Ids,                        stop_token_ids)          \
  X(Ids,                        logit_bias)              \
  X(std::vector<float>,         logit_bias_values)       \
  X(std::vector<Ids>,           sequence_bias)           \
  X(std::vector<float>,         sequence_bias_values)    \
  X(std::optional<float>,       repetition_penalty)      \
  X(float,                      frequency_penalty)       \
  X(float,                      presence_penalty)        \
  X(int32_t,                    penalty_window)          \
  X(float,                      dry_multiplier)          \
  X(float,                      dry_base)                \
  X(int32_t,                    dry_allowed_length)      \
  X(std::optional<int32_t>,     dry_window)              \
  X(Ids,                        dry_breaker_ids)         \
  X(std::optional<int32_t>,     thinking_budget)         \
  X(Ids,                        thinking_start_ids)      \
  X(Ids,                        thinking_end_ids)        \
  X(std::optional<int16_t>,     logprobs)                \
  X(std::optional<int16_t>,     max_kept)
// clang-format on

struct Admission {
  int vocab;
#define TD_DECLARE(type, name) type name{};
  TD_ADMISSION_FIELDS(TD_DECLARE)
#undef TD_DECLARE
  RareSettings rare = RareSettings::defaults();

  Penalties penalties() const {
    const float repetition = repetition_penalty.value_or(1.0f);
    return {repetition, float(lesser(1.0 / repetition, double(FLT_MAX))), frequency_penalty, presence_penalty};
  }

  int32_t window() const { return penalties().any() ? penalty_window : 0; }

  // Whether every row has to look at the history's order. With a window, only those after drafts do.
  bool reads_order() const {
    return !banned_sequences.empty() || !sequence_bias.empty() || no_repeat_ngram_size || dry_multiplier != 0.0f ||
           thinking_budget;
  }

  bool keeps_order() const { return reads_order() || window(); }
};

// A slot's per-token tables, as the entry that most tokens have and the tokens that have another.
struct TablesImage {
  uint32_t background;
  std::vector<OwnEntry> entries;
  std::vector<Bias> biases;
};

// The start of a slot's memory for the history's order, up to the last id so far.
struct OrderImage {
  std::string bytes;
  size_t rules_offset;
};

// All but `order`, whose memory does not exist yet.
SlotRules encode_rules(const Admission& request);
// Nothing if no step would read them.
std::optional<TablesImage> encode_tables(const Admission& request, const SlotRules& rules);
OrderImage encode_order(const Admission& request);

}  // namespace tokendraw::cpu

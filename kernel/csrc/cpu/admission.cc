// Encodes a new request's history, bias and bans on the host, as common/history.h lays them out.
#include <utility>

#include "cpu/api.h"

namespace tokendraw::cpu {
namespace {

// A window counts its tokens alike, whether they are of the prompt or the output.
void count_history(const Admission& request, std::vector<uint32_t>& entries) {
  int64_t to_skip = request.window() ? request.prompt_ids.count + request.output_ids.count - request.window() : 0;
  for (int64_t id : request.prompt_ids) {
    if (to_skip-- <= 0) entries[id] = request.window() ? entries[id] + kOneOutput : kInPrompt;
  }
  for (int64_t id : request.output_ids) {
    if (to_skip-- <= 0) entries[id] += kOneOutput;
  }
}

// An entry for every token, before `allowed_token_ids` is applied. `encode_tables` looks only at the ids that
// these lists name.
std::vector<uint32_t> encode_entries(const Admission& request, const SlotRules& rules, std::vector<Bias>& biases) {
  std::vector<uint32_t> entries(request.vocab);
  if (rules.common.penalties.any()) count_history(request, entries);
  for (int64_t id : request.logit_bias) {
    biases.push_back({request.logit_bias_values[biases.size()], entries[id]});
    entries[id] = kBiased | uint32_t(biases.size() - 1);
  }
  if (rules.common.stop_until) {
    for (int64_t id : request.stop_token_ids) entries[id] |= kStop;
  }
  if (rules.rare.first_output != RareRules::kNowhere) {
    for (int64_t id : request.begin_banned_token_ids) entries[id] |= kBannedFirst;
  }
  for (int64_t id : request.banned_token_ids) entries[id] = kBanned;
  for (int64_t id : request.lone_banned_ids) entries[id] = kBanned;
  return entries;
}

bool has_any_on(RareSettings settings) {
  bool any = false;
  settings.for_each([&](auto info, auto value) { any |= value != info.fallback; });
  return any;
}

// Moves into the image those of `ids` that differ from its background. So an id that comes again is passed over.
void take_entries(Ids ids, std::vector<uint32_t>& entries, TablesImage& image) {
  const uint32_t background = image.background;
  size_t taken = image.entries.size();
  image.entries.resize(taken + ids.count);
  for (int64_t id : ids) {
    const uint32_t entry = std::exchange(entries[id], background);
    image.entries[taken] = {int32_t(id), entry};
    taken += entry != background;  // no branch, since repeats in a text cannot be predicted
  }
  image.entries.resize(taken);
}

}  // namespace

SlotRules encode_rules(const Admission& request) {
  const int64_t prompt_length = request.prompt_ids.count;
  const bool bans_first = request.begin_banned_token_ids.count && !request.output_ids.count;
  RareRules rare;
  if (bans_first) rare.first_output = prompt_length;
  rare.penalty_window = request.window();
  rare.reads_order = request.reads_order();
  rare.edits_outside_window = (request.penalties().any() && !rare.penalty_window) || request.logit_bias.count ||
                              request.banned_token_ids.count || request.lone_banned_ids.count ||
                              request.allowed_token_ids;
  rare.sequence_count = int16_t(request.banned_sequences.size() + request.sequence_bias.size());
  rare.settings = request.rare;

  CommonRules common;
  common.penalties = request.penalties();
  if (request.stop_token_ids.count && request.min_tokens > request.output_ids.count) {
    common.stop_until = prompt_length + lesser(request.min_tokens, INT64_MAX - prompt_length);
  }
  common.reports = {request.logprobs.value_or(Reports::kUnasked), request.max_kept.value_or(Reports::kUnasked)};
  if (request.filter_order) common.filter_order = int8_t(*request.filter_order);
  common.edits = rare.edits_outside_window || rare.penalty_window || !request.sequence_bias.empty();
  common.may_be_rare = request.keeps_order() || has_any_on(request.rare) || bans_first;
  return {common, rare};
}

std::optional<TablesImage> encode_tables(const Admission& request, const SlotRules& rules) {
  if (!rules.common.edits && !rules.common.stop_until && rules.rare.first_output == RareRules::kNowhere)
    return std::nullopt;

  TablesImage image{request.allowed_token_ids ? kBanned : 0};
  std::vector<uint32_t> entries = encode_entries(request, rules, image.biases);
  if (request.allowed_token_ids) {
    take_entries(*request.allowed_token_ids, entries, image);
  } else {  // every list from which `encode_entries` writes
    for (Ids ids : {request.prompt_ids, request.output_ids, request.logit_bias, request.stop_token_ids,
                    request.begin_banned_token_ids, request.banned_token_ids, request.lone_banned_ids})
      take_entries(ids, entries, image);
  }
  return image;
}

}  // namespace tokendraw::cpu

// The pass over a row with edits or raw logprobs.
#pragma once

#include "cuda/scan/edits.cuh"
#include "cuda/scan/scan.cuh"

namespace tokendraw::cuda {

// There is more to do per token than in a plain scan, so a lane takes just half a chunk in a step.
constexpr int kLanesPerChunk = 2, kWarpChunks = kWarpSize / kLanesPerChunk;

// Prefetches a warp's next step with one instruction, 64 bytes a lane: 16 lanes take a chunk of logits each, four the
// hints and one the mask.
template <class Reader>
class Lookahead {
 public:
  TD_DEVICE Lookahead(Reader reader, const Editor& editor, int chunk, int chunks_per_step) {
    const bool logits = lane() < kWarpChunks, hints = !logits && lane() < kMaskLane, mask = lane() == kMaskLane;
    const int chunk_bytes = logits ? kChunk * reader.kTokenBytes : hints ? kHintBytes : kMaskBytes;
    const int chunks = logits  ? reader.vocab / kChunk
                       : hints ? editor.hinted_tokens / kChunk
                       : mask  ? editor.mask_words
                               : 0;
    data_ = logits  ? reader.data
            : hints ? reinterpret_cast<const char*>(editor.hints)
                    : reinterpret_cast<const char*>(editor.mask);
    offset_ = (chunk + (logits ? lane() : hints ? lane() % kHintLanes * (kLaneBytes / kHintBytes) : 0)) * chunk_bytes;
    step_ = chunks_per_step * chunk_bytes;
    end_ = lesser(chunks, reader.vocab) * chunk_bytes;  // a mask may have so many words that this would overflow
  }

  TD_DEVICE void advance() {
    if (offset_ < end_) prefetch(data_ + offset_);
    if (Reader::kDtype == Dtype::kF32 && lane() < kWarpChunks && offset_ < end_) prefetch(data_ + offset_ + kLaneBytes);
    offset_ += step_;
  }

 private:
  static constexpr int kLaneBytes = 64;
  static constexpr int kHintBytes = kChunk * kHintBits / 8, kMaskBytes = kChunk / 8;  // of a chunk
  static constexpr int kHintLanes = kWarpChunks * kHintBytes / kLaneBytes, kMaskLane = kWarpChunks + kHintLanes;

  const char* data_;
  int offset_, step_, end_;
};

template <class Reader>
class FullScan {
 public:
  TD_DEVICE FullScan(Reader reader, Share share) : reader_(reader), share_(share) {}

  TD_DEVICE void prefetch() const {
    for (int step = 0; step < kStepsAhead; ++step) reader_.prefetch_group(group_at(first_ + step * kStride));
  }

  TD_DEVICE void load() {
    prefetch();
    reader_.template load_every<1>(group_at(first_), next_);
  }

  // After `load`, it fills the processed summary and, `with_raw`, the raw one. `kEdited` is `row.edited`: a loop of its
  // own spares the other rows a jump over the edits in each step.
  template <bool kEdited>
  TD_DEVICE Peak finish(const SharedRow& row, const Summaries& summaries, bool with_sums, bool with_raw) {
    const Reader reader{row.data, row.vocab};  // or the compiler works the address out again in each step
    const float sharpness = row.sharpness;
    const bool shares_sums = !kEdited && with_raw && sharpness == kRawSharpness;
    const Summary raw = summaries[false], processed = summaries[true];
    const Editor editor = kEdited ? Editor{row} : Editor{row, nullptr, nullptr};
    const bool needs_values = with_sums || editor.draft_count;
    const int step = kStride * share_.ranks * kGroupsPerChunk;
    Lookahead<Reader> lookahead(reader, editor, share_.row_chunk(first_), step / kGroupsPerChunk);
    for (int i = 0; i < kStepsAhead; ++i) lookahead.advance();
    // Frequent tokens have low ids, and counts too great for a hint.
    constexpr int kFrequentGroups = 512 / kGroup;
    if (editor.hints && share_.rank == 0 && thread() < lesser(kFrequentGroups, reader.vocab / kGroup)) {
      cuda::prefetch(row.tables.entries + thread() * kGroup);
    }

    Peak peak;
    int group = group_at(first_);
    Edits next_edits[2];
    editor.load_two(group, next_edits);
    TD_ROLLED
    for (int first = first_; first < share_.chunks;) {
      lookahead.advance();
      const Packed<Reader::kDtype> packed[] = {reader.arrived(next_[0]), reader.arrived(next_[1])};
      Group a = packed[0].unpack(), b = packed[1].unpack();
      const Edits edits[] = {next_edits[0], next_edits[1]};
      const int own = first + lane() / kLanesPerChunk;
      const bool records = lane() % kLanesPerChunk == 0;
      const auto sum_at = [&](LogitScale scale) {
        return tree_sum<kLanesPerChunk>(sum_of(a, scale) + sum_of(b, scale));
      };
      const float raw_max = chunk_max<kLanesPerChunk>(packed[0].max(packed[1]));
      first = kEdited ? after_with_edits(first) : first + kStride;
      const int next_group = kEdited ? group_at(first) : group + step;
      editor.load_two(next_group, next_edits);
      reader.template load_every<1>(next_group, next_);
      float max = raw_max, sum = 0.0f;
      if (with_raw) {
        sum = sum_at(LogitScale::at(raw_max, kRawSharpness));
        if (records) raw.maxima[own] = raw_max, raw.sums[own] = sum;
      }
      const bool only_maxima = kEdited && !TD_RARELY(needs_values || has_many_hints(edits));
      if (only_maxima) {
        max = chunk_max<kLanesPerChunk>(edited_max(row, edits, a, b));
      } else {
        if constexpr (kEdited) {
          editor.apply_to_two(edits, a, b, group);
          max = chunk_max<kLanesPerChunk>(max_or_nan(max_of(a), max_of(b)));
        }
        if (with_sums && !shares_sums) sum = sum_at(LogitScale::at(max, sharpness));
      }
      if (records) processed.maxima[own] = max, processed.sums[own] = sum;
      peak.note(max, raw_max, chunk_of_group(group));
      group = next_group;
    }
    return peak;
  }

 private:
  static constexpr int kStride = kWarps * kWarpChunks;  // chunks from one of a warp's steps to its next
  static constexpr int kStepsAhead = 2;                 // their work takes about as long as a trip to memory

  // The first warps start on the lowest ids, which have the most history. So if the last turn has no step for some
  // warps, it is dealt out from the other end.
  TD_DEVICE int after_with_edits(int first) const {
    const int next = first + kStride;
    return next < (share_.chunks & -kStride) ? next : next ^ (kStride - kWarpChunks);
  }

  TD_DEVICE int group_at(int first) const { return share_.first_group(first) + 2 * lane(); }

  Reader reader_;
  Share share_;
  int first_ = uniform_warp() * kWarpChunks;
  typename Reader::Loading next_[2];
};

}  // namespace tokendraw::cuda

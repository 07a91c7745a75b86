// Logprobs for training and their gradient, as the CPU and the GPU both receive them.
#pragma once

#include <string_view>

#include "common/row.h"

namespace tokendraw::training {

// A tensor's rows, whatever the strides of the axes before its last.
struct Rows {
  static constexpr int kMaxAxes = 4;  // ample for batch and time; Python flattens any more

  char* data;
  Dtype dtype;
  int width, axes;
  uint32_t sizes[kMaxAxes];   // from the innermost out
  int64_t strides[kMaxAxes];  // in bytes

  TD_HOST_DEVICE char* operator[](uint32_t index) const {
    char* row = data;
    TD_UNROLLED
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      if (axis < axes) row += index % sizes[axis] * strides[axis], index /= sizes[axis];
    }
    return row;
  }
};

// One row's token ids. A negative one is padding.
struct IdList {
  Integers all;
  int64_t first;
  int count;

  TD_HOST_DEVICE int64_t operator[](int i) const { return all[first + i]; }

  // The rest is for a list in rising order.
  TD_HOST_DEVICE bool repeats(int i) const { return i > 0 && (*this)[i] == (*this)[i - 1]; }

  TD_HOST_DEVICE bool contains(int64_t id) const {
    int low = 0, high = count;
    while (low < high) {
      const int middle = low + (high - low) / 2;
      (*this)[middle] < id ? low = middle + 1 : high = middle;
    }
    return low < count && (*this)[low] == id;
  }
};

struct IdTable {
  Integers all;  // [rows, width]
  int width;

  TD_HOST_DEVICE IdList operator[](int64_t row) const { return {all, row * width, width}; }
};

// In place of an edge: the row's list says which tokens it keeps.
constexpr Ranked kListed = 1;

// The logits may be only some columns of the vocabulary: a rank's shard, or a tile. Ids are those of the whole.
struct Inputs {
  Rows logits;
  int rows;
  int first_id, tokens;  // of these columns; any after `tokens` are past the vocabulary
  int vocab;
  Mask mask;  // of these columns
  const float* temperature;
  IdTable scored;
  bool keeps_scored;    // there is one id, and it counts as kept
  IdTable listed;       // each row in rising order
  const Ranked* edges;  // without them, every row is listed if there are lists, and otherwise whole
};

// What a row's two passes find. Over shards, the first is combined by maxima and the second by sums. The rest are the
// kept tokens other than a row's one id.
enum PeakIndex { kRowMax, kKeptMax, kRestMax, kScoredLogits };  // the row's maximum is +inf if it has NaN
enum MassIndex { kRowMass, kRowMoment, kKeptMass, kRestMass, kMassCount };

struct Measures {
  float* peaks;  // [rows, kScoredLogits + ids]
  Mass* masses;  // [rows, kMassCount]
  int32_t* status;
  float* logprob;  // [rows, ids]
  float* entropy;  // null if it is not wanted
};

// A whole vocabulary takes one call. Shards take the other three in turn, and are combined in between.
enum class Phase : int32_t { kAll, kPeaks, kMasses, kReport };
constexpr std::string_view kPhaseNames[] = {"all", "peaks", "masses", "report"};

struct MeasureJob {
  Inputs in;
  Measures out;
  Phase phase;
};

// Each row of `in.scored` is in rising order here, so that the cells of a repeated id are neighbours. The peaks
// and the logprobs' gradients follow that order.
struct GradientJob {
  Inputs in;
  Measures measures;
  const float* logprob_gradient;  // [rows, ids]
  const float* entropy_gradient;  // may be null

  // The result is the gradient of z, where the logits are cap * tanh(z * scale / cap), or z * scale without a cap.
  float scale, inverse_cap;
  Rows out;        // may be the logits
  float* scratch;  // [rows, listed.width + scored.width]
};

}  // namespace tokendraw::training

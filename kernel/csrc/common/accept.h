// Verification's last step. Each row has drawn into its own cell; this follows the drafts that match those draws
// and moves the path's results to the front.
#pragma once

#include "common/results.h"

namespace tokendraw {

struct Path {
  Status status;
  int length;
  int columns[kMaxColumns];
};

TD_SHARED bool is_tree(const Job& job, const Request& request) {
  if (!job.batch.parents) return true;
  bool valid = parent_of(job, request, 0) == -1;
  for (int column = 1; column < request.columns; ++column) {
    const int64_t parent = parent_of(job, request, column);
    const bool padding = parent == -1 && job.batch.ids[request.first_cell + column] < 0;
    valid &= padding || (parent >= 0 && parent < column);
  }
  return valid;
}

TD_SHARED void find_path(const Job& job, int index, Path& path) {
  const Request request = locate(job, index);
  Status status = Status::kOk;
  int length = 0;
  if (request.presence == Presence::kLive && is_tree(job, request)) {
    for (int column = 0; column >= 0;) {
      const int token = job.out.tokens[request.first_cell + column];
      path.columns[length++] = column;
      if (token < 0) status = Status(-token);
      column = accepted_child(job, request, column, token);
    }
  } else if (request.presence != Presence::kAbsent) {
    status = Status::kBadSetting;
    path.columns[length++] = 0;
  }
  path.status = status;
  path.length = length;
}

// A path only moves cells forward, and one thread moves a given list item in every cell, so this works in place.
TD_SHARED void keep_path(const Job& job, int index, const Path& path, Crew crew) {
  const int columns = job.batch.columns;
  const int64_t first = int64_t(index) * columns;
  const int drawn = path.length - (path.status != Status::kOk);
  const auto compact = [&](auto* array, int width, auto blank) {
    if (!array) return;
    for (int i = crew.lane; i < width; i += crew.lanes) {
      for (int step = 0; step < columns; ++step) {
        auto& item = array[(first + step) * width + i];
        if (step >= drawn) {
          item = blank;
        } else if (path.columns[step] != step) {
          item = array[(first + path.columns[step]) * width + i];
        }
      }
    }
  };
  compact(job.out.tokens, 1, -1);
  for_each_detail(job, compact);
  for (int step = crew.lane; step < columns; step += crew.lanes) {
    job.out.accept_index[first + step] = step < path.length ? path.columns[step] : -1;
  }
  if (crew.lane != 0) return;
  if (drawn < greater(path.length, 1)) job.out.tokens[first + drawn] = 0;  // a failure's or padding's placeholder
  job.out.status[index] = int(path.status);
  job.out.accept_length[index] = path.length;
}

}  // namespace tokendraw

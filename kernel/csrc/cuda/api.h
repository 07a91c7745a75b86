// What the GPU offers the bindings. It needs no CUDA header.
#pragma once

#include <optional>
#include <string>

#include "common/install.h"
#include "common/job.h"
#include "common/screening/job.h"
#include "common/training/job.h"
#include "cuda/build.h"

namespace tokendraw::cuda {

struct Launch {
  int device;
  void* stream;
  bool overlap;  // programmatic dependent launch, from sm_90 on
  int cluster;   // CTAs per row; 0 chooses
  char* workspace;
  int64_t workspace_bytes;
};

// Returns 0 once launched. If the chunk arrays or the scored ids fit neither shared memory nor the workspace, it
// launches nothing and returns the bytes that it needs.
int64_t run(const Job& job, const Launch& launch);
void run(const training::MeasureJob& job, const Launch& launch);
void run(const training::GradientJob& job, const Launch& launch);
void run(const screening::RoundJob& job, const Launch& launch);
void run(const screening::SettleJob& job, const Launch& launch);
void run(const screening::DeepenJob& job, const Launch& launch);
void run(const screening::DenseJob& job, const Launch& launch);
void commit(const CommitJob& job, const Launch& launch);
void install(const InstallJob& job, const Launch& launch);

// The id of the graph capture that the stream is in. No two captures of a process share one.
std::optional<uint64_t> capture_id(const Launch& launch);

// Nothing in an extension for the CPU alone.
std::optional<Build> build();

// Why the kernels cannot run on this device, or nothing.
std::string problem(int device);

}  // namespace tokendraw::cuda

// Stands in for cuda/ in a build that has none of it.
#ifdef TOKENDRAW_CPU_ONLY

#include <stdexcept>

#include "cuda/api.h"

namespace tokendraw::cuda {

std::optional<Build> build() { return std::nullopt; }

std::string problem(int) {
  return "this build of tokendraw has no GPU kernels; to get them, unset TOKENDRAW_CPU_ONLY and run " + kReinstall +
         " (with Bazel, pass --config=gpu, or --@tokendraw//kernel:cuda=true from another workspace)";
}

[[noreturn]] static void refuse(const Launch& launch) {
  throw std::runtime_error("tokendraw: " + problem(launch.device));
}

int64_t run(const Job&, const Launch& launch) { refuse(launch); }
void run(const training::MeasureJob&, const Launch& launch) { refuse(launch); }
void run(const training::GradientJob&, const Launch& launch) { refuse(launch); }
void run(const screening::RoundJob&, const Launch& launch) { refuse(launch); }
void run(const screening::SettleJob&, const Launch& launch) { refuse(launch); }
void run(const screening::DeepenJob&, const Launch& launch) { refuse(launch); }
void run(const screening::DenseJob&, const Launch& launch) { refuse(launch); }
void commit(const CommitJob&, const Launch& launch) { refuse(launch); }
void install(const InstallJob&, const Launch& launch) { refuse(launch); }
std::optional<uint64_t> capture_id(const Launch& launch) { refuse(launch); }

}  // namespace tokendraw::cuda

#endif

// The host side of the GPU path: learns once what a context offers, then launches on the caller's stream.
#include <map>
#include <mutex>

#include "common/commit.h"
#include "cuda/api.h"
#include "cuda/launch/context.h"
#include "cuda/launch/kernels.h"
#include "cuda/launch/schedule.h"
#include "cuda/screening/layout.h"
#include "cuda/training/layout.h"

namespace tokendraw::cuda {
namespace {

// Memory moves data twice a clock, which is given in kHz. Where it is given as 0, take a slow GPU's figure.
int bytes_per_ns(int device) {
  constexpr int kLeast = 100;
  const int64_t bits_per_ms =
      int64_t(2) * attribute(cudaDevAttrMemoryClockRate, device) * attribute(cudaDevAttrGlobalMemoryBusWidth, device);
  return int(greater<int64_t>(bits_per_ms / 8 / 1'000'000, kLeast));
}

// What the current context offers a kernel, once the kernel has been allowed all of it.
Gpu examine(const ContextGuard& context, int device, const void* kernel) {
  cudaFuncAttributes compiled;
  check(cudaFuncGetAttributes(&compiled, kernel));
  Gpu gpu{};
  gpu.multiprocessors = context.multiprocessors().value_or(attribute(cudaDevAttrMultiProcessorCount, device));
  gpu.max_cluster = 1;
  gpu.max_shared = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device) - int(compiled.sharedSizeBytes);
  gpu.bytes_per_ns = bytes_per_ns(device);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, gpu.max_shared));

  // The code decides, not the GPU: what was compiled for Ampere runs on later ones too, but neither waits for earlier
  // kernels nor talks within a cluster.
  gpu.overlaps = compiled.ptxVersion >= 90;
  if (gpu.overlaps && attribute(cudaDevAttrClusterLaunch, device)) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    const cudaLaunchConfig_t config{dim3(kMaxCluster), dim3(kThreads), size_t(gpu.max_shared), nullptr, nullptr, 0};
    int largest = 1;
    check(cudaOccupancyMaxPotentialClusterSize(&largest, kernel, &config));
    gpu.max_cluster = greater(1, lesser(lesser(largest, gpu.multiprocessors), kMaxCluster));
  }
  return gpu;
}

template <class... Arguments>
Gpu gpu_for(const ContextGuard& context, int device, Kernel<Arguments...> kernel) {
  static std::mutex mutex;
  static std::map<std::pair<ContextGuard::Key, uintptr_t>, Gpu> gpus;
  const std::pair key(context.key(), reinterpret_cast<uintptr_t>(kernel));
  const std::lock_guard lock(mutex);
  if (const auto known = gpus.find(key); known != gpus.end()) return known->second;
  return gpus[key] = examine(context, device, reinterpret_cast<const void*>(kernel));
}

// Before anything else, because a driver that is too old answers every other call with an error that says less.
ContextGuard enter(const Launch& launch) {
  thread_local int approved_device = -1;
  if (launch.device != approved_device) {
    if (const std::string reason = problem(launch.device); !reason.empty())
      throw std::runtime_error("tokendraw: " + reason);
    approved_device = launch.device;
  }
  return {launch.device, static_cast<cudaStream_t>(launch.stream)};
}

struct Shape {
  dim3 grid;
  int threads;
  int cluster = 1;
  int shared_bytes = 0;
};

template <class... Arguments>
void start(Kernel<Arguments...> kernel, Shape shape, const Gpu& gpu, const Launch& launch,
           const Arguments&... arguments) {
  cudaLaunchAttribute attributes[2];
  unsigned count = 0;
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {unsigned(shape.cluster), 1, 1};
  }
  if (launch.overlap && gpu.overlaps) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t config{
      shape.grid, dim3(shape.threads), size_t(shape.shared_bytes), static_cast<cudaStream_t>(launch.stream), attributes,
      count};
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// For a kernel that needs no plan.
template <class SomeJob>
void start_alone(Kernel<SomeJob> kernel, Shape shape, const Launch& launch, const SomeJob& job) {
  const ContextGuard context = enter(launch);
  start(kernel, shape, gpu_for(context, launch.device, kernel), launch, job);
}

// For one whose CTAs all run at once.
template <class SomeJob>
void start_wave(Kernel<SomeJob> kernel, const Launch& launch, const SomeJob& job) {
  const ContextGuard context = enter(launch);
  const Gpu gpu = gpu_for(context, launch.device, kernel);
  start(kernel, {dim3(gpu.multiprocessors), kWaveThreads}, gpu, launch, job);
}

}  // namespace

int64_t run(const Job& job, const Launch& launch) {
  if (!job.batch.requests) return 0;
  const ContextGuard context = enter(launch);
  const RowKernel kernel = row_kernel(job);
  const Gpu gpu = gpu_for(context, launch.device, kernel);
  if (const int64_t spill_bytes = plan(job, gpu, launch.cluster, 0).spill_bytes) {
    if (launch.workspace_bytes < spill_bytes + kWorkspaceAlignment) return spill_bytes + kWorkspaceAlignment;
  }
  for_each_launch(job, gpu, launch.cluster, [&](Plan part) {
    if (part.spill_bytes) {
      part.schedule.workspace = launch.workspace + -reinterpret_cast<uintptr_t>(launch.workspace) % kWorkspaceAlignment;
    }
    if (part.schedule.skips_rejected) {
      int32_t* tokens = job.out.tokens + int64_t(part.schedule.first_request) * job.batch.columns;
      const int64_t cells = int64_t(part.requests) * job.batch.columns;
      start(clearing_kernel(), {dim3((cells + kThreads - 1) / kThreads), kThreads}, gpu, launch, tokens, cells);
    }
    const dim3 grid(part.requests * part.schedule.cluster, job.batch.rows_per_request);
    start(kernel, {grid, kThreads, part.schedule.cluster, part.shared_bytes}, gpu, launch, job, part.schedule);
  });
  if (job.task == Task::kVerify) {
    const int threads = job.out.widths.kept > kWarpSize ? kThreads : kWarpSize;  // only long lists have work for more
    start(accepting_kernel(), {dim3(job.batch.requests), threads}, gpu, launch, job);
  }
  if (committer_of(job) == Committer::kOwnLaunch) commit(commit_of(job), launch);
  return 0;
}

void run(const training::MeasureJob& job, const Launch& launch) {
  const int shared_bytes = stored_chunks(job.in.tokens) * int(sizeof(ChunkSums));
  start_alone(row_kernel(job), {dim3(job.in.rows), kMeasureThreads, 1, shared_bytes}, launch, job);
}

void run(const training::GradientJob& job, const Launch& launch) {
  start_alone(row_kernel(job), {dim3(job.in.rows), kGradientThreads}, launch, job);
}

void run(const screening::RoundJob& job, const Launch& launch) {
  start_alone(screening_kernel(job), {dim3(job.rows), kRoundThreads}, launch, job);
}

void run(const screening::SettleJob& job, const Launch& launch) {
  const ContextGuard context = enter(launch);
  const Gpu gpu = gpu_for(context, launch.device, screening_kernel(job));
  const int cluster =
      lesser(launch.cluster ? launch.cluster : settling_cluster(job.cells(), gpu.multiprocessors), gpu.max_cluster);
  start(screening_kernel(job), {dim3(job.cells() * cluster), kSettleThreads, cluster}, gpu, launch, job, cluster);
}

void run(const screening::DeepenJob& job, const Launch& launch) { start_wave(screening_kernel(job), launch, job); }

void run(const screening::DenseJob& job, const Launch& launch) { start_wave(screening_kernel(job), launch, job); }

void commit(const CommitJob& job, const Launch& launch) {
  start_alone(committing_kernel(), {dim3(job.requests), kWarpSize}, launch, job);
}

void install(const InstallJob& job, const Launch& launch) {
  start_alone(installing_kernel(), {dim3(job.parts()), kThreads}, launch, job);
}

std::optional<uint64_t> capture_id(const Launch& launch) {
  if (!launch.stream) return std::nullopt;  // the default stream cannot be captured
  const ContextGuard context = enter(launch);
  cudaStreamCaptureStatus status;
  unsigned long long id = 0;
  check(cudaStreamGetCaptureInfo(static_cast<cudaStream_t>(launch.stream), &status, &id));
  return status == cudaStreamCaptureStatusActive ? std::optional<uint64_t>(id) : std::nullopt;
}

}  // namespace tokendraw::cuda

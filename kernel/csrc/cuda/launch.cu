// The host side of the GPU path: checks the card once, then launches on the caller's device and stream.
#include <map>
#include <mutex>
#include <stdexcept>

#include "cuda/kernels.cuh"
#include "cuda/schedule.h"

namespace tokendraw::cuda {
namespace {

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(std::string("tokendraw: CUDA failed: ") + cudaGetErrorString(error));
}

class OnDevice {
 public:
  explicit OnDevice(int device) : device_(device) {
    check(cudaGetDevice(&before_));
    if (before_ != device_) check(cudaSetDevice(device_));
  }
  ~OnDevice() {
    if (before_ != device_) cudaSetDevice(before_);
  }

 private:
  int device_, before_;
};

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device));
  return value;
}

// The largest cluster that the card can place, with all the shared memory that a member may ask for.
template <class Kernel>
int largest_cluster(Kernel kernel, int shared_bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  cudaLaunchConfig_t config{dim3(kMaxCluster), dim3(kThreads), size_t(shared_bytes), nullptr, nullptr, 0};
  int size = 1;
  check(cudaOccupancyMaxPotentialClusterSize(&size, kernel, &config));
  int cluster = kMaxCluster;
  while (cluster > 1 && cluster > size) cluster /= 2;
  return cluster;
}

Card examine(int device) {
  if (const std::string reason = problem(device); !reason.empty()) throw std::runtime_error("tokendraw: " + reason);
  const OnDevice guard(device);
  const int shared_limit = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  Card card{attribute(cudaDevAttrMultiProcessorCount, device), attribute(cudaDevAttrClusterLaunch, device) ? kMaxCluster : 1,
            shared_limit};
  for (auto* kernel : {draw_kernel, renorm_kernel}) {
    cudaFuncAttributes properties;
    check(cudaFuncGetAttributes(&properties, kernel));
    card.max_shared = lesser(card.max_shared, shared_limit - int(properties.sharedSizeBytes));
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, card.max_shared));
    if (card.max_cluster > 1) card.max_cluster = lesser(card.max_cluster, largest_cluster(kernel, card.max_shared));
  }
  card.overlaps = attribute(cudaDevAttrComputeCapabilityMajor, device) >= 9;
  return card;
}

Card card_of(int device) {
  static std::mutex mutex;
  static std::map<int, Card> cards;
  const std::lock_guard lock(mutex);
  const auto known = cards.find(device);
  return known != cards.end() ? known->second : cards[device] = examine(device);
}

struct Shape {
  int64_t grid;
  int threads, cluster, shared_bytes;
};

template <class... Arguments>
void start(void (*kernel)(Arguments...), Shape shape, const Card& card, const Launch& launch, const Arguments&... arguments) {
  cudaLaunchAttribute attributes[2];
  unsigned count = 0;
  if (shape.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {unsigned(shape.cluster), 1, 1};
  }
  if (launch.overlap && card.overlaps && !getenv("TD_NO_PDL")) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  const cudaLaunchConfig_t config{dim3(unsigned(shape.grid)), dim3(shape.threads), size_t(shape.shared_bytes),
                                  static_cast<cudaStream_t>(launch.stream), attributes, count};
  const OnDevice guard(launch.device);
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

}  // namespace

std::string problem(int device) {
  const auto dotted = [](int major, int minor) { return std::to_string(major) + "." + std::to_string(minor); };
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "no NVIDIA driver is loaded";
  if (driver / 1000 < CUDART_VERSION / 1000) {
    return "the NVIDIA driver is too old: it supports CUDA " + dotted(driver / 1000, driver % 1000 / 10) +
           ", and the kernels need " + dotted(CUDART_VERSION / 1000, 0);
  }
  const int major = attribute(cudaDevAttrComputeCapabilityMajor, device);
  if (major >= 8) return "";
  return "the GPU is too old: it has compute capability " + dotted(major, attribute(cudaDevAttrComputeCapabilityMinor, device)) +
         ", and the kernels need 8.0 (Ampere)";
}

int64_t run(const Job& job, const Launch& launch) {
  const Card card = card_of(launch.device);
  Plan chosen = plan(job, card, launch);
  if (chosen.spill_bytes) {
    const int64_t needed = chosen.spill_bytes + 16;  // with room to align it
    if (launch.workspace_bytes < needed) return needed;
    chosen.schedule.spill = launch.workspace + -reinterpret_cast<uintptr_t>(launch.workspace) % 16;
  }
  if (const char* t = getenv("TD_TUNE")) for (int i = 0; i < 4; ++i) chosen.schedule.tune[i] = t[i] - '0';
  const Shape shape{chosen.grid, kThreads, chosen.schedule.cluster, chosen.shared_bytes};
  start(job.task == Task::kRenorm ? renorm_kernel : draw_kernel, shape, card, launch, job, chosen.schedule);
  if (job.task == Task::kVerify) {
    start(accept_kernel, {job.batch.requests, job.options.max_kept > 32 ? 256 : 32, 1, 0}, card, launch, job);
  }
  return 0;
}

void commit(const CommitJob& job, const Launch& launch) {
  start(commit_kernel, {job.requests, 32, 1, 0}, card_of(launch.device), launch, job);
}

}  // namespace tokendraw::cuda

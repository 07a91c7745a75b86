// Spreads a job's requests over threads.
#pragma once

#include <atomic>
#include <cfenv>
#include <future>
#include <vector>

#include "common/thread_group.h"
#include "cpu/simd/api.h"

namespace tokendraw::cpu {

constexpr int64_t kLogitsPerThread = 1 << 18;  // less work does not pay for starting a thread

// The CPU's counterpart of cuda/primitives/cta.cuh: a thread that has a row to itself has nothing to combine.
struct OneThread : ThreadGroup {
  OneThread() : ThreadGroup(alone()) {}

  template <class T>
  T max(T x) const {
    return x;
  }

  template <class T>
  T sum(T x) const {
    return x;
  }

  void sum_each(double*) const {}
};

// Callers may have told the processor to flush subnormals, which the GPU does not.
class DefaultFloatingPoint {
 public:
  DefaultFloatingPoint() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatingPoint() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

// Serves one request. Each thread keeps its `Buffers` from one to the next.
template <class SomeJob, class Buffers>
using Server = void (*)(const SomeJob& job, int index, Buffers& buffers);

// The same code, with the same results, for processors that have fused multiply-adds. Without the instruction each is
// a call. The loops over whole rows are compiled apart, in simd/.
#ifdef __x86_64__
template <auto kServer, class SomeJob, class Buffers>
__attribute__((target("avx2,fma"), flatten)) void with_avx2(const SomeJob& job, int index, Buffers& buffers) {
  kServer(job, index, buffers);
}
#endif

template <auto kServer>
decltype(kServer) fastest() {
#ifdef __x86_64__
  if (&simd::loops() != &simd::kPortableLoops) return with_avx2<kServer>;
#endif
  return kServer;
}

template <class SomeJob, class Buffers>
void spread(Server<SomeJob, Buffers> serve, const SomeJob& job, int requests, int64_t logits, int threads) {
  std::atomic<int64_t> next{0};
  const auto work = [&] {
    thread_local Buffers buffers;
    const DefaultFloatingPoint guard;
    for (int64_t index; (index = next++) < requests;) serve(job, int(index), buffers);
  };
  const int64_t worthwhile = lesser<int64_t>(requests, logits / kLogitsPerThread);
  std::vector<std::future<void>> helpers;
  for (int i = 1; i < lesser<int64_t>(threads, worthwhile); ++i)
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (auto& helper : helpers) helper.get();
}

}  // namespace tokendraw::cpu

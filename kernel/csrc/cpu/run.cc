// Spreads a job's requests over threads.
#include <atomic>
#include <cfenv>
#include <future>

#include "common/commit.h"
#include "cpu/api.h"
#include "cpu/tasks.h"

namespace tokendraw::cpu {
namespace {

constexpr int64_t kLogitsPerThread = 1 << 18;  // less work does not pay for starting a thread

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

using TaskFunction = void (*)(const Job& job, int index, ScannedRow& scanned);

// The same code, with the same results, for processors that have fused multiply-adds. Without the instruction each is
// a call. The loops over whole rows are compiled apart, in simd/.
#ifdef __x86_64__
template <TaskFunction kTask>
__attribute__((target("avx2,fma"), flatten)) void with_avx2(const Job& job, int index, ScannedRow& scanned) {
  kTask(job, index, scanned);
}
#endif

template <TaskFunction kTask>
TaskFunction fastest() {
#ifdef __x86_64__
  if (&simd::loops() != &simd::kPortableLoops) return with_avx2<kTask>;
#endif
  return kTask;
}

TaskFunction function_for(Task task) {
  if (task == Task::kSample) return fastest<sample>();
  if (task == Task::kVerify) return fastest<verify>();
  return task == Task::kScore ? fastest<score>() : fastest<renormalise>();
}

}  // namespace

void run(const Job& job, int threads) {
  const TaskFunction serve = function_for(job.task);
  std::atomic<int64_t> next{0};
  const auto work = [&] {
    thread_local ScannedRow scanned;
    const DefaultFloatingPoint guard;
    for (int64_t index; (index = next++) < job.batch.requests;) serve(job, int(index), scanned);
  };
  const int64_t worthwhile = lesser<int64_t>(job.batch.requests, job.logits.rows * job.logits.vocab / kLogitsPerThread);
  std::vector<std::future<void>> helpers;
  for (int i = 1; i < lesser<int64_t>(threads, worthwhile); ++i)
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (auto& helper : helpers) helper.get();
}

void commit(const CommitJob& job) {
  for (int request = 0; request < job.requests; ++request) commit_request(job, request, ThreadGroup::alone());
}

}  // namespace tokendraw::cpu

// Spreads a job's requests over threads.
#include <atomic>
#include <cfenv>
#include <future>

#include "common/accept.h"
#include "common/commit.h"
#include "cpu/api.h"
#include "cpu/pipeline.h"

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

inline Presence open(const Job& job, const Request& request, int column, Row& row) {
  if (request.presence != Presence::kLive) return request.presence;
  Record record{rules_of(job, request), {}, true};
  for (int which = 0; which < kSettings; ++which) {
    const Scalar scalar = job.settings.columns[which].of_request(request.index).read(is_fraction(which));
    record.settings[which] = scalar.bits;
    record.valid &= scalar.valid;
  }
  place_row(job, request, column, row);
  return open_row(job, request, record, column, row);
}

inline void serve(const Job& job, int index, Pipeline& pipeline) {
  const Request request = locate(job, index);
  Row row;
  if (job.task == Task::kRenorm) {
    float* out = job.out.probs + int64_t(index) * job.logits.vocab;
    const bool written = open(job, request, 0, row) == Presence::kLive && pipeline.renormalise(job, row, out);
    if (!written) std::fill_n(out, job.logits.vocab, 0.0f);
    return;
  }
  for (int column = 0; column >= 0;) {  // rows off the accepted path are never read
    const Presence presence = open(job, request, column, row);
    const Outcome outcome = presence == Presence::kLive ? pipeline.draw(job, row) : Outcome::without_row(presence);
    write_outcome(job, kAlone, index, column, outcome);
    column = accepted_child(job, request, column, outcome.token);
  }
  if (job.task == Task::kVerify) {
    Path path;
    accept(job, index, path, kAlone, [] {});
  }
}

// The same code, with the same results, for processors that have vector fused multiply-adds.
#ifdef __x86_64__
__attribute__((target("avx2,fma"), flatten)) void serve_avx2(const Job& job, int index, Pipeline& pipeline) {
  serve(job, index, pipeline);
}

auto* fastest_serve() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? serve_avx2 : serve; }
#else
auto* fastest_serve() { return serve; }
#endif

}  // namespace

void run(const Job& job, int threads) {
  std::atomic<int64_t> next{0};
  const auto work = [&] {
    thread_local Pipeline pipeline;
    const DefaultFloatingPoint guard;
    for (int64_t index; (index = next++) < job.batch.requests;) fastest_serve()(job, int(index), pipeline);
  };
  const int64_t worthwhile = lesser<int64_t>(job.batch.requests, job.logits.rows * job.logits.vocab / kLogitsPerThread);
  std::vector<std::future<void>> helpers;
  for (int i = 1; i < lesser<int64_t>(threads, worthwhile); ++i)
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (auto& helper : helpers) helper.get();
}

void commit(const CommitJob& job) {
  for (int request = 0; request < job.requests; ++request) commit_request(job, request, kAlone, [] {});
}

}  // namespace tokendraw::cpu

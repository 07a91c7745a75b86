// Runs the sampler's jobs.
#include "common/commit.h"
#include "cpu/api.h"
#include "cpu/tasks.h"
#include "cpu/threads.h"

namespace tokendraw::cpu {
namespace {

Server<Job, ScannedRow> server_for(Task task) {
  if (task == Task::kSample) return fastest<sample>();
  if (task == Task::kVerify) return fastest<verify>();
  return task == Task::kScore ? fastest<score>() : fastest<renormalise>();
}

}  // namespace

void run(const Job& job, int threads) {
  spread(server_for(job.task), job, job.batch.requests, job.logits.rows * job.logits.vocab, threads);
}

void commit(const CommitJob& job) {
  for (int request = 0; request < job.requests; ++request) commit_request(job, request, ThreadGroup::alone());
}

}  // namespace tokendraw::cpu

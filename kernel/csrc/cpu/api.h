#pragma once

#include "common/job.h"

namespace tokendraw::cpu {

void run(const Job& job, int threads);
void commit(const CommitJob& job);

}  // namespace tokendraw::cpu

// Pieces that only the tests call: the noise, the CPU's instruction sets, and the launch plans, which need no GPU.
#pragma once

#include "common/noise.h"
#include "cpu/api.h"
#include "cuda/launch/schedule.h"
#include "python/arguments.h"

namespace tokendraw::python {

// The launches of a job on bfloat16 logits, on a GPU as described.
inline py::list plan_launches(int requests, int rows_per_request, int vocab, bool logprobs, int max_kept,
                              int scored_ids, bool masked, int forced_cluster, int multiprocessors, int max_cluster,
                              int max_shared, int bytes_per_ns) {
  using namespace py::literals;
  float some_logprob;
  int32_t some_count;
  uint32_t some_word;
  Job job{};
  job.logits.dtype = Dtype::kBF16;
  job.logits.vocab = vocab;
  job.batch.requests = requests;
  job.batch.columns = job.batch.rows_per_request = rows_per_request;
  if (scored_ids) job.task = Task::kScore, job.batch.columns = scored_ids;
  job.mask.data = masked ? &some_word : nullptr;
  job.out.logprob = logprobs ? &some_logprob : nullptr;
  job.out.kept_count = max_kept ? &some_count : nullptr;
  job.out.widths.kept = max_kept;

  py::list launches;
  cuda::for_each_launch(
      job, {multiprocessors, max_cluster, max_shared, bytes_per_ns}, forced_cluster, [&](cuda::Plan part) {
        const cuda::Schedule& schedule = part.schedule;
        launches.append(py::dict("first_request"_a = schedule.first_request, "requests"_a = part.requests,
                                 "cluster"_a = schedule.cluster, "tokens_per_cta"_a = schedule.arrays.chunks * kChunk,
                                 "capacity"_a = schedule.capacity, "shared_bytes"_a = part.shared_bytes,
                                 "spill_bytes"_a = part.spill_bytes, "skips_rejected"_a = schedule.skips_rejected,
                                 "stagger_ns"_a = schedule.stagger_ns));
      });
  return launches;
}

inline void bind_internals(py::module_& module) {
  using namespace py::literals;
  module.def("noise", token_noise, "chunk_bits"_a, "token_word"_a, "place"_a);
  const auto words = [](uint64_t seed, uint64_t position, uint32_t index, uint32_t purpose) {
    const Words drawn = philox(seed, position, index, purpose);
    return py::make_tuple(drawn.x, drawn.y, drawn.z, drawn.w);
  };
  module.def("philox", words, "seed"_a, "position"_a, "index"_a, "purpose"_a);
  module.def("instruction_sets", cpu::instruction_sets);
  module.def("use_instruction_set", cpu::use_instruction_set, "name"_a);
  module.def("plan_launches", plan_launches, py::kw_only(), "requests"_a, "rows_per_request"_a, "vocab"_a, "logprobs"_a,
             "max_kept"_a, "scored_ids"_a, "masked"_a, "forced_cluster"_a, "multiprocessors"_a, "max_cluster"_a,
             "max_shared"_a, "bytes_per_ns"_a);
}

}  // namespace tokendraw::python

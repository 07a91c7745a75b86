// The calls that run a job.
#pragma once

#include "cpu/api.h"
#include "cuda/api.h"
#include "cuda/launch/layout.h"
#include "python/arguments.h"

namespace tokendraw::python {

inline void run_on_cpu(py::handle call, const py::dict& settings, const py::dict& outputs, int threads) {
  const Job job = job_from(call, settings, outputs);
  const py::gil_scoped_release release;
  cpu::run(job, threads);
}

// Returns what `cuda::run` does.
inline int64_t run_on_gpu(py::handle call, const py::dict& settings, const py::dict& outputs, int device,
                          uintptr_t stream, bool overlap, py::handle workspace) {
  const Job job = job_from(call, settings, outputs);
  cuda::Launch launch = launch_on(device, reinterpret_cast<void*>(stream));
  launch.overlap = overlap;
  if (!workspace.is_none()) {
    const TensorView bytes(workspace, "workspace");
    launch.workspace = bytes.data<char>();
    launch.workspace_bytes = bytes.items() * bytes.item_bytes();
  }
  const py::gil_scoped_release release;
  return cuda::run(job, launch);
}

inline void commit(const Pool& pool, py::handle slots, py::handle lengths, py::handle tokens, py::handle status,
                   int columns) {
  const TensorView requests(slots, "slots");
  CommitJob job{};
  job.pool = pool;
  job.requests = int(requests.items());
  job.columns = columns;
  job.slots = integers_from(slots, "slots");
  job.lengths = integers_from(lengths, "lengths");
  job.tokens = integers_from(tokens, "tokens");
  job.status = integers_from(status, "status");
  if (!requests.is_cuda()) return cpu::commit(job);
  const cuda::Launch launch = launch_beside(requests);
  const py::gil_scoped_release release;
  cuda::commit(job, launch);
}

inline py::tuple result_fields() {
#define TD_DESCRIBE(name, type, extent, part, blank)                                                 \
  fields.append(py::dict(py::arg("name") = #name, py::arg("is_float") = std::is_same_v<type, float>, \
                         py::arg("extent") = #extent, py::arg("part") = #part));
  py::list fields;
  TD_RESULT_FIELDS(TD_DESCRIBE)
#undef TD_DESCRIBE
  return fields;
}

inline void bind_jobs(py::module_& module) {
  using namespace py::literals;
  module.def("run_on_cpu", run_on_cpu, "call"_a, "settings"_a, "outputs"_a, "threads"_a);
  module.def("run_on_gpu", run_on_gpu, "call"_a, "settings"_a, "outputs"_a, "device"_a, "stream"_a, "overlap"_a,
             "workspace"_a);
  module.def("commit", commit, "pool"_a, "slots"_a, "lengths"_a, "tokens"_a, "status"_a, "columns"_a);
  module.def("force_cluster", [](int cluster) { return std::exchange(forced_cluster, cluster); }, "cluster"_a);
  module.def("unchecked_settings", unchecked_settings, "settings"_a, "logits"_a, "requests"_a);
  module.def("renorm_workspace_bytes", cuda::renorm_workspace_bytes, "rows"_a, "vocab"_a);
  module.attr("RESULT_FIELDS") = result_fields();
  module.attr("MAX_CLUSTER") = cuda::kMaxCluster;
}

}  // namespace tokendraw::python

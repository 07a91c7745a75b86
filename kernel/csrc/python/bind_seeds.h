// The quick parts of tokendraw_kernel/ops/seeds.py, which serves the calls that bring no seed.
#pragma once

#include <pybind11/stl.h>

#include "common/noise.h"
#include "python/arguments.h"
#include "python/quick_function.h"

namespace tokendraw::python {

// Whether no row can look at its noise, by the rule of `seed_for`.
inline bool is_plainly_greedy(const Job& job) {
  const auto is = [&](SettingIndex index, uint64_t bits) {
    return !job.settings[index].data && job.settings[index].constant == bits;
  };
  return is(kTopK, 1) || (is(kTemperature, 0) && (is(kTemperatureLast, 0) || is(kXtcProbability, 0)));
}

// Advances torch's generator for the tensor's GPU, as a kernel of torch's would, and hashes where it stood. So there is
// nothing to launch. Nothing on the CPU, or in a graph's capture, since every replay would have the same seed.
inline std::optional<int64_t> next_seed_beside(const TensorView& tensor) {
  constexpr uint64_t kWordsPerHash = 4;  // torch refuses an offset that is not a multiple
  if (!tensor.is_cuda() || cuda::capture_id(launch_beside(tensor))) return std::nullopt;
  const py::object torch_cuda = py::handle(PyImport_GetModuleDict())[py::handle(TD_NAME("torch.cuda"))];
  const py::object generator = TD_FIELD(torch_cuda, default_generators).cast<py::tuple>()[tensor.device_index()];
  const auto ask = [&](PyObject* name) {
    return owned(PyObject_CallMethodNoArgs(generator.ptr(), name)).cast<uint64_t>();
  };

  // These hold the GIL throughout, so two threads' calls never get one seed.
  const uint64_t seed = ask(TD_NAME("initial_seed")), offset = ask(TD_NAME("get_offset"));
  owned(PyObject_CallMethodOneArg(generator.ptr(), TD_NAME("set_offset"), py::int_(offset + kWordsPerHash).ptr()));
  const Words words = philox(seed, offset / kWordsPerHash, 0u, 0);
  return int64_t(uint64_t(words.x) << 32 | words.y);
}

inline void bind_seeds(py::module_& module) {
  using namespace py::literals;
  const auto view = [](py::handle logits) { return TensorView(logits, "the tensor of logits"); };
  const auto next_seed = [view](py::handle logits) { return next_seed_beside(view(logits)); };
  const auto capture_id = [view](py::handle logits) { return cuda::capture_id(launch_beside(view(logits))); };
  module.def("next_seed_beside", next_seed, "logits"_a);
  module.def("capture_id_beside", capture_id, "logits"_a);
}

}  // namespace tokendraw::python

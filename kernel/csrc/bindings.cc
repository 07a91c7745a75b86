// The Python module. It takes addresses and sizes, so it needs no torch headers and works with any torch.
// Python passes each record of common/job.h as a tuple of its fields, in order, and None for one that is absent.
#include <pybind11/pybind11.h>

#include "common/noise.h"
#include "common/request.h"
#include "cpu/api.h"
#include "cuda/api.h"
#include "cuda/layout.h"
#include "tensor_view.h"

namespace py = pybind11;

namespace tokendraw {
namespace {

template <class T>
void read(py::handle item, T& value);

template <class... T>
void fields(py::handle item, T&... values) {
  if (!PyTuple_Check(item.ptr()) || PyTuple_GET_SIZE(item.ptr()) != sizeof...(T)) {
    throw py::type_error("a record must be a tuple of its fields");
  }
  Py_ssize_t next = 0;
  (read(PyTuple_GET_ITEM(item.ptr(), next++), values), ...);
}

void record(py::handle h, Integers& v) { fields(h, v.data, v.wide); }
void record(py::handle h, Mask& v) { fields(h, v.data, v.stride, v.words); }
void record(py::handle h, Batch& v) { fields(h, v.requests, v.columns, v.ids, v.parents, v.row_starts, v.slots); }
void record(py::handle h, Options& v) { fields(h, v.order, v.all_greedy, v.processed, v.top_n, v.max_kept); }
void record(py::handle h, Tables& v) { fields(h, v.entries, v.hints, v.biases); }
void record(py::handle h, Pool& v) { fields(h, v.slots, v.vocab, v.max_biases, v.rules, v.positions, v.tables); }

// Strides come in elements, as torch has them.
void record(py::handle h, Matrix& v) {
  fields(h, v.data, v.dtype, v.rows, v.stride, v.vocab);
  v.stride *= size_of(v.dtype);
}

void record(py::handle h, Column& v) {
  if (PyFloat_Check(h.ptr())) {
    v = {nullptr, 0, Dtype::kF32, bit_cast<uint32_t>(float(h.cast<double>()))};
  } else if (PyLong_Check(h.ptr())) {
    v = {nullptr, 0, Dtype::kI64, PyLong_AsUnsignedLongLongMask(h.ptr())};
  } else {
    fields(h, v.data, v.stride, v.dtype);
    v.stride *= size_of(v.dtype);
  }
}

void record(py::handle h, Settings& v) {
  Column* c = v.columns;
  fields(h, c[kTemperature], c[kTopK], c[kTopP], c[kMinP], c[kSeed], c[kPosition]);
}

void record(py::handle h, Outputs& v) {
  fields(h, v.tokens, v.status, v.accept_length, v.accept_index, v.logprob, v.raw_logprob, v.rank, v.top_ids,
         v.top_logprobs, v.kept_ids, v.kept_count, v.probs);
}

void record(py::handle h, Job& v) {
  fields(h, v.task, v.logits, v.mask, v.settings, v.batch, v.options, v.pool, v.out);
}

void record(py::handle h, CommitJob& v) {
  fields(h, v.pool, v.requests, v.columns, v.slots, v.lengths, v.tokens, v.status);
}

[[maybe_unused]] void record(py::handle h, cuda::Launch& v) {
  fields(h, v.device, v.stream, v.overlap, v.cluster, v.workspace, v.workspace_bytes);
}

template <class T>
void read(py::handle item, T& value) {
  if (item.is_none()) return;
  if constexpr (std::is_scalar_v<T>) {
    if (std::is_pointer_v<T> && !PyLong_Check(item.ptr())) {  // a tensor stands for its address
      static const py::handle name = py::str("data_ptr").release();
      return read(item.attr(name)(), value);
    }
    const unsigned long long bits = PyLong_AsUnsignedLongLongMask(item.ptr());
    if (bits == ~0ull && PyErr_Occurred()) throw py::error_already_set();
    value = T(bits);
  } else {
    record(item, value);
  }
}

// Calls `function` on the records that Python passed, without the GIL.
template <class Result, class First, class Second>
auto entry(Result (*function)(const First&, Second)) {
  return [function](py::handle first_item, py::handle second_item) {
    First first{};
    std::decay_t<Second> second{};
    read(first_item, first);
    read(second_item, second);
    const py::gil_scoped_release release;
    return function(first, second);
  };
}

// The settings as Columns, if each is a `[requests]` tensor of exactly `tensor_type` on the logits' device. Else None.
py::object ready_columns(py::handle tensor_type, const py::dict& dtype_codes, const py::tuple& settings,
                         py::handle logits, int64_t requests) {
  static const TensorViewer view_of(tensor_type);
  static const py::handle dtype = PyUnicode_InternFromString("dtype");
  const auto home = view_of(logits);
  py::tuple columns(settings.size());
  for (size_t i = 0; i < settings.size(); ++i) {
    const py::object setting = settings[i];
    const auto view = home && py::type::handle_of(setting).is(tensor_type) ? view_of(setting) : std::nullopt;
    if (!view || view->dimensions != 1 || view->shape[0] != requests || !view->is_beside(*home)) return py::none();
    const py::handle code = PyDict_GetItem(dtype_codes.ptr(), setting.attr(dtype).ptr());
    if (!code) return py::none();
    const uintptr_t address = reinterpret_cast<uintptr_t>(view->data) + view->byte_offset;
    columns[i] = py::make_tuple(address, view->strides ? view->strides[0] : 1, code);
  }
  return columns;
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  module.def("run_cpu", entry(cpu::run));
  module.def("commit_cpu", [](py::handle item) {
    CommitJob job{};
    read(item, job);
    cpu::commit(job);
  });
#ifndef TOKENDRAW_CPU_ONLY
  module.def("run_cuda", entry(cuda::run));
  module.def("commit_cuda", entry(cuda::commit));
  module.def("cuda_problem", cuda::problem);
#endif
  module.def("ready_columns", ready_columns);
  module.attr("LEAST_TEMPERATURE") = kLeastTemperature;
  module.attr("SEED_STEP") = kSeedStep;
  module.def("renorm_workspace_bytes", cuda::renorm_workspace_bytes);
  module.def("noise", token_noise);
  module.def("philox", [](uint64_t seed, uint64_t position, uint32_t index, uint32_t purpose) {
    const Words words = philox(seed, position, index, purpose);
    return py::make_tuple(words.x, words.y, words.z, words.w);
  });
}

}  // namespace tokendraw

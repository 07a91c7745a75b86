// Makes the results of the extension's own calls. Their shapes and their memory come from Python.
#pragma once

#include <tuple>

#include "python/plain_arguments.h"

namespace tokendraw::python {

class ResultAllocator {
 public:
  // `module` is tokendraw_kernel/_native/allocation.py.
  explicit ResultAllocator(py::handle module)
      : result_type_(module.attr("SamplingResult")),
        forms_(module.attr("forms")),
        empty_on_cpu_(module.attr("empty_on_cpu")),
        empty_on_current_gpu_(module.attr("empty_on_current_gpu")),
        current_gpu_(module.attr("current_gpu")) {}

  bool serves(const TensorView& logits) const {
    return !logits.is_cuda() || owned(PyObject_CallNoArgs(current_gpu_.ptr())).cast<int>() == logits.device_index();
  }

  // A `SamplingResult` of new tensors, at which it points the job's outputs.
  py::object allocate(Job& job, const TensorView& logits, Lists lists) {
    const py::tuple forms = forms_of(job, lists);
    const py::handle empty = logits.is_cuda() ? empty_on_current_gpu_ : empty_on_cpu_;
    // Its `__init__` would only set each field, more slowly.
    auto* type = reinterpret_cast<PyTypeObject*>(result_type_.ptr());
    const py::object result = owned(type->tp_new(type, py::tuple().ptr(), nullptr));
    int index = 0;
    const auto add = [&](auto*& array, PyObject* name) {
      const py::handle form = PyTuple_GET_ITEM(forms.ptr(), index++);
      if (form.is_none()) return py::setattr(result, name, form);
      const py::object field = owned(PyObject_Call(empty.ptr(), form.ptr(), nullptr));
      array = TensorView(field, "a new tensor").data<std::remove_reference_t<decltype(*array)>>();
      py::setattr(result, name, field);
    };
#define TD_ADD(name, ...) add(job.out.name, TD_NAME(#name));
    TD_RESULT_FIELDS(TD_ADD)
#undef TD_ADD
    return result;
  }

 private:
  // A call is usually like the last one, and then Python is not asked again.
  py::tuple forms_of(const Job& job, Lists lists) {
    const Batch& batch = job.batch;
    const Key key{job.task, batch.requests, batch.columns, bool(batch.slots), lists.top, lists.kept};
    if (key == last_key_) return last_forms_;
    py::tuple cells = py::make_tuple(batch.requests);
    if (job.task == Task::kVerify) cells = py::make_tuple(batch.requests, batch.columns);
    const auto width = [](int count) { return count < 0 ? py::none() : py::cast(count); };
    const py::tuple forms =
        forms_(kTaskNames[int(job.task)], cells, bool(batch.slots), width(lists.top), width(lists.kept));
    last_key_ = key;  // only now, since another thread may have run during the call
    return last_forms_ = forms;
  }

  using Key = std::tuple<Task, int, int, bool, int, int>;

  py::object result_type_, forms_, empty_on_cpu_, empty_on_current_gpu_, current_gpu_;
  std::optional<Key> last_key_;
  py::tuple last_forms_;
};

}  // namespace tokendraw::python

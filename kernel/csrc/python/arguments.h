// From Python's tensors and dicts to the records of common/job.h. Python has checked shapes, dtypes and devices.
#pragma once

#include <algorithm>
#include <string_view>
#include <type_traits>

#include "common/job.h"
#include "cuda/api.h"
#include "python/tensor_view.h"

namespace tokendraw::python {

// The enumerator whose name, in the order of the enum, is `item`.
template <class Enum, size_t kCount>
Enum enum_from(py::handle item, const std::string_view (&names)[kCount]) {
  const auto place = std::find(names, names + kCount, item.cast<std::string_view>()) - names;
  if (place == kCount) throw py::value_error("unknown name " + item.cast<std::string>());
  return Enum(place);
}

// CTAs per row for every launch, for tests and tuning. 0 leaves it to the launcher.
inline int forced_cluster = 0;

inline cuda::Launch launch_on(int device, void* stream) {
  cuda::Launch launch{};
  launch.device = device;
  launch.stream = stream;
  launch.overlap = true;
  launch.cluster = forced_cluster;
  return launch;
}

inline cuda::Launch launch_beside(const TensorView& tensor) {
  return launch_on(tensor.device_index(), tensor.current_stream());
}

// The first `vocab` columns.
inline Matrix matrix_from(const TensorView& rows, int vocab) {
  return {rows.data<const char>(), rows.dtype().value(), rows.size(0), rows.stride(0) * rows.item_bytes(), vocab};
}

inline Mask mask_from(py::handle item) {
  if (item.is_none()) return {};
  const TensorView words(item, "vocab_mask");
  return {words.data<const uint32_t>(), words.stride(0), int(words.size(1))};
}

inline Integers integers_from(py::handle item, const char* name) {
  return item.is_none() ? Integers{} : TensorView(item, name).integers();
}

template <class T>
Column column_from(const TensorView& values, SettingInfo<T> info) {
  return {values.data<const char>(), values.stride(0) * values.item_bytes(), values.dtype().value(), info.wanted, 0};
}

// From a number, a tensor with a value per request or per slot, or nothing, which takes the default.
template <class T>
Column column_from(py::handle item, SettingInfo<T> info) {
  if (item && !PyFloat_Check(item.ptr()) && !PyLong_Check(item.ptr()))
    return column_from(TensorView(item, info.name), info);
  const T value = item ? item.cast<T>() : info.fallback;
  if constexpr (std::is_same_v<T, float>) {
    return {nullptr, 0, Dtype::kF32, info.wanted, bit_cast<uint32_t>(value)};
  } else {
    return {nullptr, 0, Dtype::kI64, info.wanted, uint64_t(value)};
  }
}

// A name as a Python string, which is made only once for each place that asks.
#define TD_NAME(name)                                              \
  [] {                                                             \
    static PyObject* const key = PyUnicode_InternFromString(name); \
    return key;                                                    \
  }()

// An attribute of a record.
#define TD_FIELD(record, name) py::getattr(record, TD_NAME(#name))

// Null if it is left out.
template <class T>
py::handle find_setting(const py::dict& settings, SettingInfo<T> info) {
  static PyObject* names[kSettingCount];
  if (!names[info.index]) names[info.index] = PyUnicode_InternFromString(info.name);
  return PyDict_GetItem(settings.ptr(), names[info.index]);
}

// Calls `visit(info, item)` for each setting. Most calls have only common ones, and are spared looking for the others.
template <class Visit>
void for_each_setting(const py::dict& settings, Visit visit) {
  size_t found = 0;
  Settings{}.for_each([&](auto info, auto) {
    const py::handle item = find_setting(settings, info);
    found += bool(item);
    visit(info, item);
  });
  const bool has_more = found < settings.size();
  RareSettings{}.for_each(
      [&](auto info, auto) { visit(info, has_more ? find_setting(settings, info) : py::handle()); });
}

template <class T>
void set_column(Job& job, SettingInfo<T> info, const Column& column) {
  job.settings[info.index] = column;
  if (info.index < kCommonSettingCount) return;
  job.options.has_rare_columns |= column.data || column.constant != column_from(py::handle(), info).constant;
}

inline void read_settings(const py::dict& settings, Job& job) {
  for_each_setting(settings, [&](auto info, py::handle item) { set_column(job, info, column_from(item, info)); });
}

// Whether it is a Python int, or for a float32 setting a float, within the table's range.
template <class T>
bool is_good_number(py::handle item, SettingInfo<T> info) {
  const auto fits = [&](auto value) { return value >= info.low && value <= info.high; };
  if (PyFloat_CheckExact(item.ptr())) return std::is_same_v<T, float> && fits(PyFloat_AS_DOUBLE(item.ptr()));
  int overflow = 0;
  return PyLong_CheckExact(item.ptr()) && fits(PyLong_AsLongLongAndOverflow(item.ptr(), &overflow)) && !overflow;
}

// Nothing unless it is a plain `[requests]` tensor beside the logits. Only the device can judge its values.
inline std::optional<TensorView> good_tensor(py::handle item, const TensorView& logits, int64_t requests) {
  const std::optional<TensorView> values = TensorView::of_plain(item);
  if (!values || !values->has_shape({requests}) || !values->is_beside(logits) || !values->dtype()) return std::nullopt;
  // torch's one public view that stands for the negative of its memory, a conjugate's imaginary part, is strided.
  if (values->stride(0) != 1 && item.attr("is_neg")().cast<bool>()) return std::nullopt;
  return values;
}

// The names of the settings that are neither, and that Python has yet to convert or refuse.
inline py::list unchecked_settings(const py::dict& settings, py::handle logits, int64_t requests) {
  const std::optional<TensorView> home = TensorView::of_plain(logits);
  py::list names;
  for_each_setting(settings, [&](auto info, py::handle item) {
    if (item && !is_good_number(item, info) && !(home && good_tensor(item, *home, requests))) names.append(info.name);
  });
  return names;
}

// A field that is left out is not wanted.
inline Outputs outputs_from(const py::dict& tensors, Widths widths) {
  Outputs out{};
  out.widths = widths;
#define TD_READ(name, type, ...)                                             \
  if (const py::handle item = PyDict_GetItem(tensors.ptr(), TD_NAME(#name))) \
    out.name = TensorView(item, #name).data<type>();
  TD_RESULT_FIELDS(TD_READ)
#undef TD_READ
  if (const py::handle item = PyDict_GetItem(tensors.ptr(), TD_NAME("probs")))
    out.probs = TensorView(item, "out").data<float>();
  if (const py::handle item = PyDict_GetItem(tensors.ptr(), TD_NAME("edges")))
    out.edges = TensorView(item, "edges").data<Ranked>();
  return out;
}

inline Batch batch_from(py::handle call, int64_t rows, bool has_row_per_id) {
  const py::object ids = TD_FIELD(call, ids);
  Batch batch{};
  batch.requests = int(rows), batch.columns = 1;
  if (!ids.is_none()) {
    const TensorView table(ids, "the tensor of candidates or token ids");
    batch.requests = int(table.size(0)), batch.columns = int(table.size(1));
  }
  batch.rows_per_request = has_row_per_id ? batch.columns : 1;
  batch.ids = integers_from(ids, "ids");
  batch.parents = integers_from(TD_FIELD(call, parents), "parents");
  batch.row_starts = integers_from(TD_FIELD(call, row_starts), "row_starts");
  batch.slots = integers_from(TD_FIELD(call, slots), "slots");
  return batch;
}

// `options` is an `Options` of tokendraw_kernel/_native/call.py.
inline void read_options(py::handle options, Job& job) {
  const auto width = [](py::handle item) { return item.is_none() ? 0 : item.cast<int>(); };
  const auto mode = enum_from<LogprobsMode>(TD_FIELD(options, logprobs_mode), kLogprobsModeNames);
  job.options.order = enum_from<FilterOrder>(TD_FIELD(options, filter_order), kFilterOrderNames);
  job.options.processed = mode == LogprobsMode::kProcessed;
  job.out.widths = {width(TD_FIELD(options, logprobs)), width(TD_FIELD(options, max_kept))};
}

// `call` is a `Call` of tokendraw_kernel/_native/call.py.
inline Job job_from(py::handle call, const py::dict& settings, const py::dict& outputs) {
  const py::object pool = TD_FIELD(call, pool);
  Job job{};
  job.task = enum_from<Task>(TD_FIELD(call, task), kTaskNames);
  job.logits = matrix_from(TensorView(TD_FIELD(call, logits), "the tensor of logits or probs"),
                           TD_FIELD(call, vocab).cast<int>());
  job.mask = mask_from(TD_FIELD(call, mask));
  read_settings(settings, job);
  job.batch = batch_from(call, job.logits.rows, job.task == Task::kVerify);
  read_options(TD_FIELD(call, options), job);
  job.options.greedy = job.task == Task::kRenorm                 ? Greedy::kNever
                       : TD_FIELD(call, all_greedy).cast<bool>() ? Greedy::kAlways
                                                                 : Greedy::kBySettings;
  if (!pool.is_none()) {
    job.pool = pool.cast<const Pool&>();
    job.options.report_on_request = TD_FIELD(call, report_on_request).cast<bool>();
  }
  job.out = outputs_from(outputs, job.out.widths);
  job.drawn = static_cast<const int32_t*>(integers_from(TD_FIELD(call, drawn), "drawn").data);
  return job;
}

}  // namespace tokendraw::python

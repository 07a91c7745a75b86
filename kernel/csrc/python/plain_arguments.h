// Reads the arguments of a usual call as the caller gave them, with no Python before it. It passes only what
// tokendraw_kernel/checks.py would pass unchanged. The rest is left to Python, which converts it or says what is wrong.
#pragma once

#include "python/arguments.h"
#include "python/quick_function.h"

namespace tokendraw::python {

// The tensors of `sample`, `verify` and a backend's step. None is absent.
struct Tensors {
  py::handle logits, mask, candidates, parents, row_starts;
};

// `logprobs` and `max_kept`, each of which is -1 for None.
struct Lists {
  int top = -1, kept = -1;
};

// The leading axes of a tensor, as rows of adjacent items.
struct Rows {
  int64_t count, stride, width;
};

// From two axes, or from three of which the first two are evenly spaced.
inline std::optional<Rows> plain_rows(const TensorView& tensor) {
  const int last = tensor.dimensions() - 1;
  if ((last != 1 && last != 2) || tensor.is_empty() || tensor.stride(last) != 1) return std::nullopt;
  if (last == 2 && tensor.stride(0) != tensor.size(1) * tensor.stride(1)) return std::nullopt;
  return Rows{tensor.items() / tensor.size(last), tensor.stride(last - 1), tensor.size(last)};
}

// Each of the following fills in its part of a job, and returns whether its arguments were plain.

// An int in the range, or None, which leaves `value` as it is.
inline bool read_plain_count(py::handle item, int least, int most, int& value) {
  if (item.is_none()) return true;
  int overflow = 0;
  const int64_t found = PyLong_CheckExact(item.ptr()) ? PyLong_AsLongLongAndOverflow(item.ptr(), &overflow) : -1;
  value = int(found);
  return found >= least && found <= most;  // no count is negative, and one that overflows reads as -1
}

template <size_t kCount>
bool read_plain_choice(py::handle item, const std::string_view (&names)[kCount], int& place) {
  if (!PyUnicode_CheckExact(item.ptr())) return false;
  for (place = 0; place < int(kCount); ++place) {
    if (PyUnicode_CompareWithASCIIString(item.ptr(), names[place].data()) == 0) return true;
  }
  return false;
}

// From the fields of `Options`, in tokendraw_kernel/_native/call.py.
inline bool read_plain_options(Arguments options, Job& job, Lists& lists) {
  int order = 0, mode = 0;
  if (!read_plain_choice(options[0], kFilterOrderNames, order) ||
      !read_plain_choice(options[1], kLogprobsModeNames, mode) ||
      !read_plain_count(options[2], 0, kMaxTopLogprobs, lists.top) ||
      !read_plain_count(options[3], 0, kMaxKept, lists.kept))
    return false;
  job.options.order = FilterOrder(order);
  job.options.processed = LogprobsMode(mode) == LogprobsMode::kProcessed;
  job.out.widths = {greater(lists.top, 0), greater(lists.kept, 0)};
  return true;
}

// Ids of that shape beside the logits, or None.
inline bool read_plain_ids(py::handle item, const TensorView& logits, std::initializer_list<int64_t> shape,
                           Integers& ids) {
  if (item.is_none()) return true;
  const std::optional<TensorView> tensor = TensorView::of_plain(item);
  if (!tensor || !tensor->is_beside(logits) || !tensor->holds_ids() || !tensor->has_shape(shape)) return false;
  ids = tensor->integers();
  return true;
}

inline bool read_plain_mask(py::handle item, const TensorView& logits, Job& job) {
  if (item.is_none()) return true;
  const std::optional<TensorView> words = TensorView::of_plain(item);
  if (!words || !words->is_beside(logits) || words->dtype() != Dtype::kI32) return false;
  const std::optional<Rows> rows = plain_rows(*words);
  if (!rows || rows->count != job.logits.rows) return false;
  job.mask = {words->data<const uint32_t>(), rows->stride, int(rows->width)};
  return true;
}

inline bool read_plain_drafts(const Tensors& tensors, const TensorView& logits, Job& job) {
  const std::optional<TensorView> candidates = TensorView::of_plain(tensors.candidates);
  if (!candidates || !candidates->is_beside(logits) || !candidates->holds_ids()) return false;
  if (candidates->dimensions() != 2 || candidates->is_empty() || candidates->size(1) > kMaxDraftTokens) return false;
  const int64_t requests = candidates->size(0), n = candidates->size(1);
  const bool has_row_each = job.logits.rows == requests * n && (logits.dimensions() == 2 || logits.size(1) == n);
  job.batch = {int(requests), int(n), int(n), candidates->integers()};
  return (has_row_each || !tensors.row_starts.is_none()) &&
         read_plain_ids(tensors.parents, logits, {requests, n}, job.batch.parents) &&
         read_plain_ids(tensors.row_starts, logits, {requests + 1}, job.batch.row_starts);
}

// For the job's task. A `vocab` of 0 is the logits' width.
inline bool read_plain_tensors(const Tensors& tensors, const TensorView& logits, int vocab, Job& job) {
  const std::optional<Dtype> dtype = logits.dtype();
  const std::optional<Rows> rows = plain_rows(logits);
  if (!rows || !(logits.is_cuda() || logits.is_cpu())) return false;
  if (dtype != Dtype::kF32 && dtype != Dtype::kF16 && dtype != Dtype::kBF16) return false;
  if (vocab ? vocab > rows->width : rows->width > kMaxVocabSize) return false;
  job.logits = {logits.data<const char>(), *dtype, rows->count, rows->stride * logits.item_bytes(),
                vocab ? vocab : int(rows->width)};
  if (!read_plain_mask(tensors.mask, logits, job)) return false;
  if (job.task == Task::kVerify) return read_plain_drafts(tensors, logits, job);
  job.batch = {int(rows->count), 1, 1};
  return logits.dimensions() == 2 && tensors.parents.is_none() && tensors.row_starts.is_none();
}

// From a number, a tensor, or nothing, which takes the default.
template <class T>
bool read_plain_setting(py::handle item, SettingInfo<T> info, const TensorView& logits, Job& job) {
  if (!item || is_good_number(item, info)) {
    set_column(job, info, column_from(item, info));
    return true;
  }
  const std::optional<TensorView> values = good_tensor(item, logits, job.batch.requests);
  if (values) set_column(job, info, column_from(*values, info));
  return bool(values);
}

// `common` is in the order of the table. The seed may be None, and then the position too: they take their defaults.
inline bool read_plain_settings(Arguments common, const py::dict& filters, const TensorView& logits, Job& job) {
  bool is_plain = true;
  Settings{}.for_each([&](auto info, auto) {
    const py::handle item = common[info.index];
    const bool is_left_out =
        (info.index == kSeed || info.index == kPosition) && item.is_none() && common[kSeed].is_none();
    is_plain &= read_plain_setting(is_left_out ? py::handle() : item, info, logits, job);
  });
  size_t unread = filters.size();
  RareSettings{}.for_each([&](auto info, auto) {
    const py::handle item = unread ? find_setting(filters, info) : py::handle();
    unread -= bool(item);
    is_plain &= read_plain_setting(item, info, logits, job);
  });
  return is_plain && !unread;  // a name that is left is no setting
}

}  // namespace tokendraw::python

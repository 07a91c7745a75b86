// A request's list of ids, read and checked in one pass. A prompt has thousands, and Python would take longer over them
// than over all the rest of an admission.
#pragma once

#include <vector>

#include "cpu/api.h"
#include "python/tensor_view.h"

namespace tokendraw::python {

class TokenIds {
 public:
  // From a list or tuple of Python ints, or a vector of int32 or int64 on the CPU. Nothing for anything else, or if an
  // id is outside the vocabulary: Python then converts it or says what is wrong.
  static std::optional<TokenIds> of_plain(py::handle item, int vocab) {
    if (PyList_CheckExact(item.ptr()) || PyTuple_CheckExact(item.ptr())) {
      PyObject** items = PySequence_Fast_ITEMS(item.ptr());
      return read(PySequence_Fast_GET_SIZE(item.ptr()), vocab, [&](int64_t i) {
        int overflow;  // in which case the answer is -1, as it is for what is no int
        return PyLong_CheckExact(items[i]) ? PyLong_AsLongLongAndOverflow(items[i], &overflow) : -1;
      });
    }
    const std::optional<TensorView> tensor = TensorView::of_plain(item);
    if (!tensor || !tensor->is_cpu() || tensor->dimensions() != 1 || !tensor->holds_ids()) return std::nullopt;
    const Integers ids = tensor->integers();
    return read(tensor->size(0), vocab, [&](int64_t i) { return ids[i]; });
  }

  cpu::Ids view() const { return {ids_.data(), int64_t(ids_.size())}; }

 private:
  template <class IdAt>
  static std::optional<TokenIds> read(int64_t count, int vocab, IdAt id_at) {
    TokenIds found;
    found.ids_.resize(count);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t id = found.ids_[i] = id_at(i);
      if (id < 0 || id >= vocab) return std::nullopt;
    }
    return found;
  }

  std::vector<int64_t> ids_;
};

}  // namespace tokendraw::python

// A tensor's address, shape, dtype and device, through DLPack's C interface. It is quicker than Python's getters, and
// the same in every version of torch.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <optional>
#include <string>

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#else
#include <ATen/dlpack.h>  // torch's copy
#endif

#include "common/tensors.h"

namespace tokendraw::python {

namespace py = pybind11;

// It borrows from the tensor, which the caller keeps alive.
class TensorView {
 public:
  // Once, before any view is taken.
  static void bind_to(py::handle tensor_type) {
    const py::object capsule = tensor_type.attr("__dlpack_c_exchange_api__");
    api_ = static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (!api_) throw py::error_already_set();
    if (api_->header.version.major != DLPACK_MAJOR_VERSION) throw py::import_error("this torch's DLPack is too new");
    type_ = reinterpret_cast<PyTypeObject*>(tensor_type.inc_ref().ptr());
  }

  // Nothing for a subclass, which may only pretend to hold values, for anything that DLPack cannot describe, or for a
  // tensor without memory.
  static std::optional<TensorView> of_plain(py::handle item) {
    if (!Py_IS_TYPE(item.ptr(), type_)) return std::nullopt;
    TensorView view;
    if (api_->dltensor_from_py_object_no_sync(item.ptr(), &view.dl_) != 0) {
      PyErr_Clear();
      return std::nullopt;
    }
    return view.dl_.data ? std::optional(view) : std::nullopt;
  }

  // `name` is for errors.
  TensorView(py::handle item, const char* name) {
    if (!PyObject_TypeCheck(item.ptr(), type_)) throw py::type_error(std::string(name) + " must be a tensor");
    if (api_->dltensor_from_py_object_no_sync(item.ptr(), &dl_) != 0) throw py::error_already_set();
    // A kernel would take a null address for "absent". Functional tensors have one, as do those whose storage was
    // freed.
    if (!dl_.data && !is_empty())
      throw py::value_error(std::string(name) + " has no memory of its own for the kernel to use");
  }

  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(static_cast<char*>(dl_.data) + dl_.byte_offset);
  }

  int dimensions() const { return dl_.ndim; }
  int64_t size(int axis) const { return dl_.shape[axis]; }
  int64_t stride(int axis) const { return dl_.strides[axis]; }  // in items
  int64_t item_bytes() const { return dl_.dtype.bits / 8; }

  int64_t items() const {
    int64_t count = 1;
    for (int axis = 0; axis < dl_.ndim; ++axis) count *= size(axis);
    return count;
  }

  bool has_shape(std::initializer_list<int64_t> shape) const {
    return std::equal(shape.begin(), shape.end(), dl_.shape, dl_.shape + dl_.ndim);
  }

  bool is_contiguous() const {
    int64_t step = 1;
    for (int axis = dl_.ndim - 1; axis >= 0; step *= size(axis--)) {
      if (size(axis) != 1 && stride(axis) != step) return false;
    }
    return true;
  }

  // Whether `integers` can stand for it.
  bool holds_ids() const { return (dtype() == Dtype::kI32 || dtype() == Dtype::kI64) && is_contiguous(); }
  Integers integers() const { return {data<const void>(), dtype() == Dtype::kI64}; }

  bool is_empty() const { return items() == 0; }
  bool is_cpu() const { return dl_.device.device_type == kDLCPU; }
  bool is_cuda() const { return dl_.device.device_type == kDLCUDA; }
  int device_index() const { return dl_.device.device_id; }

  bool is_beside(const TensorView& other) const {
    return dl_.device.device_type == other.dl_.device.device_type && device_index() == other.device_index();
  }

  // torch's current stream on the tensor's GPU.
  void* current_stream() const {
    void* stream = nullptr;
    if (api_->current_work_stream(kDLCUDA, device_index(), &stream) != 0) throw py::error_already_set();
    return stream;
  }

  // Nothing for one that the kernel cannot read. A bool is a byte.
  std::optional<Dtype> dtype() const {
    const DLDataType type = dl_.dtype;
    const int log_size = type.bits == 8 ? 0 : type.bits == 16 ? 1 : type.bits == 32 ? 2 : type.bits == 64 ? 3 : -1;
    if (log_size < 0 || type.lanes != 1) return std::nullopt;
    if (type.code == kDLInt) return Dtype(int(Dtype::kI8) + log_size);
    if (type.code == kDLUInt || type.code == kDLBool) return Dtype(int(Dtype::kU8) + log_size);
    if (type.code == kDLFloat && log_size > 0) return Dtype(int(Dtype::kF16) + log_size - 1);
    if (type.code == kDLBfloat) return Dtype::kBF16;
    return std::nullopt;
  }

 private:
  TensorView() = default;

  inline static const DLPackExchangeAPI* api_;
  inline static PyTypeObject* type_;
  DLTensor dl_;
};

}  // namespace tokendraw::python

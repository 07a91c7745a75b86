// A Python function without pybind11's dispatch, which takes longer than reading all of a call's tensors.
#pragma once

#include <pybind11/pybind11.h>

#include <stdexcept>

namespace tokendraw::python {

namespace py = pybind11;

// What a call of Python's C interface returned. Null means that it raised.
inline py::object owned(PyObject* item) {
  if (!item) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(item);
}

// A function's positional arguments, or the items of a tuple among them. It borrows them.
class Arguments {
 public:
  Arguments(PyObject* const* items, Py_ssize_t count) : items_(items), count_(count) {}

  py::handle operator[](Py_ssize_t i) const {
    if (i >= count_) throw py::type_error("too few arguments");
    return items_[i];
  }

  Arguments tuple_at(Py_ssize_t i) const {
    PyObject* tuple = (*this)[i].ptr();
    if (!PyTuple_Check(tuple)) throw py::type_error("expected a tuple");
    return {PySequence_Fast_ITEMS(tuple), PyTuple_GET_SIZE(tuple)};
  }

 private:
  PyObject* const* items_;
  Py_ssize_t count_;
};

template <class Callable>
PyObject* call_quickly(PyObject* capsule, PyObject* const* items, Py_ssize_t count) {
  try {
    return (*static_cast<Callable*>(PyCapsule_GetPointer(capsule, nullptr)))({items, count}).release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

// It owns `callable`, which takes `Arguments` and returns a `py::object`.
template <class Callable>
py::object quick_function(Callable callable, py::handle module_name) {
  const auto erased = reinterpret_cast<void (*)()>(call_quickly<Callable>);  // Python casts it back, by the flag
  static PyMethodDef definition{"quick_function", reinterpret_cast<PyCFunction>(erased), METH_FASTCALL, nullptr};
  const py::capsule owner(new Callable(std::move(callable)), [](void* own) { delete static_cast<Callable*>(own); });
  return owned(PyCFunction_NewEx(&definition, owner.ptr(), module_name.ptr()));
}

}  // namespace tokendraw::python

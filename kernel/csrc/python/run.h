// Runs a job on the device that holds its tensors.
#pragma once

#include "cpu/api.h"
#include "python/arguments.h"

namespace tokendraw::python {

template <class T>
T* data_or_null(py::handle item) {
  return item.is_none() ? nullptr : TensorView(item, "a tensor").data<T>();
}

// It does nothing if `rows` has none.
template <class SomeJob>
void run_beside(const TensorView& rows, const SomeJob& job, int threads) {
  for (int axis = 0; axis < rows.dimensions() - 1; ++axis) {
    if (!rows.size(axis)) return;
  }
  const bool on_gpu = rows.is_cuda();
  const cuda::Launch launch = on_gpu ? launch_beside(rows) : cuda::Launch{};
  const py::gil_scoped_release release;
  on_gpu ? cuda::run(job, launch) : cpu::run(job, threads);
}

}  // namespace tokendraw::python

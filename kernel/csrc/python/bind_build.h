// What code the extension holds, and which of it can run.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cpu/api.h"
#include "cuda/api.h"

namespace tokendraw::python {

inline void bind_build(pybind11::module_& module) {
  using namespace pybind11::literals;
  using cuda::Build;
  pybind11::class_<Build>(module, "CudaBuild")
      .def(pybind11::init<int, std::vector<int>, std::vector<int>>(), "toolkit"_a, "machine_code"_a, "ptx"_a)
      .def_property_readonly("toolkit", [](const Build& build) { return Build::version(build.toolkit); })
      .def_readonly("machine_code", &Build::machine_code)
      .def_readonly("ptx", &Build::ptx)
      .def("has_machine_code_for", &Build::has_machine_code_for, "card"_a)
      .def("driver_problem", &Build::driver_problem, "driver"_a)
      .def("card_problem", &Build::card_problem, "driver"_a, "card"_a)
      .def_static("remedy", Build::remedy, "card"_a);
  module.def("cuda_build", cuda::build);
  module.def("cuda_problem", cuda::problem, "device"_a);
  module.def("instruction_set", cpu::instruction_set);
}

}  // namespace tokendraw::python

// The Python module. It reads tensors through DLPack, so it links nothing of torch's and one build serves every torch.
#include <pybind11/pybind11.h>

#include "python/bind_admission.h"
#include "python/bind_build.h"
#include "python/bind_internals.h"
#include "python/bind_jobs.h"
#include "python/bind_plain_calls.h"
#include "python/bind_screening.h"
#include "python/bind_seeds.h"
#include "python/bind_slots.h"
#include "python/bind_training.h"

PYBIND11_MODULE(_C, module) {
  using namespace tokendraw::python;
  TensorView::bind_to(py::module_::import("torch").attr("Tensor"));
  bind_build(module);
  bind_slots(module);
  bind_admission(module);
  bind_jobs(module);
  bind_seeds(module);
  bind_plain_calls(module);
  bind_training(module);
  bind_screening(module);
  bind_internals(module);
}

// The calls behind tokendraw_kernel/training/. Its records are read by their fields' names.
#pragma once

#include "python/run.h"

namespace tokendraw::python {

inline training::Rows rows_from(const TensorView& tensor) {
  const int axes = tensor.dimensions() - 1;
  if (axes > training::Rows::kMaxAxes) throw py::value_error("too many axes");
  training::Rows rows{tensor.data<char>(), tensor.dtype().value(), int(tensor.size(axes))};
  for (int axis = axes - 1; axis >= 0; --axis) {
    if (tensor.size(axis) == 1) continue;
    rows.sizes[rows.axes] = uint32_t(tensor.size(axis));
    rows.strides[rows.axes++] = tensor.stride(axis) * tensor.item_bytes();
  }
  return rows;
}

inline training::IdTable id_table_from(py::handle item, const char* name) {
  if (item.is_none()) return {};
  const TensorView table(item, name);
  return {table.integers(), int(table.size(1))};
}

// `inputs` is an `Inputs` of tokendraw_kernel/training/from_logits.py.
inline training::Inputs inputs_from(py::handle inputs, const TensorView& logits) {
  training::Inputs in{rows_from(logits)};
  const TensorView temperature(TD_FIELD(inputs, temperature), "temperature");
  in.rows = int(temperature.items());
  in.temperature = temperature.data<const float>();
  in.first_id = TD_FIELD(inputs, first_id).cast<int>();
  in.vocab = TD_FIELD(inputs, vocab).cast<int>();
  in.tokens = std::clamp(in.vocab - in.first_id, 0, in.logits.width);
  in.mask = mask_from(TD_FIELD(inputs, mask));
  in.scored = id_table_from(TD_FIELD(inputs, ids), "token_ids");
  in.keeps_scored = TD_FIELD(inputs, keeps_scored).cast<bool>();
  in.listed = id_table_from(TD_FIELD(inputs, kept_ids), "kept_ids");
  in.edges = data_or_null<const Ranked>(TD_FIELD(inputs, edges));
  return in;
}

// `measures` is a `Measures` or a `Saved` of tokendraw_kernel/training/records.py.
inline training::Measures measures_from(py::handle measures) {
  return {data_or_null<float>(TD_FIELD(measures, peaks)), data_or_null<Mass>(TD_FIELD(measures, masses))};
}

inline void measure(py::handle logits, py::handle inputs, py::handle measures, py::handle phase, int threads) {
  const TensorView view(logits, "logits");
  const auto which = enum_from<training::Phase>(phase, training::kPhaseNames);
  training::MeasureJob job{inputs_from(inputs, view), measures_from(measures), which};
  job.out.status = data_or_null<int32_t>(TD_FIELD(measures, status));
  job.out.logprob = data_or_null<float>(TD_FIELD(measures, logprob));
  job.out.entropy = data_or_null<float>(TD_FIELD(measures, entropy));
  run_beside(view, job, threads);
}

inline void differentiate(py::handle logits, py::handle inputs, py::handle measures, py::handle logprob_gradient,
                          py::handle entropy_gradient, float scale, float inverse_cap, py::handle out,
                          py::handle scratch, int threads) {
  const TensorView view(logits, "logits");
  training::GradientJob job{inputs_from(inputs, view), measures_from(measures)};
  job.logprob_gradient = data_or_null<const float>(logprob_gradient);
  job.entropy_gradient = data_or_null<const float>(entropy_gradient);
  job.scale = scale, job.inverse_cap = inverse_cap;
  job.out = rows_from(TensorView(out, "out"));
  job.scratch = data_or_null<float>(scratch);
  run_beside(view, job, threads);
}

inline void bind_training(py::module_& module) {
  using namespace py::literals;
  module.def("measure", measure, "logits"_a, "inputs"_a, "measures"_a, "phase"_a, "threads"_a);
  module.def("differentiate", differentiate, "logits"_a, "inputs"_a, "measures"_a, "logprob_gradient"_a,
             "entropy_gradient"_a, "scale"_a, "inverse_cap"_a, "out"_a, "scratch"_a, "threads"_a);
  module.attr("MAX_ROW_AXES") = training::Rows::kMaxAxes;
  module.attr("LISTED") = training::kListed;
  module.attr("ROW_PEAKS") = int(training::kScoredLogits);
  module.attr("ROW_MASSES") = int(training::kMassCount);
  module.attr("KEPT_MASS") = int(training::kKeptMass);
}

}  // namespace tokendraw::python

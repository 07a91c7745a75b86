// The calls behind tokendraw_kernel/screening/. Its records are read by their fields' names.
#pragma once

#include "common/screening/arithmetic.h"
#include "common/screening/scratch.h"
#include "python/run.h"

namespace tokendraw::python {

// A vector has a row for each of its numbers.
inline screening::Rows float_rows_from(py::handle item, const char* name) {
  if (item.is_none()) return {};
  const TensorView tensor(item, name);
  return {tensor.data<const char>(), tensor.dtype().value(), tensor.stride(0) * tensor.item_bytes()};
}

inline screening::Product product_from(py::handle states, py::handle weight, py::handle bias,
                                       const TensorView& logits) {
  const TensorView view(states, "hidden");
  return {view.data<const float>(),      float_rows_from(weight, "weight"),
          float_rows_from(bias, "bias"), int(logits.size(0)),
          int(logits.size(1)),           int(view.size(1)),
          logits.data<float>()};
}

// `copy` is a `Copy` of copy.py, and `work` a `Workspace` of stages.py.
inline screening::RoundJob round_job_from(py::handle hidden, py::handle copy, py::handle work) {
  const TensorView codes(TD_FIELD(copy, codes), "codes"), states(TD_FIELD(work, states), "states");
  screening::RoundJob job{float_rows_from(hidden, "hidden")};
  job.copy = {codes.data<const int8_t>(),
              data_or_null<const screening::Terms>(TD_FIELD(copy, terms)),
              data_or_null<const float>(TD_FIELD(copy, mean_row)),
              data_or_null<const float>(TD_FIELD(copy, mean_state)),
              data_or_null<const float>(TD_FIELD(copy, column_scales)),
              data_or_null<const float>(TD_FIELD(copy, longest)),
              int(codes.size(1))};
  job.rows = int(states.size(0)), job.width = int(states.size(1));
  job.states = states.data<float>();
  job.codes = data_or_null<int8_t>(TD_FIELD(work, codes));
  job.terms = data_or_null<screening::Terms>(TD_FIELD(work, terms));
  job.queues[0] = {data_or_null<uint32_t>(TD_FIELD(work, dense_rows))};
  job.queues[1] = {data_or_null<uint32_t>(TD_FIELD(work, doubts))};
  return job;
}

inline screening::Bounds bounds_from(py::handle work) {
  const TensorView maxima(TD_FIELD(work, maxima), "maxima");
  return {maxima.data<float>(), data_or_null<screening::ChunkGaps>(TD_FIELD(work, gaps)), int(maxima.size(1))};
}

inline void round_states(py::handle hidden, py::handle copy, py::handle work, int threads) {
  run_beside(TensorView(hidden, "hidden"), round_job_from(hidden, copy, work), threads);
}

inline void bound_on_cpu(py::handle copy, py::handle work, int vocab, int threads) {
  const screening::BoundJob job{round_job_from(py::none(), copy, work), vocab, bounds_from(work)};
  const py::gil_scoped_release release;
  cpu::run(job, threads);
}

// The last three stages. `outputs` only say what the sampler will be asked for.
inline void settle(py::handle call, const py::dict& settings, const py::dict& outputs, py::handle weight,
                   py::handle bias, py::handle copy, py::handle work, int threads) {
  const TensorView logits(TD_FIELD(call, logits), "logits");
  const screening::SettleJob job{{product_from(TD_FIELD(work, states), weight, bias, logits),
                                  {data_or_null<uint32_t>(TD_FIELD(work, dense_rows))}},
                                 {data_or_null<uint32_t>(TD_FIELD(work, doubts))},
                                 bounds_from(work),
                                 data_or_null<const screening::Terms>(TD_FIELD(work, terms)),
                                 data_or_null<const float>(TD_FIELD(copy, usual_residual)),
                                 data_or_null<int32_t>(TD_FIELD(call, drawn)),
                                 data_or_null<char>(TD_FIELD(work, scratch)),
                                 job_from(call, settings, outputs)};
  run_beside(logits, job, threads);
  run_beside(logits, screening::DeepenJob{job}, threads);
  run_beside(logits, job.dense, threads);
}

inline void dense_logits(py::handle states, py::handle weight, py::handle bias, py::handle out, int threads) {
  const TensorView logits(out, "logits");
  run_beside(logits, screening::DenseJob{product_from(states, weight, bias, logits)}, threads);
}

inline void bind_screening(py::module_& module) {
  using namespace py::literals;
  module.def("round_states", round_states, "hidden"_a, "copy"_a, "work"_a, "threads"_a);
  module.def("bound_on_cpu", bound_on_cpu, "copy"_a, "work"_a, "vocab"_a, "threads"_a);
  module.def("settle", settle, "call"_a, "settings"_a, "outputs"_a, "weight"_a, "bias"_a, "copy"_a, "work"_a,
             "threads"_a);
  module.def("dense_logits", dense_logits, "states"_a, "weight"_a, "bias"_a, "out"_a, "threads"_a);
  module.def("settling_bytes", screening::Scratch::bytes, "vocab"_a, "has_slots"_a);
  module.attr("CHUNK") = kChunk;
  module.attr("HIGH_UNIT") = screening::kHighUnit;
  module.attr("GAP_SHRINK") = screening::kGapShrink;
  module.attr("MOST_COLUMNS_IN_INT32") = screening::kMostColumnsInInt32;
  module.attr("LEAST_STEP") = screening::kTiny;
}

}  // namespace tokendraw::python

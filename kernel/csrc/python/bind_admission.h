// From a request's settings to its slot. Python checks the settings, and moves the image's bytes to the device.
#pragma once

#include <pybind11/stl.h>

#include <cstring>

#include "cpu/api.h"
#include "cuda/launch/layout.h"
#include "python/arguments.h"
#include "python/token_ids.h"

namespace tokendraw::python {

inline cpu::Ids ids_from(py::handle item) { return item.cast<const TokenIds&>().view(); }

// From all of their ids in one list, and the length of each.
inline std::vector<cpu::Ids> sequences_from(py::handle item) {
  const auto [all, lengths] = item.cast<std::pair<py::object, std::vector<int64_t>>>();
  std::vector<cpu::Ids> sequences;
  const int64_t* next = ids_from(all).data;
  for (int64_t length : lengths) sequences.push_back({std::exchange(next, next + length), length});
  return sequences;
}

// `settings` is what tokendraw_kernel/state/admission.py returns. The result borrows its lists of ids.
inline cpu::Admission admission_from(int vocab, const py::dict& settings) {
  cpu::Admission request{vocab};
  const auto read = [&](PyObject* name, auto& field) {
    using Field = std::remove_reference_t<decltype(field)>;
    const py::handle item = PyDict_GetItem(settings.ptr(), name);
    if (!item) return;
    if constexpr (std::is_same_v<Field, cpu::Ids> || std::is_same_v<Field, std::optional<cpu::Ids>>) {
      field = ids_from(item);
    } else if constexpr (std::is_same_v<Field, std::vector<cpu::Ids>>) {
      field = sequences_from(item);
    } else if constexpr (std::is_same_v<Field, std::optional<FilterOrder>>) {
      field = enum_from<FilterOrder>(item, kFilterOrderNames);
    } else {
      field = item.cast<Field>();
    }
  };
#define TD_READ(type, name) read(TD_NAME(#name), request.name);
  TD_ADMISSION_FIELDS(TD_READ)
#undef TD_READ
  request.rare.for_each([&](auto info, auto& value) {
    if (const py::handle item = find_setting(settings, info)) value = item.cast<decltype(info.low)>();
  });
  return request;
}

// All that a slot is to hold of a request. Making it changes nothing, so it may refuse.
class SlotImage {
 public:
  SlotImage(const Pool& pool, const py::dict& settings) : pool_(pool) {
    const cpu::Admission request = admission_from(pool.vocab, settings);
    if (request.keeps_order()) {
      check_history_fits(request);
      order_ = cpu::encode_order(request);
    }
    rules_ = cpu::encode_rules(request);
    tables_ = cpu::encode_tables(request, rules_);
    if ((tables_ || order_) && !pool.tables.hints)
      throw py::value_error("penalties, bias, bans, min_tokens and a thinking budget need a RequestState with history");
  }

  // The size of the request's own memory for its history's order, which must start as zeros. 0 if it needs none.
  int64_t order_bytes(bool on_gpu) const {
    if (!order_) return 0;
    const int64_t marks_bytes = on_gpu ? cuda::MarksLayout{pool_.vocab}.bytes_for(pool_.max_columns) : 0;
    return order_->rules_offset + sizeof(OrderRules) + int64_t(pool_.max_history) * sizeof(int32_t) + marks_bytes;
  }

  // Of what is too long to be an argument of a launch.
  int64_t staged_bytes() const {
    int64_t size = 0;
    InstallJob unused;
    for_each_list(unused, [&](auto&, const void*, size_t bytes) { size += bytes; });
    return size;
  }

  // Into a tensor of that many bytes on the CPU.
  void stage(py::handle buffer) const {
    char* next = TensorView(buffer, "the buffer").data<char>();
    InstallJob unused;
    for_each_list(unused, [&](auto&, const void* items, size_t bytes) {
      next = std::copy_n(static_cast<const char*>(items), bytes, next);
    });
  }

  // `columns` are the common settings' tensors and `values` the slot's item of each. `staged` is what `stage` wrote,
  // now on the pool's device, and `order` the request's own memory. Each is None if it would be empty.
  void install(int slot, const std::vector<py::handle>& columns, const std::vector<std::string_view>& values,
               py::handle staged, py::handle order) const {
    const bool is_plain_sink = slot == pool_.slots && !tables_;  // the sink has settings, but no tables
    if (!pool_.is_live(slot) && !is_plain_sink) throw py::index_error("the pool has no slot " + std::to_string(slot));
    InstallJob job{rules_, pool_, slot};
    for (int i = 0; i < kCommonSettingCount; ++i) {
      const int words = int(values.at(i).size() / sizeof(uint32_t));
      uint32_t* item = TensorView(columns.at(i), "a setting").data<uint32_t>() + int64_t(slot) * words;
      for (int word = 0; word < words; ++word) {
        job.settings[2 * i + word].address = item + word;
        std::memcpy(&job.settings[2 * i + word].value, &values[i][word * sizeof(uint32_t)], sizeof(uint32_t));
      }
    }
    if (tables_) job.has_tables = true, job.background = tables_->background;
    if (order_) {
      job.order = TensorView(order, "order").data<uint32_t>();
      job.rules.rare.order = reinterpret_cast<OrderRules*>(job.order + order_->rules_offset / sizeof(uint32_t));
    }
    const char* next = staged.is_none() ? nullptr : TensorView(staged, "staged").data<const char>();
    for_each_list(job, [&](auto& list, const void*, size_t bytes) {
      list = {reinterpret_cast<decltype(list.items)>(next), int(bytes / sizeof(*list.items))};
      next += bytes;
    });

    const TensorView home(columns[0], "a setting");
    if (home.is_cuda()) {
      const cuda::Launch launch = launch_beside(home);
      const py::gil_scoped_release release;
      return cuda::install(job, launch);
    }
    job.part_tokens = kMaxVocabSize;
    install_part(job, 0, ThreadGroup::alone());
  }

 private:
  void check_history_fits(const cpu::Admission& request) const {
    const int64_t length = request.prompt_ids.count + request.output_ids.count;
    if (length <= pool_.max_history) return;
    throw py::value_error(
        "this request's settings need its history in order, so prompt_ids and output_ids must hold "
        "at most max_history=" +
        std::to_string(pool_.max_history) + " ids, got " + std::to_string(length));
  }

  // Calls `visit(the job's list, its items here, their size in bytes)`, in the order in which they are staged.
  template <class Visit>
  void for_each_list(InstallJob& job, Visit visit) const {
    if (tables_) {
      visit(job.entries, tables_->entries.data(), tables_->entries.size() * sizeof(OwnEntry));
      visit(job.biases, tables_->biases.data(), tables_->biases.size() * sizeof(Bias));
    }
    if (order_) visit(job.order_start, order_->bytes.data(), order_->bytes.size());
  }

  Pool pool_;
  SlotRules rules_;
  std::optional<cpu::TablesImage> tables_;
  std::optional<cpu::OrderImage> order_;
};

inline void bind_admission(py::module_& module) {
  using namespace py::literals;
  static const SlotRules no_rules;
  module.attr("NO_RULES") = py::bytes(reinterpret_cast<const char*>(&no_rules), sizeof(no_rules));
  py::class_<TokenIds>(module, "TokenIds", py::module_local())
      .def_static("of_plain", TokenIds::of_plain, "ids"_a, "vocab"_a)
      .def("__len__", [](const TokenIds& ids) { return ids.view().count; });
  py::class_<SlotImage>(module, "SlotImage", py::module_local())
      .def(py::init<const Pool&, const py::dict&>(), "pool"_a, "settings"_a)
      .def("order_bytes", &SlotImage::order_bytes, "on_gpu"_a)
      .def("staged_bytes", &SlotImage::staged_bytes)
      .def("stage", &SlotImage::stage, "buffer"_a)
      .def("install", &SlotImage::install, "slot"_a, "columns"_a, "values"_a, "staged"_a, "order"_a);
}

}  // namespace tokendraw::python

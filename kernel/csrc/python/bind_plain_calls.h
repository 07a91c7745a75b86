// The shortcut for usual calls: checking, allocating and launching in one call from Python. Each returns a
// `SamplingResult`, or None with nothing done, and then Python takes its own way through the same call.
#pragma once

#include "common/commit.h"
#include "cpu/api.h"
#include "python/bind_seeds.h"
#include "python/plain_arguments.h"
#include "python/quick_function.h"
#include "python/result_allocator.h"

namespace tokendraw::python {

// False, with nothing launched, if the job needs a workspace.
inline bool run_beside(const TensorView& logits, const Job& job) {
  if (logits.is_cuda()) {
    const cuda::Launch launch = launch_beside(logits);
    const py::gil_scoped_release release;
    return cuda::run(job, launch) == 0;
  }
  const int threads = py::module_::import("torch").attr("get_num_threads")().cast<int>();
  const py::gil_scoped_release release;
  cpu::run(job, threads);
  if (job.options.commit != Commit::kNothing) cpu::commit(commit_of(job));
  return true;
}

// `sample` or `verify`.
class PlainDraw {
 public:
  // `new_seeds` is that of tokendraw_kernel/ops/seeds.py.
  PlainDraw(Task task, py::handle allocator, py::object new_seeds)
      : task_(task), allocator_(allocator), new_seeds_(std::move(new_seeds)) {}

  // Takes logits, vocab_size, vocab_mask, the options, the common settings, the other filters and, to verify, the
  // drafts.
  py::object operator()(Arguments given) {
    const Arguments options = given.tuple_at(3), common = given.tuple_at(4);
    const py::handle logits = given[0], vocab_size = given[1], filters = given[5];
    Tensors tensors{logits, given[2], Py_None, Py_None, Py_None};
    if (task_ == Task::kVerify) {
      const Arguments drafts = given.tuple_at(6);
      tensors.candidates = drafts[0], tensors.parents = drafts[1], tensors.row_starts = drafts[2];
    }

    const std::optional<TensorView> rows = TensorView::of_plain(logits);
    int vocab = 0;
    Job job{task_};
    Lists lists;
    if (!rows || !allocator_.serves(*rows) || !read_plain_options(options, job, lists) ||
        !read_plain_count(vocab_size, 1, kMaxVocabSize, vocab) || !read_plain_tensors(tensors, *rows, vocab, job) ||
        !read_plain_settings(common, filters.cast<py::dict>(), *rows, job))
      return py::none();

    py::object seed;  // drawn only now, so that a refused call leaves torch's generator alone
    if (common[kSeed].is_none() && !is_plainly_greedy(job)) {
      const std::optional<int64_t> for_all = next_seed_beside(*rows);
      seed = for_all ? py::int_(*for_all) : new_seeds_(logits, job.batch.requests);
      Settings{}.for_each([&](auto info, auto) {
        if (info.index == kSeed) set_column(job, info, column_from(seed, info));
      });
    }
    const py::object result = allocator_.allocate(job, *rows, lists);
    return run_beside(*rows, job) ? result : py::none();
  }

 private:
  Task task_;
  ResultAllocator allocator_;
  py::object new_seeds_;
};

// A backend's step, with all that is the same for every step read once.
class PlainStep {
 public:
  // `memory` is a `SlotMemory`, and `options` the `Options` of tokendraw_kernel/_native/call.py.
  PlainStep(py::handle allocator, py::object memory, const py::tuple& options, bool report_on_request,
            int64_t max_requests)
      : allocator_(allocator),
        memory_(std::move(memory)),
        home_(TD_FIELD(memory_, settings)["seed"], "seeds"),
        max_requests_(max_requests) {
    prepared_.pool = TD_FIELD(memory_, pool).cast<const Pool&>();
    prepared_.options.report_on_request = report_on_request;
    if (!read_plain_options({PySequence_Fast_ITEMS(options.ptr()), Py_ssize_t(options.size())}, prepared_, lists_))
      throw py::value_error("the options have not been checked");
    read_settings(TD_FIELD(memory_, settings), prepared_);
  }

  // Takes logits, slots, the drafts, vocab_mask, vocab_size, all_greedy and commit.
  py::object operator()(Arguments given) {
    const Arguments drafts = given.tuple_at(2);
    const Tensors tensors{given[0], given[3], drafts[0], drafts[1], drafts[2]};
    const py::handle slots = given[1], vocab_size = given[4], all_greedy = given[5], commits = given[6];

    const std::optional<TensorView> rows = TensorView::of_plain(tensors.logits);
    const Pool& pool = prepared_.pool;
    int vocab = pool.vocab;
    Job job = prepared_;
    job.task = tensors.candidates.is_none() ? Task::kSample : Task::kVerify;
    job.options.greedy = all_greedy.ptr() == Py_True ? Greedy::kAlways : Greedy::kBySettings;
    job.options.commit = commits.ptr() == Py_True ? Commit::kTokens : Commit::kFailures;
    if (!rows || !rows->is_beside(home_) || !allocator_.serves(*rows) || !PyBool_Check(all_greedy.ptr()) ||
        !PyBool_Check(commits.ptr()) || !read_plain_count(vocab_size, 1, INT32_MAX, vocab) ||
        !read_plain_tensors(tensors, *rows, lesser(vocab, pool.vocab), job) ||
        !read_plain_ids(slots, *rows, {job.batch.requests}, job.batch.slots) || !job.batch.slots ||
        job.batch.requests > max_requests_ || job.batch.columns > pool.max_columns)
      return py::none();

    const py::object result = allocator_.allocate(job, *rows, lists_);
    return run_beside(*rows, job) ? result : py::none();
  }

 private:
  ResultAllocator allocator_;
  py::object memory_;  // which owns all that `home_` and `prepared_` point at
  TensorView home_;
  int64_t max_requests_;
  Job prepared_{};
  Lists lists_;
};

inline void bind_plain_calls(py::module_& module) {
  using namespace py::literals;
  const py::object name = module.attr("__name__");
  const auto plain_draw = [name](py::handle task, py::handle allocator, py::object new_seeds) {
    return quick_function(PlainDraw(enum_from<Task>(task, kTaskNames), allocator, new_seeds), name);
  };
  const auto plain_step = [name](py::handle allocator, py::object memory, const py::tuple& options, bool on_request,
                                 int64_t max_requests) {
    return quick_function(PlainStep(allocator, memory, options, on_request, max_requests), name);
  };
  module.def("plain_draw", plain_draw, "task"_a, "allocator"_a, "new_seeds"_a);
  module.def("plain_step", plain_step, "allocator"_a, "memory"_a, "options"_a, "report_on_request"_a, "max_requests"_a);
}

}  // namespace tokendraw::python

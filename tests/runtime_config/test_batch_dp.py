import subprocess
import sys
from dataclasses import replace

import pytest

from tokendraw_config import (
    DpSamplingRuntimeConfig,
    DpSamplingRuntimeLimits,
    DpSamplingTopology,
    LogitsLayoutPlan,
    resolve_dp_sampling_runtime,
    resolve_dp_sampling_support,
)

SHARDED = DpSamplingTopology(tp_rank=1, tp_size=3, tp_group=(3, 4, 5), skip_all_gather=False)
REPLICATED = replace(SHARDED, skip_all_gather=True)
LIMITS = DpSamplingRuntimeLimits(
    runtime_vocab_size=100,
    max_num_seqs=41,
    data_parallel_size=2,
    num_tokens_per_req=4,
    configured_min_bs=None,
    device="cpu",
)


def support(**changes):
    given = {"requested": True, "drafter_available": True, "backend_supports_verify": True, "topology": SHARDED}
    return resolve_dp_sampling_support(**given | changes)


def runtime(lm_head_rows=34, topology=SHARDED, requested=True, **limits):
    return resolve_dp_sampling_runtime(
        support=support(requested=requested),
        lm_head_rows=lm_head_rows,
        topology=topology,
        limits=replace(LIMITS, **limits),
    )


def test_the_layer_imports_neither_torch_nor_the_kernel():
    code = "import sys, tokendraw_config; print(sorted({'torch', 'numpy', 'tokendraw_kernel'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_supported_set_up_is_enabled_only_on_request():
    assert (support().enabled, support().infra_supports) == (True, True)
    assert (support(requested=False).enabled, support(requested=False).infra_supports) == (False, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"drafter_available": False}, "drafter_available=False"),
        ({"backend_supports_verify": False}, "backend_supports_dp_verify=False"),
        ({"topology": DpSamplingTopology(0, 1, (0,), False)}, "tp_size=1"),
        ({"topology": replace(SHARDED, tp_group=None)}, "tp_group_set=False"),
    ],
)
def test_each_precondition(change, message):
    assert not support(requested=False, **change).infra_supports
    with pytest.raises(RuntimeError, match=message):
        support(**change)


def test_sizes_are_rounded_up_to_the_group():
    assert runtime() == DpSamplingRuntimeConfig(
        enabled=True, vocab_size=102, max_bucket_bs=21, min_bs=6, num_tokens_per_req=4, topology=SHARDED, device="cpu"
    )
    assert runtime(lm_head_rows=100, topology=REPLICATED).vocab_size == 102
    assert runtime(data_parallel_size=0).max_bucket_bs == 42
    assert runtime(configured_min_bs=1).min_bs == 1


def test_a_disabled_config_checks_nothing():
    disabled = runtime(topology=REPLICATED, requested=False, configured_min_bs=0)
    assert disabled == DpSamplingRuntimeConfig(num_tokens_per_req=4, topology=REPLICATED, device="cpu")


def test_bad_limits_are_refused():
    with pytest.raises(ValueError, match="min_bs .* at least 1, got 0"):
        runtime(configured_min_bs=0)
    with pytest.raises(RuntimeError, match="lm_head_rows=99 is less than vocab_size=100"):
        runtime(lm_head_rows=99, topology=REPLICATED)


def test_a_plan_shares_out_its_bucket():
    plan = LogitsLayoutPlan.for_batch(effective_bs=4, tp_size=3, num_tokens_per_req=4)
    assert [plan.requests_of(rank) for rank in range(3)] == [slice(0, 2), slice(2, 4), slice(4, 6)]
    assert plan.rows_of(1) == slice(8, 16)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tp_size": 2}, "tp_size=3"),
        ({"bucket_bs": 7}, "multiple of tp_size"),
        ({"bucket_bs": 3}, "at least effective_bs"),
        ({"bucket_bs": 24}, "max_bucket_bs=21"),
        ({"num_tokens_per_req": 5}, "from 1 to 4"),
        ({"effective_bs": 5}, "16 rows"),
    ],
)
def test_a_plan_must_fit_the_batch_and_the_capacity(change, message):
    plan = LogitsLayoutPlan(effective_bs=4, bucket_bs=6, tp_size=3, num_tokens_per_req=4)
    runtime().check_plan(plan, rows=16)
    with pytest.raises(ValueError, match=message):
        runtime().check_plan(replace(plan, **change), rows=16)

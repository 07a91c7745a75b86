"""The plug-in runs if it is asked for and can do its work. Otherwise nothing changes, or the engine does not start."""

import pytest

from tests.engines.sglang import models
from tests.engines.sglang.modes import MODES
from tests.engines.sglang.workload import SEEDED

_NGRAM = {"speculative_algorithm": "NGRAM"}


def lines_of_ours(log):
    return [line for line in log.splitlines() if line.startswith("tokendraw:")]


def assert_refused(outcome, reason):
    assert not outcome.succeeded
    assert any("tokendraw: " in line and reason in line for line in outcome.log.splitlines()), outcome.log[-4000:]


@pytest.mark.parametrize("mode", MODES)
def test_it_logs_one_line(served, mode):
    (line,) = lines_of_ours(served(mode).log)
    assert "samples for sglang 1.0." in line


def test_nothing_changes_unless_it_is_asked_for(served, stock):
    ours, theirs = served("plain").value["probe"], stock.value["probe"]
    assert lines_of_ours(stock.log) == []
    assert (ours["import"]["output_ids"], theirs["import"]["output_ids"]) == ([1], [0])
    assert ours["seeded"]["output_ids"] != theirs["seeded"]["output_ids"]  # its repetition penalty spares the prompt


@pytest.mark.parametrize(
    ("options", "variables", "reason"),
    [
        (_NGRAM | {"speculative_num_draft_tokens": 129}, {}, "--speculative-num-draft-tokens is above 128"),
        (_NGRAM | {"speculative_accept_threshold_acc": 0.5}, {}, "--speculative-accept-threshold"),
        (_NGRAM, {"SGLANG_SIMULATE_ACC_LEN": "2"}, "SGLANG_SIMULATE_ACC_LEN"),
        ({"max_running_requests": 10**9}, {}, "lower --max-running-requests"),
        ({}, {"TOKENDRAW_PLUGIN": "perhaps"}, "set it to 1 or 0"),
    ],
    ids=["many drafts", "threshold", "simulation", "memory", "switch"],
)
def test_what_it_cannot_serve_stops_the_engine(run, target, options, variables, reason):
    assert_refused(run({"model_path": target} | options, {}, variables=variables), reason)


def test_options_that_need_an_accelerator_are_refused_too(run, target):
    """On a CPU the engine itself would stop before the plug-in saw most of these."""
    eagle = {"speculative_algorithm": "EAGLE", "speculative_use_rejection_sampling": True}
    changes = {
        "--device xpu": {"device": "xpu"},
        "--use-ray": {"use_ray": True},
        "--sampling-backend token_oracle": {"sampling_backend": "token_oracle"},
        "--enable-watermark": {"enable_watermark": True},
        "--dllm-algorithm": {"dllm_algorithm": "LowConfidence"},
        "--rl-on-policy-target": {"rl_on_policy_target": "fsdp"},
        "--speculative-use-block-verification": eagle | {"speculative_use_block_verification": True},
        "multi-layer EAGLE": eagle | {"enable_multi_layer_eagle": True},
        "--pp-size": eagle | {"pp_size": 2},
    } | {f"--speculative-algorithm {name}": {"speculative_algorithm": name} for name in ("DSPARK", "DFLY", "UNO")}
    served = {"served": eagle | {"device": "cuda", "sampling_backend": "flashinfer"}}
    reasons = run({"model_path": target}, changes | served, function="refusals").value
    assert [name for name, reason in reasons.items() if name in (reason or "")] == list(changes)
    assert reasons["served"] is None


def test_ragged_verification_stops_the_engine(run, target, tmp_path):
    options = MODES["DFLASH on two ranks"].options | {"speculative_draft_model_path": models.save_dflash(tmp_path)}
    outcome = run({"model_path": target} | options, {}, variables={"SGLANG_RAGGED_VERIFY_MODE": "compact"})
    assert_refused(outcome, "SGLANG_RAGGED_VERIFY_MODE")


@pytest.mark.parametrize(
    ("meddler", "variables", "reason"),
    [
        ("replace_the_method", {}, "another plug-in has replaced"),
        ("replace_the_class", {}, "another plug-in has replaced"),
        ("remove_a_seam_and_load_ours", {"SGLANG_PLUGINS": "meddler"}, "cannot hook"),
    ],
)
def test_a_hook_that_does_not_hold_stops_the_engine(run, target, meddler, variables, reason):
    other_plugins = {"meddler": f"tests.engines.sglang.meddlers:{meddler}"}
    assert_refused(run({"model_path": target}, {}, other_plugins=other_plugins, variables=variables), reason)


@pytest.mark.parametrize("is_overridden", [False, True])
def test_another_version_stops_the_engine_unless_the_user_insists(run, served, target, is_overridden):
    groups = {"seeded": {"plain": SEEDED["plain"][0]}}
    variables = {"TOKENDRAW_PLUGIN_ANY_VERSION": str(int(is_overridden))}
    other_plugins = {"meddler": "tests.engines.sglang.meddlers:pose_as_a_later_version_and_load_ours"}
    outcome = run(
        {"model_path": target}, groups, other_plugins=other_plugins, variables=variables | {"SGLANG_PLUGINS": "meddler"}
    )
    if is_overridden:
        assert outcome.value["seeded"]["plain"]["output_ids"] == served("plain").value["seeded"]["plain"]["output_ids"]
    else:
        assert_refused(outcome, "tested with sglang 1.0, and this is 1.1.0")

"""However the engine schedules and speculates, a request gets the tokens of tokendraw's own decoder."""

import re
from dataclasses import replace

import pytest

from tests.engines.decoder import decoder_tokens
from tests.engines.sglang import workload
from tests.engines.sglang.modes import MODES, modes_with
from tests.engines.sglang.workload import LENGTH, PROMPT, SEEDED
from tokendraw import derive_seed


def decoded(target, all_params):
    return decoder_tokens(target, [(PROMPT, params, LENGTH) for params in all_params])


@pytest.fixture(scope="module")
def expected(target):
    settings = {name: params for name, (_, params) in SEEDED.items()} | {"disallowed": workload.DISALLOWED}
    return dict(zip(settings, decoded(target, settings.values()), strict=True))


def tokens_of(answers):
    return {name: answer.get("output_ids", answer) for name, answer in answers.items()}


def steps_of(answer):
    return answer["meta_info"]["spec_verify_ct"]


@pytest.mark.parametrize("mode", modes_with("seeded"))
def test_seeded_requests_get_the_decoders_tokens(served, expected, mode):
    assert tokens_of(served(mode).value["seeded"]) == {name: expected[name] for name in SEEDED}


def test_each_extra_setting_changes_its_requests_tokens(target, expected):
    names = [
        name for name, (sent, _) in SEEDED.items() if {"custom_params", "logit_bias"} <= sent["sampling_params"].keys()
    ]
    without = [replace(SEEDED["plain"][1], seed=SEEDED[name][1].seed, logit_bias=workload.FEW) for name in names]
    changed = [name for name, tokens in zip(names, decoded(target, without), strict=True) if tokens != expected[name]]
    assert changed == ["dry", "xtc", "filter_order", "thinking_budget", "banned_sequences"]


@pytest.mark.parametrize("mode", [name for name, mode in MODES.items() if "SGLANG_TEST_RETRACT" in mode.variables])
def test_those_requests_were_retracted(served, mode):
    assert sum(answer["meta_info"]["num_retractions"] for answer in served(mode).value["seeded"].values()) >= 3


@pytest.mark.parametrize("mode", [name for name, mode in MODES.items() if "speculative_algorithm" in mode.options])
def test_drafts_were_both_accepted_and_rejected(served, mode):
    steps = [steps_of(answer) for name, answer in served(mode).value["seeded"].items() if name != "min_new_tokens"]
    assert min(steps) < LENGTH - 6 < max(steps)
    assert "sampling_seed is ignored" not in served(mode).log


def test_a_drafter_that_samples_shares_the_requests_noise(served):
    """A step gives at most 4 tokens. With noise of its own, this drafter is right about one time in 20."""
    assert steps_of(served("EAGLE chains").value["seeded"]["plain"]) <= LENGTH / 2.5


def test_several_completions_get_derived_seeds(served, target):
    completions = [answer["output_ids"] for answer in served("plain").value["sampled"]["completions"]]
    assert completions == decoded(target, [replace(SEEDED["plain"][1], seed=derive_seed(1, i)) for i in range(3)])


@pytest.mark.parametrize("mode", modes_with("unseeded"))
def test_requests_without_a_seed_differ(served, mode):
    first, second = tokens_of(served(mode).value["unseeded"]).values()
    assert len(first) == len(second) == LENGTH
    assert first != second


@pytest.mark.parametrize("mode", modes_with("grammars"))
def test_grammars_are_obeyed(served, expected, mode):
    answers = served(mode).value["grammars"]
    assert re.fullmatch(workload.PATTERN, answers["sampled"]["text"])
    assert re.fullmatch(workload.PATTERN, answers["greedy"]["text"])
    assert tokens_of(answers) == tokens_of(served("plain").value["grammars"]) | {"bystander": expected["plain"]}


@pytest.mark.parametrize("mode", modes_with("processors"))
def test_custom_logit_processors_run(served, expected, mode):
    cycle = [10 + index % 3 for index in range(LENGTH)]
    assert tokens_of(served(mode).value["processors"]) == {
        "unaware": cycle,
        "aware": cycle,
        "engine's": expected["disallowed"],
        "bystander": expected["plain"],
    }


@pytest.mark.parametrize("mode", modes_with("sharers"))
def test_a_request_that_makes_a_processor_fail_spares_the_others_that_use_it(served, mode):
    answers = served(mode).value
    assert answers["sharers"]["sharer"]["output_ids"] == answers["sharer alone"]["sharer"]["output_ids"]
    assert len(answers["sharer alone"]["sharer"]["output_ids"]) == LENGTH
    assert len(answers["sharers"]["spoiler"].get("output_ids", ())) < LENGTH


@pytest.mark.parametrize("mode", modes_with("troublemakers"))
def test_a_bad_request_ends_alone_and_says_why(served, expected, mode):
    answers = served(mode).value["troublemakers"]
    assert answers["bystander"]["output_ids"] == expected["penalties"]
    assert "logprob_start_len" in answers["stub"]["error"]
    for name, (_, reason) in workload.REFUSED.items():
        assert re.search(f"tokendraw: .*{reason}", answers[name]["error"]), name
    for name, (_, reason) in workload.FAILING.items():
        if "pp_size" in MODES[mode].options and "error" not in answers[name]:
            assert answers[name]["meta_info"]["finish_reason"]["matched"] == "NaN happened", name
        else:
            assert re.search(reason, answers[name]["error"]), name

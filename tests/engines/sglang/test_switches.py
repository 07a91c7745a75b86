"""Options of the engine that change what its sampler does."""

import re

from tests.engines.decoder import decoder_tokens
from tests.engines.sglang import workload
from tests.engines.sglang.answers import assert_same_reports
from tests.engines.sglang.workload import LENGTH, PROMPT, SEEDED, request
from tests.runtime_execution.models import VOCAB
from tokendraw_config import SamplingParams


def test_deterministic_mode_gives_its_own_seed_to_a_request_without_one(run, stock, target):
    groups = {"all": {"one": request()}, "one length": workload.LOGPROBS["one length"]}
    answers = run({"model_path": target, "enable_deterministic_inference": True}, groups).value
    assert_same_reports(answers["one length"], stock.value["one length"])
    assert [answers["all"]["one"]["output_ids"]] == decoder_tokens(target, [(PROMPT, SamplingParams(seed=42), LENGTH)])


def test_the_engine_can_repair_nan_logits_instead(run, target):
    sent, _ = workload.FAILING["NaN later"]
    answers = run({"model_path": target}, {"all": {"one": sent}}, variables={"SGLANG_SANITIZE_NAN_LOGITS": "1"}).value
    assert len(answers["all"]["one"]["output_ids"]) == LENGTH


def test_we_keep_a_thinking_budget_that_strict_thinking_would_ignore(run, served, target):
    options = {"model_path": target, "enable_strict_thinking": True, "reasoning_parser": "deepseek-r1"}
    answer = run(options, {"all": {"one": SEEDED["thinking_budget"][0]}}).value["all"]["one"]
    assert answer["output_ids"] == served("plain").value["seeded"]["thinking_budget"]["output_ids"]


def test_another_plug_in_can_wrap_ours_and_observe_its_tokens(run, served, target):
    other_plugins = {"observer": "tests.engines.sglang.meddlers:observe"}
    outcome = run({"model_path": target}, {"all": {"one": SEEDED["plain"][0]}}, other_plugins=other_plugins)
    tokens = served("plain").value["seeded"]["plain"]["output_ids"]
    assert outcome.value["all"]["one"]["output_ids"] == tokens
    assert list(map(int, re.findall(rf"observed (\d+) of {VOCAB}", outcome.log))) == tokens

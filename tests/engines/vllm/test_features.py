"""One engine with a real model serves every kind of request at once, beside the stock engine."""

import math
import re

import pytest
import transformers

from tests.engines import launch
from tests.engines.decoder import decoder_tokens
from tests.engines.vllm.engine import generate, seeded_requests, seeded_tokens, tokens_of
from tokendraw_config import SamplingParams

LENGTH = 8
POISONED = 49_000
MODEL = launch.model_folder()
TOKENIZER = transformers.AutoTokenizer.from_pretrained(MODEL)
PROMPT = TOKENIZER.encode("The capital of France is")
(PARIS,) = TOKENIZER.encode(" Paris")
PROCESSORS = ["tests.engines.vllm.drive:ForcedToken"]


def greedy(prompt=PROMPT, length=3, **settings):
    return prompt, {"temperature": 0, "max_tokens": length} | settings


LIKE_STOCK = {
    "greedy": greedy(length=LENGTH, logprobs=3, prompt_logprobs=1),
    "drawn_logprob": greedy(logprobs=0),
    "wide_logprobs": greedy(logprobs=70),
    "named_logprobs": greedy(logprob_token_ids=[PARIS, 5]),
    "grammar": greedy(length=LENGTH, regex=" (Rome|Oslo)", logprobs=1),
    "finished_grammar": greedy(length=LENGTH, regex=" Rome", min_tokens=6),
    "bad_words": greedy(bad_words=["Paris"], logprobs=1),
    "bias": greedy(logit_bias={PARIS: -math.inf, 500: 3.0}),
    "min_tokens": greedy(length=4, stop_token_ids=[PARIS], min_tokens=2),
    "custom_processor": greedy(extra_args={"forced": 77}, logprobs=2),
}
REFUSED = {
    "out_of_range": ({"xtc_probability": 2}, "xtc_probability must be"),
    "misspelt": ({"dry_multipler": 1}, "did you mean 'dry_multiplier'"),
    "lacking": ({"mirostat": 2}, "mirostat"),
    "not_in_vocabulary": ({"banned_token_ids": [49_152]}, "banned_token_ids must hold ids"),
    "vllms_own": ({"seed": 3}, "seed cannot be set through the extra arguments"),
    "vllms_own_at_its_default": ({"top_k": 0}, "top_k cannot be set through the extra arguments"),
    "not_json": ({"tokendraw": "{"}, "is not JSON"),
}
FAILING = {
    "nan": greedy([*PROMPT, POISONED], prompt_logprobs=0, logprobs=1),
    "nan_later": greedy(allowed_token_ids=[POISONED]),
    "nothing_left": greedy(allowed_token_ids=[9], extra_args={"banned_token_ids": [9]}),
    "unchecked": greedy(unchecked_extra_args={"xtc_probability": 2}, logprobs=1),
}
OURS = {
    "few_allowed": greedy(length=1, regex="0", logprobs=4),
    "words": greedy(extra_args={"bad_words": ["Paris"], "unrelated": 1, "eos_token_id": 3}),
    "section": greedy(extra_args={"tokendraw": f'{{"sequence_bias": [[[{PARIS}, 88], 50]]}}', "mirostat": 2}),
    "unseeded": (PROMPT, {"temperature": 2, "max_tokens": LENGTH}),
    "unseeded_too": (PROMPT, {"temperature": 2, "max_tokens": LENGTH}),
}


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    variables = {"plugin": False, "TEST_STOCK_SAMPLER": "1"}
    options = {"variables": variables, "logits_processors": PROCESSORS, "max_logprobs": 70}
    return generate(tmp_path_factory.mktemp("stock"), MODEL, LIKE_STOCK, **options)


@pytest.fixture(scope="module")
def plugged(tmp_path_factory):
    refused = {name: greedy(extra_args=extra) for name, (extra, _) in REFUSED.items()}
    requests = FAILING | refused | LIKE_STOCK | seeded_requests(LENGTH) | OURS
    options = {"poisoned_token": POISONED, "logits_processors": PROCESSORS, "max_logprobs": 70, "max_num_seqs": 8}
    return generate(tmp_path_factory.mktemp("plugged"), MODEL, requests, **options)


@pytest.fixture
def answers(plugged):
    return plugged.value.answers


def assert_same_logprobs(ours, theirs):
    assert (ours is None) == (theirs is None)
    for step, expected in zip(ours or (), theirs or (), strict=True):
        assert step.keys() == expected.keys()
        for token, (logprob, rank) in step.items():
            assert (logprob, rank) == (pytest.approx(expected[token][0], abs=2e-4), expected[token][1])


def test_seeded_requests_get_our_decoders_tokens(plugged):
    assert tokens_of(plugged.value) == seeded_tokens(MODEL, LENGTH)


@pytest.mark.parametrize("name", LIKE_STOCK)
def test_greedy_text_and_logprobs_are_the_stock_engines(stock, answers, name):
    ours, theirs = answers[name], stock.value.answers[name]
    assert (ours.tokens, ours.text, ours.finish_reason) == (theirs.tokens, theirs.text, theirs.finish_reason)
    assert_same_logprobs(ours.prompt_logprobs, theirs.prompt_logprobs)
    if "grammar" in name:  # either may list any token of probability zero
        ours.logprobs, theirs.logprobs = (
            each.logprobs and [{token: step[token]} for token, step in zip(each.tokens, each.logprobs, strict=True)]
            for each in (ours, theirs)
        )
    assert_same_logprobs(ours.logprobs, theirs.logprobs)


def test_each_of_those_settings_had_an_effect(answers):
    assert answers["greedy"].tokens[0] == PARIS
    assert all(answers[name].tokens[0] != PARIS for name in ("bad_words", "bias", "min_tokens"))
    assert re.fullmatch(" (Rome|Oslo)", answers["grammar"].text)
    assert answers["custom_processor"].tokens == [77] * 3
    assert len(answers["wide_logprobs"].logprobs[0]) == 70


def test_a_list_of_logprobs_is_filled_up_with_tokens_of_probability_zero(answers):
    (step,) = answers["few_allowed"].logprobs
    assert list(step.values()) == [(0, 1), (-math.inf, 2), (-math.inf, 3), (-math.inf, 4)]


def test_extra_arguments_may_hold_words_and_other_extensions_keys(answers):
    assert answers["words"].tokens == answers["bad_words"].tokens


def test_a_section_of_extra_arguments_is_read_alone(answers):
    params = SamplingParams(temperature=0, sequence_bias=[([PARIS, 88], 50)])
    assert answers["section"].tokens[:2] == [PARIS, 88]
    assert [answers["section"].tokens] == decoder_tokens(MODEL, [(PROMPT, params, 3)])


def test_requests_without_a_seed_differ(answers):
    assert answers["unseeded"].tokens != answers["unseeded_too"].tokens


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_setting_is_refused_with_its_reason(answers, name):
    assert REFUSED[name][1] in answers[name].refusal


@pytest.mark.parametrize(
    ("name", "tokens", "cause"),
    [
        ("nan", [], "NON_FINITE"),
        ("nan_later", [POISONED], "NON_FINITE"),
        ("nothing_left", [], "EMPTY"),
        ("unchecked", [], "xtc_probability must be"),
    ],
)
def test_a_request_that_cannot_be_sampled_ends_alone_and_the_log_says_why(plugged, answers, name, tokens, cause):
    assert (answers[name].tokens, answers[name].finish_reason) == (tokens, "error")
    assert re.search(rf"Request {name}-.*{cause}", plugged.log)


def test_the_plug_in_says_so_once(plugged):
    assert len(re.findall(r"tokendraw: version \S+ samples for vllm 0\.35", plugged.log)) == 1


def test_without_the_variable_nothing_is_said_or_loaded(stock):
    assert "tokendraw:" not in stock.log
    assert "tokendraw.integrations.vllm" in stock.value.modules  # so the entry point was found
    assert not {"tokendraw_kernel", "tokendraw.integrations.vllm.hooks"} & set(stock.value.modules)

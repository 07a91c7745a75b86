"""Each setting of a request is honoured or refused, and no request hurts another."""

import pytest
import torch
from tokenspeed.runtime.engine.request_types import ABORT_CODE

from tests.engines.tokenspeed import toy
from tests.engines.tokenspeed.engine import EOS, Engine
from tokendraw import SamplingBackend

PROMPT = [100, 101, 102, 103]
COUNT = 12


@pytest.fixture(scope="module")
def engine():
    return Engine()


def generate(engine, prompt=PROMPT, **settings):
    """Beside a plain request, which must not notice."""
    state = engine.submit(prompt, **dict(max_new_tokens=COUNT, seed=7) | settings)
    neighbour = engine.submit([9], max_new_tokens=COUNT, seed=8)
    engine.run()
    assert neighbour.output_ids == toy.expected_tokens([9], COUNT, seed=8)
    return state


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (dict(seed=-5), None),
        (dict(temperature=2), None),
        (dict(temperature=0), None),
        (dict(top_k=2), None),
        (dict(top_p=0.5), None),
        (dict(top_k=3, top_p=0.7), dict(top_k=3, top_p=0.7, filter_order="sequential")),
        (dict(min_p=0.6), None),
        (dict(repetition_penalty=1.5), None),
        (dict(frequency_penalty=2), None),
        (dict(presence_penalty=2), None),
        (dict(logit_bias={"50": 14.0}), dict(logit_bias={50: 14.0})),
        (dict(custom_params={"typical_p": 0.3, "somebody_elses": 1}), dict(typical_p=0.3)),
        (dict(top_k=50, custom_params={"top_k": 2}), dict(top_k=2)),
    ],
    ids=str,
)
def test_a_setting_is_honoured(engine, theirs, ours):
    expected = toy.expected_tokens(PROMPT, COUNT, **{"seed": 7} | (ours or theirs))
    assert expected != toy.expected_tokens(PROMPT, COUNT, seed=7)
    assert generate(engine, **theirs).output_ids == expected


def test_words_among_the_further_settings_use_the_engines_tokenizer(engine):
    (word,) = engine.handler.tokenizer.encode("the", add_special_tokens=False)
    assert generate(engine, logit_bias={str(word): 50}).output_ids == [word] * COUNT
    assert word not in generate(engine, logit_bias={str(word): 50}, custom_params={"bad_words": ["the"]}).output_ids


def test_a_request_without_a_seed_takes_the_engines(engine):
    state = generate(engine, seed=None)
    assert state.output_ids == toy.expected_tokens(PROMPT, COUNT, seed=state.sampling_params.seed)


def test_a_greedy_request_takes_the_first_of_equal_tokens():
    def flat_model(*arguments, **keywords):
        output = toy.forward(*arguments, **keywords)
        output.next_token_logits.zero_()[:, 500:] = 1
        return output

    engine = Engine(forward=flat_model)
    state = engine.submit(PROMPT, max_new_tokens=3, top_k=1)
    engine.run()
    assert state.output_ids == [500] * 3


@pytest.mark.parametrize(("stop", "settings"), [(EOS, {}), (60, dict(stop_token_ids=[60, toy.VOCAB + 1]))])
def test_min_new_tokens_holds_back_whatever_would_end_the_request(engine, stop, settings):
    output = generate(engine, min_new_tokens=4, logit_bias={str(stop): 50}, **settings).output_ids
    assert output.index(stop) == 4 == len(output) - 1


def test_a_request_that_ignores_stop_tokens_bans_none(engine):
    assert generate(engine, min_new_tokens=4, ignore_eos=True, logit_bias={str(EOS): 50}).output_ids == [EOS] * COUNT


def test_the_thinking_budget_forces_the_end_marker(engine):
    markers = {"thinking_start_ids": [70], "thinking_end_ids": [71, 72]}
    assert generate(engine, [5, 70], thinking_budget=3, custom_params=markers).output_ids[3:5] == [71, 72]


def test_the_thinking_budget_finds_the_usual_markers_among_the_tokens(engine, monkeypatch):
    words = {"<think>": 70, "</think>": 71}
    monkeypatch.setattr(engine.handler.tokenizer, "encode", lambda word, **_: [words[word]])
    monkeypatch.setattr(engine.handler.tokenizer, "decode", lambda ids: list(words)[ids[0] - 70])
    assert generate(engine, [5, 70], thinking_budget=3).output_ids.index(71) == 3


def test_the_hashes_of_images_are_not_taken_for_tokens(engine):
    request = dict(input_ids_unpadded=PROMPT)
    state = generate(engine, [100, 2**30, *PROMPT[2:]], request=request, repetition_penalty=1.5)
    assert state.output_ids == toy.expected_tokens(PROMPT, COUNT, seed=7, repetition_penalty=1.5)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (dict(repetition_penalty=0), "repetition_penalty"),
        (dict(seed=2**70), "seed"),
        (dict(temperature=float("nan")), "temperature"),
        (dict(logit_bias={str(token): 1 for token in range(1025)}), "at most 1024"),
        (dict(thinking_budget=5), "needs both thinking_start_ids"),
        (dict(custom_params={"banned_token_ids": [toy.VOCAB]}), "banned_token_ids"),
        (dict(custom_params={"dry_multiplier": "much"}), "dry_multiplier"),
        (dict(custom_params={"dry_multipler": 1}), "did you mean"),
        (dict(custom_params={"mirostat": 2}), "mirostat"),
        (dict(custom_params={"max_kept": 5}), "max_kept cannot be set"),
        (dict(custom_params={"stop_token_ids": [5]}), "stop_token_ids cannot be set"),
        (dict(custom_params=["not a mapping"]), "custom_params"),
        (dict(request=dict(custom_logit_processor="{}")), "custom_logit_processor"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why_and_never_scheduled(engine, settings, reason):
    state = generate(engine, **settings)
    assert state.output_ids == []
    assert state.finished_reason.message.startswith("Invalid request: ")
    assert reason in state.finished_reason.message


def has_failed(state):
    return getattr(state.finished_reason, "err_type", None) is ABORT_CODE.NumericalError


@pytest.mark.parametrize("detection", [False, True], ids=["by default", "with nan detection"])
@pytest.mark.parametrize("drafts", [None, "chain"])
def test_nan_logits_end_their_request_alone(drafts, detection):
    engine = Engine(drafts=drafts, overlap=True, mixed=True, enable_nan_detection=detection)
    in_decode = engine.submit(PROMPT, max_new_tokens=COUNT, logit_bias={str(toy.POISON): 50})
    late = [engine.submit([toy.POISON], max_new_tokens=COUNT) for _ in range(4)]  # the last joins running decodes
    assert not has_failed(generate(engine))
    assert [(has_failed(state), len(state.output_ids)) for state in [in_decode, *late]] == [(True, 2)] + [(True, 1)] * 4


def test_a_request_with_no_token_left_ends(engine):
    state = generate(engine, custom_params={"allowed_token_ids": [30, 31], "no_repeat_ngram_size": 1})
    assert has_failed(state) and sorted(state.output_ids[:2]) == [30, 31] and len(state.output_ids) == 3


def test_a_request_whose_history_finds_no_memory_ends(engine, monkeypatch):
    admit = SamplingBackend.admit

    def admit_without_memory(backend, slot, params, *ids):
        if params.dry_multiplier and backend.config.max_bs > 1:
            raise torch.OutOfMemoryError
        return admit(backend, slot, params, *ids)

    monkeypatch.setattr(SamplingBackend, "admit", admit_without_memory)
    assert has_failed(generate(engine, custom_params={"dry_multiplier": 1}))

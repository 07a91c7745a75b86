"""What a trainer gives a generator and gets back: token ids, params for each prompt, logprobs and kept sets."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.ranks import run_ranks
from tests.runtime_execution.models import (
    EOS,
    PROMPTS,
    VOCAB,
    byte_tokenizer,
    complete,
    drafter_options,
    mixed_params,
    new_runner,
    tiny_model,
    tokens_of,
)
from tokendraw_config import SamplingParams
from tokendraw_execution import Completion, Generator

NUCLEUS = {"temperature": 0.8, "top_p": 0.8}


@pytest.fixture(scope="module")
def generator():
    return Generator(tiny_model(), byte_tokenizer("[{{ messages[0].content }}]"))


def lengths_of_reports(completion):
    """Of the first token's two lists, or None for a report that is absent."""
    top = len(completion.top_logprobs[0]) if completion.top_logprobs else 0 if completion.logprobs else None
    return top, len(completion.kept_ids[0]) if completion.kept_count else None


@pytest.mark.parametrize("max_kept", [0, 5, VOCAB])
@pytest.mark.parametrize("drafter", ["none", "lookup", "model"])
def test_each_token_has_the_kept_set_and_the_logprob_of_its_own_row(drafter, max_kept, device):
    model, options = tiny_model(device=device), drafter_options(drafter, device)
    generator = Generator(model, logprobs=0, logprobs_mode="processed", max_kept=max_kept, max_batch_size=3, **options)
    completions = generator.generate(PROMPTS, SamplingParams(seed=3, **NUCLEUS), max_tokens=20)
    for one in completions:
        logits = model(torch.tensor([one.prompt_ids + one.tokens[:-1]], device=device)).logits[0].detach()
        rows = zip(logits[-20:].cpu(), one.tokens, one.logprobs, one.kept_ids, one.kept_count, strict=True)
        for row, token, logprob, kept_ids, count in rows:  # a pass over the whole text rounds these a little otherwise
            tempered = row / NUCLEUS["temperature"]
            best = tempered.sort(descending=True).values
            mass = best.softmax(0)
            assert mass[: count - 1].sum() - 1e-4 < NUCLEUS["top_p"] < mass[:count].sum() + 1e-4
            assert tempered[kept_ids].tolist() == pytest.approx(best[: min(count, max_kept)].tolist(), abs=1e-3)
            assert logprob == pytest.approx(float(tempered[token] - best[:count].logsumexp(0)), abs=1e-3)
    assert drafter != "model" or sum(one.accepted for one in completions) > 20


def test_reports_end_with_the_token_that_ends_a_run_of_accepted_drafts():
    model, params = tiny_model(), SamplingParams(seed=1, logprobs=1, max_kept=4, **NUCLEUS)
    (whole,) = Generator(model).generate(PROMPTS[0], params, max_tokens=8)
    stopping = replace(params, stop_token_ids=[whole.tokens[2]])
    (cut,) = Generator(model, draft_model=model).generate(PROMPTS[0], stopping)
    assert (cut.accepted, cut.kept_ids, cut.kept_count) == (2, whole.kept_ids[:3], whole.kept_count[:3])


def kept_sets(rank, dp_sampling):
    options = {"tp_group": rank.group, "dp_sampling": dp_sampling} if dp_sampling is not None else {}
    generator = Generator(tiny_model(device=rank.device), draft_lookup=True, **options)
    params = [SamplingParams(seed=1, max_kept=max_kept, top_k=6) for max_kept in (0, 3, None, 8, 1)]
    completions = generator.generate(PROMPTS, params, max_tokens=5)
    generator.close()
    return [(one.kept_ids, one.kept_count) for one in completions]


def kept_sets_alone_and_shared(rank):
    return [kept_sets(rank, dp_sampling) for dp_sampling in (None, False, True)]


def test_ranks_that_share_the_head_report_one_processs_kept_sets(device):
    for alone, gathered, shared in run_ranks(2, kept_sets_alone_and_shared, device=device):
        assert alone[1][1] == [6] * 5
        assert alone == gathered == shared


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(None, None), (0, 7), (3, None), (None, 0)]),
        ({"logprobs": 2, "max_kept": 4}, [(2, 4), (2, 7), (3, 4), (2, 0)]),
        ({"logprobs": 2, "max_kept": 4, "report_on_request": True}, [(None, None), (0, 7), (3, None), (None, 0)]),
    ],
)
def test_each_request_gets_the_reports_that_it_or_its_generator_asks_for(options, expected, device):
    asks = [{}, {"logprobs": 0, "max_kept": 7}, {"logprobs": 3}, {"max_kept": 0}]
    generator = Generator(tiny_model(device=device), **options)
    generator.generate(PROMPTS[:4], SamplingParams(), max_tokens=2)  # leaves a runner with shorter lists
    completions = generator.generate(PROMPTS[:4], [SamplingParams(**ask) for ask in asks], max_tokens=2)
    assert list(map(lengths_of_reports, completions)) == expected


@pytest.mark.parametrize("logprobs", [-1, 65])
def test_a_body_that_asks_for_too_many_logprobs_is_served_with_a_warning(generator, logprobs):
    params = SamplingParams.from_dict({"logprobs": logprobs})
    with pytest.warns(UserWarning, match=f"asks for logprobs={logprobs}, but gets .*=64"):
        assert lengths_of_reports(generator.generate([1], params, max_tokens=1)[0]) == (64, None)
    with pytest.warns(UserWarning, match="but gets .*=None"):
        assert complete(new_runner(generator.model), [[1]], params, 1)[0].finish_reason == "length"


def test_kept_sets_that_cannot_be_listed_are_refused(generator):
    with pytest.raises(ValueError, match="max_kept must be an integer from 0 to 4096"):
        generator.generate([1], SamplingParams(max_kept=4097))
    for limit in (None, 3):
        with pytest.raises(ValueError, match=f"on a runner with max_kept={limit}, got 4"):
            new_runner(generator.model, max_kept=limit).submit([1], SamplingParams(max_kept=4))


def test_a_pickled_completion_keeps_its_kept_sets():
    completion = Completion([1], [2], kept_ids=[[2, 3]], kept_count=[9])
    assert vars(pickle.loads(pickle.dumps(completion))) == vars(completion)


def test_each_prompt_gets_what_its_params_give_it_alone(generator):
    params = [mixed_params(index) for index in range(len(PROMPTS))]
    params[3] = replace(params[3], stop_token_ids=[2])
    alone = [generator.generate(*request, n=2, max_tokens=8) for request in zip(PROMPTS, params, strict=True)]
    together = generator.generate(PROMPTS, tuple(params), n=2, max_tokens=8)
    assert [vars(one) for one in together] == [vars(one) for pair in alone for one in pair]
    assert together[6].finish_reason == "stop"


def test_a_schema_ends_on_each_prompts_own_stop_token(generator):
    params = [SamplingParams(seed=1, stop_token_ids=[end]) for end in (EOS, 5)]
    completions = generator.generate(["a", "b"], params, json_schema={"type": "boolean"}, ignore_eos=True)
    assert [(type(json.loads(one.text)), one.tokens[-1]) for one in completions] == [(bool, EOS), (bool, 5)]


@pytest.mark.parametrize(
    ("prompts", "expected"),
    [
        ([1, 2], [[1, 2]]),
        (((1, 2), range(3)), [[1, 2], [0, 1, 2]]),
        (np.array([1, 2], dtype=np.int32), [[1, 2]]),
        (np.array([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
        (list(torch.tensor([1, 2])), [[1, 2]]),
        ([torch.tensor([1]), np.array([2, 3]), [np.int64(4)], "A"], [[1], [2, 3], [4], [58, 32, 60]]),
        (np.array(["A"]), [[58, 32, 60]]),
        ({"input_ids": [1, 2]}, [[1, 2]]),
        (
            {"input_ids": torch.tensor([[0, 1], [2, 3]]), "attention_mask": torch.tensor([[0, 1], [1, 1]])},
            [[1], [2, 3]],
        ),
        ([{"input_ids": [1, 0], "attention_mask": [True, False]}, {"input_ids": [[2]]}], [[1], [2]]),
    ],
)
def test_token_ids_are_used_as_they_are(generator, prompts, expected):
    completions = generator.generate(prompts, max_tokens=1)
    assert json.dumps([one.prompt_ids for one in completions]) == json.dumps(expected)


def test_a_chat_and_its_ids_get_the_same_completion(device):
    tokenizer, chat = byte_tokenizer("[{{ messages[0].content }}]"), [{"role": "user", "content": "hi"}]
    generator = Generator(tiny_model(device=device), tokenizer)
    encoding = tokenizer.apply_chat_template(chat, return_dict=True, return_tensors="pt").to(device)
    forms = (chat, encoding, encoding.input_ids, encoding.input_ids[0])
    first, *others = (tokens_of(generator.generate(form, SamplingParams(seed=1), max_tokens=4)) for form in forms)
    assert others == [first] * 3


@pytest.mark.parametrize(
    ("prompts", "params", "kind", "message"),
    [
        ([[1], []], None, ValueError, "has 0 tokens"),
        ([1, -100], None, ValueError, "holds token -100"),
        ([[VOCAB]], None, ValueError, "ids run from 0 to 256"),
        ([1.5], None, ValueError, "token ids must be an integer"),
        (torch.ones(2, dtype=torch.bool), None, TypeError, "token ids must be an integer"),
        (torch.ones(1, 1, 2, dtype=torch.int64), None, TypeError, "a list of token ids, got"),
        ([1, "a"], None, TypeError, "a list of token ids, got 1"),
        ([b"ab"], None, TypeError, "a list of token ids, got b"),
        ({"input_ids": [1, 2], "attention_mask": [1]}, None, ValueError, "shape of input_ids"),
        ([{"input_ids": [[1], [2]]}], None, ValueError, "must hold one prompt"),
        ([1, 2], [SamplingParams()] * 2, ValueError, "2 entries for 1 prompt"),
        ([[1], [2]], [SamplingParams()], ValueError, "1 entries for 2 prompt"),
        ([[1], [2]], [SamplingParams(), {}], TypeError, "from_dict"),
    ],
)
def test_bad_prompts_and_params_are_refused(generator, prompts, params, kind, message):
    with pytest.raises(kind, match=message):
        generator.generate(prompts, params)

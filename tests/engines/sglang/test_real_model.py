"""A real model, in an engine whose processes each load the plug-in for themselves."""

import json

import pytest
import torch
import transformers

from tests.engines import launch
from tests.engines.decoder import decoder_tokens
from tests.engines.sglang import engine
from tests.engines.sglang.workload import request, with_logprobs
from tokendraw_config import SamplingParams

_LENGTH = 12
_SETTINGS = {"temperature": 0.8, "top_k": 50, "top_p": 0.9, "repetition_penalty": 1.2, "frequency_penalty": 0.3}
_SCHEMA = {"type": "object", "properties": {"blue": {"type": "boolean"}}, "required": ["blue"]}


@pytest.fixture(scope="module")
def prompt():
    return transformers.AutoTokenizer.from_pretrained(launch.model_folder()).encode("Once upon a time, the sky was")


@pytest.fixture(scope="module")
def answers(tmp_path_factory, prompt):
    requests = {
        "seeded": request(prompt, sampling_seed=7, max_new_tokens=_LENGTH, **_SETTINGS),
        "logprobs": with_logprobs(0, temperature=0.5, top_p=0.9) | {"input_ids": prompt},
        "schema": request(prompt, sampling_seed=1, json_schema=json.dumps(_SCHEMA), ignore_eos=False),
    }
    options = {"model_path": launch.model_folder(), "constrained_json_disable_any_whitespace": True}
    folder = tmp_path_factory.mktemp("real_model")
    env = engine.environment(folder, variables={"SGLANG_RETURN_ORIGINAL_LOGPROB": "1"})
    groups = {name: {name: sent} for name, sent in requests.items()}
    return {name: group[name] for name, group in engine.run_fresh(folder, env, options, groups).value.items()}


def test_a_seeded_request_with_penalties_gets_the_decoders_tokens(answers, prompt):
    params = SamplingParams(seed=7, filter_order="joint", **_SETTINGS)
    assert [answers["seeded"]["output_ids"]] == decoder_tokens(launch.model_folder(), [(prompt, params, _LENGTH)])


def test_the_engines_switch_leaves_the_temperature_out_of_logprobs(answers, prompt):
    logprobs, tokens, _ = zip(*answers["logprobs"]["meta_info"]["output_token_logprobs"], strict=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(launch.model_folder(), dtype=torch.float32)
    logits = model(torch.tensor([[*prompt, *tokens]])).logits[0, len(prompt) - 1 : -1]
    assert logprobs == pytest.approx(logits.log_softmax(-1)[range(len(tokens)), tokens].tolist(), abs=1e-3)


def test_a_json_schema_is_obeyed(answers):
    assert json.loads(answers["schema"]["text"]) in ({"blue": True}, {"blue": False})

"""A real model behind the HTTP server, whose processes each load the plug-in for themselves."""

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
_TEXT = "Once upon a time, the sky was"
_SETTINGS = {"temperature": 0.8, "top_k": 50, "top_p": 0.9, "repetition_penalty": 1.2, "frequency_penalty": 0.3}


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(launch.model_folder())


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    env = engine.environment(folder, variables={"SGLANG_RETURN_ORIGINAL_LOGPROB": "1"})
    options = {"model_path": launch.model_folder(), "constrained_json_disable_any_whitespace": True}
    with engine.serving(folder, env, options) as post:
        yield post


def test_a_refusal_is_a_bad_request(post):
    status, answer = post("/v1/completions", {"model": "any", "prompt": _TEXT, "custom_params": {"typical_p": 2}})
    assert status == 400
    assert "tokendraw: typical_p must be" in answer["message"]


def test_a_seeded_request_with_penalties_gets_the_decoders_text(post, tokenizer):
    extra = {"bad_words": ["blue"], "typical_p": 0.9}
    body = {"model": "any", "prompt": _TEXT, "max_tokens": _LENGTH, "seed": 7, "custom_params": extra} | _SETTINGS
    params = SamplingParams.from_dict({"seed": 7} | extra | _SETTINGS, dialect="sglang", tokenizer=tokenizer)
    (tokens,) = decoder_tokens(launch.model_folder(), [(tokenizer.encode(_TEXT), params, _LENGTH)])
    assert post("/v1/completions", body)[1]["choices"][0]["text"] == tokenizer.decode(tokens)


def test_the_engines_switch_leaves_the_temperature_out_of_logprobs(post, tokenizer):
    prompt = tokenizer.encode(_TEXT)
    _, answer = post("/generate", with_logprobs(0, temperature=0.5, sampling_seed=1) | {"input_ids": prompt})
    logprobs, tokens, _ = zip(*answer["meta_info"]["output_token_logprobs"], strict=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(launch.model_folder(), dtype=torch.float32)
    logits = model(torch.tensor([[*prompt, *tokens]])).logits[0, len(prompt) - 1 : -1]
    assert logprobs == pytest.approx(logits.log_softmax(-1)[range(len(tokens)), tokens].tolist(), abs=1e-3)


def test_a_json_schema_is_obeyed(post, tokenizer):
    schema = json.dumps({"type": "object", "properties": {"blue": {"type": "boolean"}}, "required": ["blue"]})
    _, answer = post(
        "/generate", request(tokenizer.encode(_TEXT), sampling_seed=1, json_schema=schema, ignore_eos=False)
    )
    assert json.loads(answer["text"]) in ({"blue": True}, {"blue": False})

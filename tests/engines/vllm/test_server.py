"""`vllm serve` on the loopback address, with OpenAI's client."""

import json
import socket
import time

import openai
import pytest
import transformers

from tests.engines import launch
from tests.engines.decoder import decoder_tokens
from tests.engines.vllm.engine import OPTIONS, environment
from tokendraw_config import SamplingParams

MODEL = launch.model_folder()
CHAT = [{"role": "user", "content": "Is the sky blue?"}]


def flags(options):
    for name, value in options.items():
        name = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{name}" if value else f"--no-{name}"
        else:
            yield f"--{name}={json.dumps(value) if isinstance(value, dict) else value}"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = OPTIONS | {"host": "127.0.0.1", "port": port, "async_scheduling": True}
    command = ["-m", "vllm.entrypoints.cli.main", "serve", MODEL, *flags(options)]
    env, log = environment(folder, VLLM_ENABLE_V1_MULTIPROCESSING="1"), folder / "server.log"
    with launch.running(command, env, log) as server:
        while "Application startup complete" not in log.read_text():
            assert server.poll() is None, log.read_text()[-8000:]
            time.sleep(0.5)
        no_proxy = openai.DefaultHttpxClient(trust_env=False)
        yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0, http_client=no_proxy)


def chat(client, *, extra=None, **settings):
    return client.chat.completions.create(model=MODEL, messages=CHAT, extra_body={"vllm_xargs": extra}, **settings)


def test_a_stream_has_our_decoders_text_with_logprobs(client):
    settings = {"seed": 3, "temperature": 0.9, "top_p": 0.9, "frequency_penalty": 0.5}
    extra = {"no_repeat_ngram_size": 1}
    stream = chat(client, extra=extra, max_tokens=8, stream=True, logprobs=True, top_logprobs=2, **settings)
    choices = [chunk.choices[0] for chunk in stream]
    entries = [entry for choice in choices if choice.logprobs for entry in choice.logprobs.content]

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    prompt = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True)["input_ids"]
    (tokens,) = decoder_tokens(MODEL, [(prompt, SamplingParams(**settings, **extra), 8)])
    assert len(choices) > 2
    assert "".join(choice.delta.content or "" for choice in choices) == tokenizer.decode(tokens)
    assert [entry.token for entry in entries] == [tokenizer.decode([token]) for token in tokens]
    for entry in entries:
        assert len(entry.top_logprobs) == 2
        assert -20 < entry.logprob <= max(each.logprob for each in entry.top_logprobs) < 0


def test_a_json_schema(client):
    properties = {"blue": {"type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": ["blue"], "additionalProperties": False}
    wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    (choice,) = chat(client, seed=1, max_tokens=24, response_format=wanted, logprobs=True, top_logprobs=20).choices
    assert json.loads(choice.message.content) in ({"blue": True}, {"blue": False})


def test_the_server_outlives_a_bad_setting_and_a_failed_request(client):
    with pytest.raises(openai.BadRequestError, match="tokendraw: typical_p must be"):
        chat(client, extra={"typical_p": 7})
    with pytest.raises(openai.InternalServerError):
        chat(client, extra={"banned_token_ids": list(range(49_152))})
    assert chat(client, temperature=0, max_tokens=1).choices[0].message.content

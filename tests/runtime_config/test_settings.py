import pytest

from tokendraw_config import SamplingParams, read_settings


def test_an_openai_request_body():
    body = {
        "model": "some-model",
        "messages": [{"role": "user", "content": "Hello"}],
        "temperature": 0.7,
        "top_p": None,
        "top_k": 50.0,
        "n": 1,
        "max_tokens": 16,
        "stop": ["\n"],
        "stream": True,
        "logprobs": True,
        "top_logprobs": 5,
        "logit_bias": {"50256": -100, "11": 0.5},
        "frequency_penalty": 1,
        "seed": 7,
    }
    expected = SamplingParams(temperature=0.7, top_k=50, logit_bias={50256: -100, 11: 0.5}, frequency_penalty=1, seed=7)
    assert SamplingParams.from_dict(body) == expected
    assert type(SamplingParams.from_dict(body).top_k) is int


def test_a_generation_config_that_spells_out_its_defaults():
    config = {
        "_from_model_config": True,
        "bos_token_id": 1,
        "eos_token_id": [2, 9],
        "pad_token_id": 0,
        "do_sample": True,
        "temperature": 0.6,
        "max_new_tokens": 2048,
        "min_new_tokens": 4,
        "min_length": 0,
        "num_beams": 1,
        "typical_p": 1.0,
        "no_repeat_ngram_size": 0,
        "forced_bos_token_id": None,
        "suppress_tokens": [5],
        "bad_words_ids": [[6], [5]],
        "transformers_version": "5.0.0",
    }
    expected = SamplingParams(temperature=0.6, min_tokens=4, stop_token_ids=(2, 9), banned_token_ids=(5, 6))
    assert SamplingParams.from_dict(config) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"do_sample": False, "temperature": 0.6}, {"temperature": 0}),
        ({"logit_bias": {"3": None, "4": 1}}, {"logit_bias": {4: 1}}),
        ({"logit_bias": []}, {}),
        ({"eos_token_id": 0}, {"stop_token_ids": [0]}),
        ({"eos_token_id": 2.0, "stop_token_ids": [3, 2]}, {"stop_token_ids": [3, 2]}),
        ({"eos_token_id": 2, "stop_token_ids": [3], "ignore_eos": True}, {"stop_token_ids": [3]}),
        ({"min_tokens": 2, "min_new_tokens": 2.0}, {"min_tokens": 2}),
        ({"do_sample": None, "logit_bias": None, "speed": 2, "top_n": 3, "min_pixels": 4}, {}),
        ({"eos_token": "</s>", "bos_token_id": 1, "bad_words": [], "begin_suppress_tokens": []}, {}),
    ],
)
def test_other_spellings(settings, expected):
    assert SamplingParams.from_dict(settings) == SamplingParams(**expected)


@pytest.mark.parametrize(
    "settings",
    [
        {"typical_p": 0.9},
        {"num_beams": 4},
        {"no_repeat_ngram_size": 3},
        {"mirostat": 2},
        {"forced_bos_token_id": 0},
        {"bad_words_ids": [[1, 2]]},
        {"do_sample": "false"},
        {"eos_token_id": "</s>"},
        {"temprature": 0.5},
        {"Temperature": 0.5},
        {"topP": 0.5},
        {"top-k": 5},
        {"doSample": False},
        {"ignore-eos": True},
        {"minNewTokens": 4},
        {"suppress_token": [5]},
        {"min_tokens": 1, "min_new_tokens": 2},
    ],
    ids=str,
)
def test_what_cannot_be_honoured_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        SamplingParams.from_dict(settings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    path = tmp_path / "settings.json"
    path.write_text('{\n\t"top_k": 5e1,\n "note": "café"\n}\n\n', encoding=encoding, newline=newline)
    assert read_settings(path) == {"top_k": 50, "note": "café"}
    assert SamplingParams.from_dict(read_settings(path)) == SamplingParams(top_k=50)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "line 1"), (b'{\n"top_p": 0,9}', "line 2"), (b"[1]", "JSON object"), (b'{"a": "\xe9"}', "utf-8")],
)
def test_a_broken_file_is_named(tmp_path, content, message):
    path = tmp_path / "settings.json"
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"settings.json .*{message}"):
        read_settings(path)

"""What the engines' plug-ins share."""

import pickle
import subprocess
import sys
from importlib import metadata

import pytest

import tokendraw
from tokendraw import SamplingParams
from tokendraw.integrations import plugin


@pytest.fixture(autouse=True)
def no_switches(monkeypatch):
    monkeypatch.delenv("TOKENDRAW_PLUGIN", raising=False)
    monkeypatch.delenv("TOKENDRAW_PLUGIN_ANY_VERSION", raising=False)


def install(monkeypatch, version):
    monkeypatch.setattr(metadata, "version", {"engine": version}.__getitem__)


@pytest.mark.parametrize(
    ("value", "is_on"), [("1", True), ("True", True), ("on", True), ("", False), ("0", False), ("NO", False)]
)
def test_the_switch(monkeypatch, value, is_on):
    assert plugin.is_requested() is False
    monkeypatch.setenv("TOKENDRAW_PLUGIN", value)
    assert plugin.is_requested() is is_on


def test_a_mistyped_switch_is_not_taken_for_off(monkeypatch):
    monkeypatch.setenv("TOKENDRAW_PLUGIN", "2")
    with pytest.raises(plugin.PluginError, match="^tokendraw: TOKENDRAW_PLUGIN is '2'; set it to 1 or 0$"):
        plugin.is_requested()


@pytest.mark.parametrize(
    ("tested", "version", "is_trusted"),
    [
        ("0.35", "0.35", True),
        ("0.35", "0.35.2", True),
        ("0.35", "0.35.0+cu129", True),
        ("0.1.1", "0.1.1.post2", True),
        ("0.1.1", "0.1.1+cu130", True),
        ("0.35", "0.36.0", False),
        ("0.35", "0.350.0", False),
        ("0.35", "10.35.0", False),
        ("0.1.1", "0.1.10", False),
    ],
)
def test_only_the_tested_series_is_trusted_unless_the_user_insists(monkeypatch, tested, version, is_trusted):
    install(monkeypatch, version)
    try:
        plugin.check_version("engine", tested)
    except plugin.PluginError as error:
        assert not is_trusted
        assert f"tested with engine {tested}, and this is {version};" in str(error)
    else:
        assert is_trusted
    monkeypatch.setenv("TOKENDRAW_PLUGIN_ANY_VERSION", "1")
    plugin.check_version("engine", tested)


def test_the_greeting_names_both_versions(monkeypatch):
    install(monkeypatch, "1.2.3")
    assert plugin.greeting("engine") == f"tokendraw: version {tokendraw.__version__} samples for engine 1.2.3"


def test_an_error_crosses_to_another_process_unchanged():
    assert str(pickle.loads(pickle.dumps(plugin.PluginError("stop")))) == "tokendraw: stop"


@pytest.mark.parametrize("extra", [None, {}, {"somebody_elses": [1]}, {"top_k": None}])
def test_without_further_settings_the_engines_stand(extra):
    assert plugin.request_params({"top_k": 5, "seed": 1}, extra) == SamplingParams(top_k=5, seed=1)


@pytest.mark.parametrize("section", [{"banned_sequences": [[1, 2]]}, '{"banned_sequences": [[1, 2]]}'])
def test_a_section_of_our_own_is_read_alone(section):
    params = plugin.request_params({}, {"tokendraw": section, "mirostat": 2, "top_k": 3})
    assert params == SamplingParams(banned_sequences=[[1, 2]])


def test_the_engines_penalties_do_not_count_as_further_settings():
    assert plugin.extra_settings({"presence_penalty": 0.5}, {"penalty_window": 8}) == {"penalty_window": 8}


def test_further_settings_add_to_the_engines_and_win():
    params = plugin.request_params({"top_k": 5, "top_p": 0.5}, {"top_k": 9, "dry_multiplier": 0.8, "typical": 0.9})
    assert params == SamplingParams(top_k=9, top_p=0.5, dry_multiplier=0.8, typical_p=0.9)


@pytest.mark.parametrize(
    ("own", "extra"),
    [
        ({"top_k": 5}, {"top_k": 0}),
        ({"min_tokens": 3}, {"min_tokens": 0}),
        ({"repetition_penalty": 1.2}, {"penalty_window": 8}),
        ({"thinking_budget": 3}, {"thinking_end_ids": [4]}),
    ],
)
def test_a_further_setting_may_switch_off_or_refine_one_of_the_engines(own, extra):
    assert plugin.request_params(own, extra) == SamplingParams(**own | extra)


@pytest.mark.parametrize(("name", "value"), [("seed", 1), ("stop_token_ids", [4]), ("logprobs", 2), ("max_kept", 8)])
def test_a_setting_that_the_engine_acts_on_too_is_refused(name, value):
    with pytest.raises(ValueError, match=f"{name} cannot be set through the extra arguments"):
        plugin.request_params({"min_tokens": 3}, {name: value})


def test_an_argument_of_the_engines_processors_is_left_to_them():
    assert plugin.request_params({"min_tokens": 3}, {"eos_token_id": 4}) == SamplingParams(min_tokens=3)


@pytest.mark.parametrize(
    ("own", "extra", "reason"),
    [
        ({}, {"xtc_probability": 2}, "xtc_probability"),
        ({}, {"dry_multipler": 1}, "did you mean 'dry_multiplier'"),
        ({}, {"mirostat": 2}, "mirostat"),
        ({}, {"bad_words": ["no"]}, "pass a tokenizer"),
        ({}, {"tokendraw": "{"}, "'tokendraw' is not JSON"),
        ({}, {"tokendraw": "[1]"}, "'tokendraw' must hold settings by name"),
        ({"top_p": 2}, None, "top_p"),
        ({"repetition_penalty": 1.2}, {"penalty_window": "short"}, "penalty_window"),
        ({"min_tokens": 3}, {"stop_token_ids": "none"}, "stop_token_ids"),
    ],
)
def test_a_bad_setting_is_refused_by_name(own, extra, reason):
    with pytest.raises(ValueError, match=reason):
        plugin.request_params(own, extra)


@pytest.mark.parametrize("engine", ["sglang", "tokenspeed", "vllm"])
def test_an_engine_that_did_not_ask_imports_nothing_heavy(engine):
    program = (
        f"import sys; from tokendraw.integrations.{engine} import register; register();"
        f"print(sorted({{'numpy', 'tokendraw_kernel', '{engine}', 'torch'}} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "[]\n"

"""With the switch on, the engine samples with us or stops. With it off, nothing changes."""

import argparse
import logging
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from importlib import metadata

import pytest
from tokenspeed.runtime import plugins
from tokenspeed.runtime.engine.event_loop import EventLoop
from tokenspeed.runtime.sampling import registry
from tokenspeed.runtime.utils.server_args import ServerArgs

from tests.engines import launch
from tests.engines.tokenspeed import toy
from tests.engines.tokenspeed.engine import make_executor, server_args
from tokendraw.integrations.plugin import PluginError

PROCESSES = "tests.engines.tokenspeed.processes"


def test_without_the_switch_the_engine_keeps_its_backend(tmp_path):
    outcome = launch.call(tmp_path, launch.environment(tmp_path, plugin=False), f"{PROCESSES}:load_plugins")
    loaded, backend, modules = outcome.value
    assert (loaded, backend) == (["tokendraw"], "GreedySamplingBackend")
    assert "tokendraw.integrations.tokenspeed" in modules and "tokendraw_kernel" not in modules
    assert "tokendraw:" not in outcome.log


def test_every_backend_of_the_command_line_gives_way_with_one_line_of_log(caplog):
    ServerArgs.add_cli_args(parser := argparse.ArgumentParser())
    names = parser._option_string_actions["--sampling-backend"].choices
    assert "flashinfer" in names
    for name in [None, *names]:
        caplog.clear()
        with caplog.at_level(logging.INFO):
            executor = make_executor(server_args(sampling_backend=name))
        assert type(executor.sampling_backend).__name__ == "TokendrawBackend"
        (line,) = [line for line in caplog.messages if line.startswith("tokendraw:")]
        assert line.endswith("samples for tokenspeed 0.1.1")


@pytest.mark.parametrize("name", ["dp_sampling", "enable_speculative_sampling"])
def test_an_option_that_we_cannot_serve_is_refused(name):
    args = server_args()
    assert getattr(args, name) is False
    setattr(args, name, True)
    with pytest.raises(PluginError, match=f"--{name.replace('_', '-')} is not supported: "):
        make_executor(args)


@pytest.fixture
def load_again(monkeypatch):
    monkeypatch.setattr(plugins, "_loaded", False)
    monkeypatch.setattr(plugins, "_loaded_plugins", {})
    return plugins.ensure_loaded


@pytest.fixture
def other_version(monkeypatch):
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "0.1.2" if name == "tokenspeed" else version(name))


@pytest.mark.usefixtures("other_version")
def test_another_version_stops_the_engine(load_again):
    with pytest.raises(SystemExit, match="^tokendraw: the plug-in is tested with tokenspeed 0.1.1, and this is 0.1.2"):
        load_again()


@pytest.mark.usefixtures("other_version")
def test_the_user_may_try_another_version(load_again, monkeypatch):
    monkeypatch.setenv("TOKENDRAW_PLUGIN_ANY_VERSION", "1")
    assert [plugin.name for plugin in load_again()] == ["tokendraw"]


def test_a_mistyped_switch_stops_the_engine(load_again, monkeypatch):
    monkeypatch.setenv("TOKENDRAW_PLUGIN", "please")
    with pytest.raises(SystemExit, match="^tokendraw: TOKENDRAW_PLUGIN is 'please'"):
        load_again()


@pytest.mark.parametrize(("owner", "name"), [(EventLoop, "_gather_sampling_params"), (registry, "register_backend")])
def test_a_missing_seam_stops_the_engine(load_again, monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    with pytest.raises(SystemExit, match=f"^tokendraw: .*{name}"):
        load_again()


@pytest.mark.parametrize(
    ("owner", "name", "reason"),
    [
        (registry, "_resolve_backend_name", "TokenSpeed chose GreedySamplingBackend"),
        (EventLoop, "_gather_sampling_params", "replaced our hook on EventLoop._gather_sampling_params"),
    ],
)
def test_a_hook_that_is_replaced_stops_the_engine(monkeypatch, owner, name, reason):
    monkeypatch.setattr(owner, name, lambda *_: "greedy")
    with pytest.raises(PluginError, match=reason):
        make_executor(server_args())


def test_another_plugin_may_wrap_a_hook(monkeypatch):
    ours = registry._resolve_backend_name
    monkeypatch.setattr(registry, "_resolve_backend_name", wraps(ours)(lambda args: ours(args)))
    assert type(make_executor(server_args()).sampling_backend).__name__ == "TokendrawBackend"


def test_two_ranks_follow_the_first(tmp_path):
    prompts, settings = [[100, 101], [102], [toy.POISON]], dict(seed=3, temperature=0.7, frequency_penalty=0.2)

    def run(rank):
        (folder := tmp_path / f"rank{rank}").mkdir()
        arguments = (tmp_path / "store", rank, prompts, settings | {"max_new_tokens": 12})
        return launch.call(folder, launch.environment(folder), f"{PROCESSES}:generate_on_rank", *arguments)

    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(run, range(2)))
    expected = [(toy.expected_tokens(prompt, 12, **settings), False) for prompt in prompts[:2]] + [([0], True)]
    assert [outcome.value for outcome in outcomes] == [expected] * 2

"""Each way of starting the engine is run once, with every request that any test looks at."""

import functools

import pytest

from tests.engines.sglang import engine, models, workload
from tests.engines.sglang.modes import MODES


@pytest.fixture(scope="session")
def target(tmp_path_factory):
    return models.save_target(tmp_path_factory.mktemp("target"))


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Starts an engine with these options, sends it the groups of requests, and returns the `Outcome`."""
    engine.start_forking(tmp_path_factory.mktemp("fork_server"))

    def run(options, groups, *, function="generate", **environment):
        folder = tmp_path_factory.mktemp("engine")
        return engine.run_forked(folder, engine.environment(folder, **environment), options, groups, function=function)

    return run


@pytest.fixture(scope="session")
def served(run, target, tmp_path_factory):
    """From the name of a mode to the `Outcome` of the plugged-in engine."""

    @functools.cache
    def served(name):
        mode = MODES[name]
        options = {"model_path": target, **mode.options}
        if mode.save_drafter:
            options["speculative_draft_model_path"] = mode.save_drafter(tmp_path_factory.mktemp("drafter"))
        return run(options, mode.groups, variables=mode.variables)

    return served


@pytest.fixture(scope="session")
def stock(run, target):
    """The `Outcome` of an engine that has tokendraw installed, but has not been asked for it."""
    return run({"model_path": target}, workload.LOGPROBS | workload.WITHOUT_DRAFTS | workload.PROBE, plugin=False)

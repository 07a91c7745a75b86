"""Starts SGLang on the CPU, in processes of its own.

Its imports take ten times as long as the rest of a start, and each of its processes repeats them. So most engines here
are forks of one process that has done the imports, and that has loaded no plug-in.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import pickle
import signal
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

from tests.engines import launch

_OPTIONS = {
    "device": "cpu",
    "dtype": "float32",
    "attention_backend": "torch_native",
    "host": "127.0.0.1",
    "context_length": 256,
    "max_total_tokens": 4096,
    "max_running_requests": 16,
    "enable_custom_logit_processor": True,
    "log_level": "warning",
}
_TIMEOUT = 600  # seconds; only a hang comes near it


def environment(folder, *, plugin=True, other_plugins=None, variables=None):
    plugins = {"cpu_model": "tests.engines.sglang.cpu_model:register", **(other_plugins or {})}
    # The engine wants a list of cores for each rank, though without its own kernels it binds nothing.
    variables = {"SGLANG_USE_CPU_ENGINE": "1", "SGLANG_CPU_OMP_THREADS_BIND": "0|0", **(variables or {})}
    env = launch.environment(folder, plugin=plugin, test_entry_points={"sglang.srt.plugins": plugins}, **variables)
    return env | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).with_name("site")), env["PYTHONPATH"]])}


def run_fresh(folder, env, options, groups):
    """As a user would, with every process started anew. The `Outcome` holds an answer for each request of each group."""
    function = "tests.engines.sglang.client:generate"
    return launch.call(folder, env, function, _OPTIONS | options, groups, timeout=_TIMEOUT)


def start_forking(folder):
    multiprocessing.set_forkserver_preload(["sglang.srt.entrypoints.engine", "sglang.srt.models.registry"])
    with mock.patch.dict(os.environ, environment(folder, plugin=False), clear=True):
        multiprocessing.forkserver.ensure_running()


def run_forked(folder, env, options, groups):
    """The same after `start_forking`. Variables that the engine reads as it is imported have no effect."""
    answer, log = Path(folder, "answer.pickle"), Path(folder, "engine.log")
    arguments = (str(folder), env, _OPTIONS | options, groups, answer, log)
    process = multiprocessing.get_context("forkserver").Process(target=_in_fork, args=arguments)
    process.start()
    try:
        process.join(_TIMEOUT)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    value = pickle.loads(answer.read_bytes()) if answer.exists() else None
    return launch.Outcome(log.read_text(errors="replace"), answer.exists(), value)


def _in_fork(folder, env, options, groups, answer, log):
    from tests.engines.sglang import client

    os.setsid()
    with log.open("w") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    os.environ.update(env)
    sys.path.insert(0, folder)  # which holds the entry points
    multiprocessing.set_start_method("fork", force=True)
    with mock.patch("multiprocessing.set_start_method"):  # the engine would choose "spawn"
        answer.write_bytes(pickle.dumps(client.generate(options, groups)))

"""Starts SGLang on the CPU, in processes of its own.

Its imports take ten times as long as the rest of a start, and each of its processes repeats them. So most engines here
are forks of one process that has done the imports, and that has loaded no plug-in.
"""

import json
import multiprocessing
import multiprocessing.forkserver
import os
import pickle
import signal
import socket
import sys
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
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


@contextmanager
def serving(folder, env, options):
    """The HTTP server as a user starts it, with no fork. Yields a function that posts JSON and returns the answer."""
    with socket.create_server((_OPTIONS["host"], 0)) as probe:
        address = probe.getsockname()
    flags = []
    for name, value in (_OPTIONS | options | {"port": address[1], "skip_server_warmup": True}).items():
        flags += [f"--{name.replace('_', '-')}", *([] if value is True else [value])]
    log = Path(folder, "server.log")

    def post(path, body):
        with closing(HTTPConnection(*address, timeout=_TIMEOUT)) as connection:
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, json.load(response)

    with launch.running(["-m", "sglang.cli.main", "serve", *flags], env, log) as server:
        deadline = time.monotonic() + _TIMEOUT
        while not _is_listening(address):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-8000:]
            time.sleep(0.5)
        yield post


def _is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def start_forking(folder):
    multiprocessing.set_forkserver_preload(["sglang.srt.entrypoints.engine", "sglang.srt.models.registry"])
    with mock.patch.dict(os.environ, environment(folder, plugin=False), clear=True):
        multiprocessing.forkserver.ensure_running()


def run_forked(folder, env, options, groups, *, function="generate"):
    """After `start_forking`. The `Outcome` has what that function of `client` returns.

    Variables that the engine reads as it is imported have no effect here.
    """
    answer, log = Path(folder, "answer.pickle"), Path(folder, "engine.log")
    arguments = (str(folder), env, function, _OPTIONS | options, groups, answer, log)
    process = multiprocessing.get_context("forkserver").Process(target=_in_fork, args=arguments)
    process.start()
    try:
        process.join(_TIMEOUT)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    value = pickle.loads(answer.read_bytes()) if answer.exists() else None
    return launch.Outcome(log.read_text(errors="replace"), answer.exists(), value)


def _in_fork(folder, env, function, options, groups, answer, log):
    from tests.engines.sglang import client

    os.setsid()
    with log.open("w") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    os.environ.update(env)
    sys.path.insert(0, folder)  # which holds the entry points
    multiprocessing.set_start_method("fork", force=True)
    with mock.patch("multiprocessing.set_start_method"):  # the engine would choose "spawn"
        answer.write_bytes(pickle.dumps(getattr(client, function)(options, groups)))

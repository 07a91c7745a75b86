"""Runs an engine in a process of its own, as if `pip install` had registered the plug-ins."""

import os
import pickle
import signal
import subprocess
import sys
import tomllib
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_ENVIRONMENT = {
    # No telemetry, and no address but the loopback.
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "TORCHDYNAMO_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
}
# The engines' own Triton kernels run in Triton's interpreter.
_ON_CPU = {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
# Attention is in full float32, or its logits would differ from our decoder's by enough to change a token.
_ON_GPU = {"TRITON_F32_DEFAULT": "ieee"}


def model_folder():
    from huggingface_hub import try_to_load_from_cache

    return str(Path(try_to_load_from_cache(MODEL, "config.json")).parent)


def environment(folder, *, plugin=True, on_gpu=False, test_entry_points=None, **variables):
    """The variables for an engine's process. `test_entry_points` maps a group to further names and objects."""
    project = tomllib.loads(Path(__file__).parents[2].joinpath("pyproject.toml").read_text())["project"]
    _register(folder, "tokendraw", project["entry-points"])
    _register(folder, "tokendraw_tests", test_entry_points or {})
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TOKENDRAW_PLUGIN")}
    own = {"PYTHONPATH": os.pathsep.join([str(folder), os.environ["PYTHONPATH"]]), "HOME": str(folder)}
    own |= _ON_GPU if on_gpu else _ON_CPU
    return inherited | _ENVIRONMENT | own | ({"TOKENDRAW_PLUGIN": "1"} if plugin else {}) | variables


def _register(folder, name, entry_points):
    info = Path(folder, f"{name}-0.dist-info")
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 0\n")
    with (info / "entry_points.txt").open("w") as file:
        for group, entries in entry_points.items():
            print(f"[{group}]", *(f"{key} = {target}" for key, target in entries.items()), sep="\n", file=file)


@contextmanager
def running(arguments, env, log):
    """`python *arguments`, writing to the file `log`. On leaving, it is killed along with its children."""
    with open(log, "w") as file:
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(command, env=env, stdout=file, stderr=file, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@dataclass
class Outcome:
    log: str
    succeeded: bool
    _value: Any = None

    @property
    def value(self):
        assert self.succeeded, self.log[-8000:]
        return self._value


def call(folder, env, function, *arguments, timeout=900):
    """Calls `function`, given as "module:name", in a new process. Only that process imports the module."""
    request, answer, log = (Path(folder, name) for name in ("request.pickle", "answer.pickle", "engine.log"))
    request.write_bytes(pickle.dumps((function, arguments)))
    answer.unlink(missing_ok=True)
    with running(["-m", __name__, request, answer], env, log) as process, suppress(subprocess.TimeoutExpired):
        process.wait(timeout)
    text = log.read_text(errors="replace")
    return Outcome(text, True, pickle.loads(answer.read_bytes())) if answer.exists() else Outcome(text, False)


if __name__ == "__main__":
    import pkgutil

    function, arguments = pickle.loads(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_bytes(pickle.dumps(pkgutil.resolve_name(function)(*arguments)))

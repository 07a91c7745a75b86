"""Times every library on every case."""

import importlib
import importlib.util
import platform
import sys
from collections.abc import Callable
from functools import partial

import torch

import tokendraw
from tokendraw.bench.inputs import Case
from tokendraw.bench.ours import tokendraw_call
from tokendraw.bench.report import OURS, Measurement, Report
from tokendraw.bench.rivals import flashinfer_routes, torch_routes
from tokendraw.bench.timing import Call, calls_per_round, microseconds, read_once_microseconds
from tokendraw.bench.workloads import WORKLOADS


def describe_machine(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, {torch.get_num_threads()} thread(s)"


class Bench:
    """Collects measurements in `report`."""

    def __init__(self, device: torch.device, *, flashinfer_top_k: bool) -> None:
        self.device = device
        self.rivals: dict[str, Callable[[Case], dict[str, Call]]] = {"torch": torch_routes}
        self.report = Report(describe_machine(device), {OURS: tokendraw.__version__, "torch": torch.__version__}, [])
        if device.type == "cuda" and importlib.util.find_spec("flashinfer"):
            try:
                self.report.versions["flashinfer"] = importlib.import_module("flashinfer.version").__version__
                self.rivals["flashinfer"] = partial(flashinfer_routes, fast_top_k=flashinfer_top_k)
            except Exception as error:
                print(f"skipped flashinfer, which does not import: {error}", file=sys.stderr)

    def measure(self, vocab: int, dtype: str, workload: str, requests: int) -> None:
        case = Case(WORKLOADS[workload], requests, vocab, getattr(torch, dtype), self.device)
        inputs = case.inputs(calls_per_round(case.rows, self.device))
        times = {OURS: {"fused": round(microseconds(tokendraw_call(case), inputs), 2)}}
        for name, routes in self.rivals.items():
            try:
                times[name] = {route: round(microseconds(call, inputs), 2) for route, call in routes(case).items()}
            except Exception as error:  # a rival that runs out of memory or fails to compile must not end the run
                print(f"skipped {name} on {workload} with {requests} requests: {error!r:.300}", file=sys.stderr)
        measurement = Measurement(workload, requests, vocab, dtype, times)
        if self.device.type == "cuda":
            traffic = inputs[0][0].nbytes * (2 if case.workload.call == "renorm" else 1)
            measurement.read_once = round(read_once_microseconds(traffic, self.device), 2)
        self.report.measurements.append(measurement)

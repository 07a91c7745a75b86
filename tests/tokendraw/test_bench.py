"""`tokendraw bench` and the benchmark scripts run, and what they time is the real job. No test depends on a time."""

import importlib
import json
import math
import subprocess
import sys
from unittest import mock

import pytest
import torch

import tokendraw
from tokendraw.bench.inputs import Case, realistic_logits
from tokendraw.bench.ours import tokendraw_call
from tokendraw.bench.report import Measurement, Report
from tokendraw.bench.rivals import flashinfer_routes, torch_routes
from tokendraw.bench.workloads import WORKLOADS
from tokendraw.cli import main

SMALL = ["bench", "--requests", "1,6", "--vocab", "1003"]


def test_a_run_prints_saves_and_plots(device, tmp_path, capsys):
    saved, chart = tmp_path / "times.json", tmp_path / "times.png"
    assert main([*SMALL, "--device", device, "--json", str(saved), "--plot", str(chart)]) == 0
    table = capsys.readouterr().out
    measurements = json.loads(saved.read_text())["measurements"]
    assert [(m["workload"], m["requests"]) for m in measurements] == [(name, n) for name in WORKLOADS for n in (1, 6)]
    assert all(m["microseconds"]["tokendraw"] for m in measurements)
    assert {m["workload"] for m in measurements if not m["microseconds"]["torch"]} == {"story"}
    assert chart.read_bytes().startswith(b"\x89PNG")

    assert main(["bench", "--load", str(saved)]) == 0
    assert capsys.readouterr().out == table
    assert main(["bench", "--load", str(saved), "--workloads", "verify", "--plot", str(tmp_path / "one.svg")]) == 0
    assert "greedy" not in capsys.readouterr().out
    assert WORKLOADS["verify"].title in (tmp_path / "one.svg").read_text()


def test_the_lead_is_over_the_fastest_route_of_the_fastest_rival():
    times = {"tokendraw": {"sample": 10}, "torch": {"sort": 90}, "flashinfer": {"a": 70, "b": 40}}
    lost = {"tokendraw": {"sample": 10}, "torch": {"argmax": 2.5}, "flashinfer": {}}
    report = Report("a machine", {}, [Measurement("top_p", 1, 8, "float32", t) for t in (times, lost)])
    assert [m.lead for m in report.measurements] == [4, 0.25]
    assert "1.0x on the geometric mean" in report.summary()
    assert "behind in 1 of 2" in report.summary()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--workloads", "top_p,beam"], "'beam' is not one of"),
        (["--requests", "1,0"], "positive integers"),
        (["--dtypes", "int8"], "'int8' is not one of"),
        (["--json", "missing/times.json"], "existing folder"),
        (["--plot", "times.doc"], ".png"),
        (["--load", __file__], "not written by"),
        (["--vocab", "3000000"], "2097152"),
    ],
)
def test_a_mistake_gets_one_clear_line(arguments, complaint, capsys):
    with pytest.raises(SystemExit) as stopped:
        sys.exit(main([*SMALL, *arguments]))
    message = capsys.readouterr().err
    assert stopped.value.code
    assert complaint in message
    assert message.count("\n") == 1


def test_reading_the_flags_imports_no_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, tokendraw.bench.command; assert 'torch' not in sys.modules"], check=True
    )


def test_synthetic_logits_are_as_peaked_as_a_models():
    result = tokendraw.sample(realistic_logits(128, 49_152, torch.device("cpu")), top_p=0.95, logprobs=1, max_kept=0)
    nucleus = result.kept_count.float()
    assert 0.65 < result.top_logprobs.exp().median() < 0.9
    assert 2 <= nucleus.median() <= 8
    assert 100 < nucleus.quantile(0.95) < 1000


@pytest.mark.parametrize("workload", [name for name in WORKLOADS if name != "story"])
@pytest.mark.parametrize("rival", ["torch", pytest.param("flashinfer", marks=pytest.mark.gpu)])
def test_rivals_do_the_same_job(rival, workload):
    torch.manual_seed(0)
    case = Case(WORKLOADS[workload], 60, 2000, torch.float32, torch.device("cpu" if rival == "torch" else "cuda"))
    if rival == "flashinfer":
        pytest.importorskip("flashinfer.sampling")
    inputs = case.inputs(1)[0]
    for route in (torch_routes(case) if rival == "torch" else flashinfer_routes(case, fast_top_k=False)).values():
        result = route(*inputs)
        if workload == "renorm":
            torch.testing.assert_close(result, tokendraw_call(case)(*inputs), atol=1e-4, rtol=1e-3)
            continue
        if workload == "score":
            torch.testing.assert_close(result, tokendraw_call(case)(*inputs).raw_logprob, atol=1e-4, rtol=1e-3)
            continue
        tokens = (result[0] if isinstance(result, tuple) else result).flatten()
        if (logprobs := case.workload.logprobs) is not None:
            ours = tokendraw.score(inputs[0], tokens, logprobs=logprobs)
            torch.testing.assert_close(result[1].flatten(), ours.raw_logprob, atol=1e-4, rtol=1e-3)
            assert not logprobs or torch.equal(result[2].indices, ours.top_ids.long())
        if workload == "stateful":
            assert (tokens % 4 != 3).all()  # the mask bans these
            continue
        filters = {name: x.repeat_interleave(case.rows // 60) for name, x in case.settings().items()}
        del filters["seed"], filters["position"]
        assert (tokendraw.score(inputs[0], tokens, filter_order="joint", **filters).logprob > -math.inf).all()
        assert (tokens == inputs[0].argmax(1)).all() == (workload == "greedy")


@pytest.mark.parametrize(
    ("workload", "field", "shape"),
    [("logprob", "logprob", (3,)), ("rollout", "kept_ids", (3, 256)), ("top_logprobs", "top_ids", (3, 20))],
)
def test_a_workload_asks_for_its_reports(workload, field, shape):
    case = Case(WORKLOADS[workload], 3, 2000, torch.float32, torch.device("cpu"))
    assert getattr(tokendraw_call(case)(*case.inputs(1)[0]), field).shape == shape


def test_the_story_admits_its_settings_and_a_long_history():
    case = Case(WORKLOADS["story"], 1, 2000, torch.float32, torch.device("cpu"))
    with mock.patch.object(tokendraw.SamplingBackend, "admit") as admit:
        tokendraw_call(case)
    (_, params), history = admit.call_args
    assert (params.dry_multiplier, params.xtc_probability, len(params.banned_sequences)) == (0.8, 0.5, 32)
    assert len(history["prompt_ids"]) + len(history["output_ids"]) == 4096


@pytest.mark.parametrize(
    ("script", "size", "last_line"),
    [
        ("cpu_vs_torch", 1000, "Score one id"),
        ("cpu_vs_transformers", 1000, "float16"),
        ("host_time", 1, "admit, 4,000 ids, penalties"),
        ("scaling", 100, "score all 10 ids"),
        ("awkward_rows", 1000, "sorted upward"),
        ("rare_settings", 1000, "top 20 logprobs for every request"),
        ("wide_nuclei", 1000, "renormalise"),
        ("history", 1000, "bytes per slot"),
        ("training", 1000, "replaying kept sets"),
        ("screened_head", 1000, "Top-p 0.95"),
    ],
)
def test_a_script_prints_its_whole_table(script, size, last_line, capsys):
    threads = torch.get_num_threads()
    importlib.import_module(f"benchmarks.{script}").main(size)
    torch.set_num_threads(threads)
    assert last_line in capsys.readouterr().out.splitlines()[-1]


def test_acceptance_rates_are_those_of_the_theory():
    target, draft = (torch.tensor(probs).log().expand(4000, -1) for probs in ([0.5, 0.5, 0.0], [0.0, 0.5, 0.5]))
    rates = importlib.import_module("benchmarks.acceptance").rates(target, draft, temperature=1.0)
    # With shared noise the middle token must have the least of all three.
    assert rates == pytest.approx([1 / 2, 1 / 3, 1 / 4], abs=0.015)

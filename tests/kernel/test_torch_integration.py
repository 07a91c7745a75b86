"""Living inside a torch program: graphs, streams, the compiler and threads."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.kernel import rows, speculation
from tests.kernel.checks import assert_same_bits, fields
from tokendraw_kernel import _C, fused_topk_topp_renorm, min_p_renorm_prob, sample, score, verify

VOCAB = 32_000


def sample_call(seed=0):
    logits = rows.make("peaked", 24, VOCAB, torch.bfloat16, seed)
    return dict(logits=logits, vocab_mask=rows.random_mask(24, VOCAB, seed), **rows.settings(24, seed), logprobs=2)


def verify_call(seed=0):
    return speculation.speculative_call(rows.make("peaked", 24, VOCAB, seed=seed), 4, seed=seed, max_kept=3)


def score_call(seed=0):
    logits = rows.make("broad", 4, VOCAB, torch.float16, seed)
    return dict(logits=logits, token_ids=logits.topk(3).indices, top_p=0.9)


def renorm_call(seed=0):
    probs, settings = rows.make("peaked", 24, VOCAB, seed=seed).softmax(1), rows.settings(24, seed)
    return dict(probs=probs, top_ks=settings["top_k"].int(), top_ps=settings["top_p"])


CALLS = {sample: sample_call, verify: verify_call, score: score_call, fused_topk_topp_renorm: renorm_call}


def overwrite(arguments, fresh):
    for name, value in fresh.items():
        if isinstance(value, torch.Tensor):
            arguments[name].copy_(value)


def capture(function, arguments):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, function(**arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("function", CALLS)
def test_one_graph_serves_changing_logits_and_settings(function):
    arguments = rows.moved(CALLS[function](), "cuda")
    graph, result = capture(function, arguments)
    for seed in (1, 8, 15):
        fresh = CALLS[function](seed)
        overwrite(arguments, fresh)
        graph.replay()
        assert_same_bits(result, function(**fresh), fresh)


@pytest.mark.gpu
def test_a_graph_without_seeds_draws_afresh_on_every_replay():
    graph, result = capture(sample, dict(logits=torch.zeros(8, VOCAB, device="cuda")))
    tokens = set()
    for _ in range(4):
        graph.replay()
        tokens |= set(result.tokens.tolist())
    assert len(tokens) > 28


@pytest.mark.gpu
@pytest.mark.parametrize("function", CALLS)
def test_work_is_queued_on_the_callers_stream(function):
    arguments, fresh = rows.moved(CALLS[function](), "cuda"), rows.moved(CALLS[function](1), "cuda")
    want = fields(function(**fresh))
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # on any other stream the call would run first, and see the old inputs
        overwrite(arguments, fresh)
        assert_same_bits(function(**arguments), want)


@pytest.mark.gpu
@pytest.mark.parametrize("function", [sample, score, fused_topk_topp_renorm])
def test_a_call_is_one_launch(function):
    arguments = rows.moved(CALLS[function](), "cuda")
    function(**arguments)
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        function(**arguments)
        torch.cuda.synchronize()
    launches = [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    assert len(launches) == 1, launches


@pytest.mark.gpu
@pytest.mark.parametrize("function", [sample, verify])
def test_no_temporary_grows_with_the_vocabulary(function):
    arguments = rows.moved(CALLS[function](), "cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    function(**arguments)
    assert torch.cuda.max_memory_allocated() - before < arguments["logits"].numel() // 16


@pytest.mark.parametrize("function", CALLS)
def test_it_compiles_into_one_graph(function, device):
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    for seed in (0, 9):
        arguments = CALLS[function](seed)
        assert_same_bits(compiled(**rows.moved(arguments, device)), function(**arguments), arguments)


def rare_call(function, seed=0):
    logits = rows.make("peaked", 24, VOCAB, torch.bfloat16, seed)
    arguments = dict(logits=logits, **rows.rare_settings(24, seed), logprobs=2)
    return arguments if function is sample else rows.for_score(arguments) | dict(token_ids=logits.argmax(1))


@pytest.mark.parametrize("function", [sample, score])
def test_rare_filters_compile_into_one_graph(function, device):
    torch.compiler.reset()
    compiled, arguments = torch.compile(function, fullgraph=True, backend="aot_eager"), rare_call(function)
    assert_same_bits(compiled(**rows.moved(arguments, device)), function(**arguments), arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("function", [sample, score])
def test_one_graph_serves_changing_rare_filters(function):
    arguments = rows.moved(rare_call(function), "cuda")
    graph, result = capture(function, arguments)
    for seed in (1, 8):
        fresh = rare_call(function, seed)
        overwrite(arguments, fresh)
        graph.replay()
        assert_same_bits(result, function(**fresh), fresh)


def test_compiled_with_python_numbers_and_changing_batches(device):
    def step(logits, position):
        return sample(2 * logits, temperature=0.8, top_k=40, seed=2**64 - 1, position=position).tokens + 1

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for batch in range(2, 14):  # more than the compiler would recompile for
        logits = rows.make("flat", batch, 300).to(device)
        assert torch.equal(compiled(logits, batch + 5), step(logits, batch + 5))


def test_compiled_with_changing_fractions(device):
    def step(logits, share):
        logprobs = sample(logits, temperature=2 * share, top_p=share, seed=1, position=2, logprobs=0).logprob
        probs = logits.abs()
        return logprobs, fused_topk_topp_renorm(probs, 20, share, out=probs)

    torch.compiler.reset()
    compiled, logits = torch.compile(step, fullgraph=True, backend="aot_eager"), rows.make("flat", 3, 300).to(device)
    for share in range(13):  # more than the compiler would recompile for
        assert all(map(torch.equal, compiled(logits, share / 12), step(logits, share / 12)))


def test_compiled_with_numpy_numbers(device):
    def step(logits, settings):
        probs = min_p_renorm_prob(logits.abs().cpu(), settings["min_p"])
        return sample(logits, **settings, logprobs=0).logprob, fused_topk_topp_renorm(
            probs, settings["top_k"], settings["top_p"]
        )

    torch.compiler.reset()
    compiled, logits = torch.compile(step, fullgraph=True, backend="aot_eager"), rows.make("flat", 3, 300).to(device)
    for temperature in (0.7, 1.3):
        fractions = dict(temperature=np.float64(temperature), top_p=np.float32(0.9), min_p=np.array(0.01))
        settings = fractions | dict(top_k=np.int64(40), seed=np.int16(-5), position=np.int32(3))
        assert all(map(torch.equal, compiled(logits, settings), step(logits, settings)))


def test_compiled_calls_without_seeds_are_not_merged(device):
    torch.compiler.reset()
    twice = torch.compile(lambda x: (sample(x).tokens, sample(x).tokens), fullgraph=True, backend="aot_eager")
    assert not torch.equal(*twice(torch.zeros(8, 1000, device=device)))


def test_threads_sample_at_once(device):
    calls = [rows.moved(sample_call(seed), device) for seed in range(4)] * 3
    with ThreadPoolExecutor(4) as pool:
        for got, arguments in zip(pool.map(lambda arguments: sample(**arguments), calls), calls, strict=True):
            assert_same_bits(got, sample(**arguments))


def test_the_cpu_path_releases_the_gil():
    logits, in_native_code, seen, done = rows.make("flat", 16, 151_936), False, threading.Event(), threading.Event()

    def track(frame, event, function):
        nonlocal in_native_code
        in_native_code = event == "c_call" and getattr(function, "__module__", None) == _C.__name__

    def watch():
        while not done.wait(0.001):
            if in_native_code:
                seen.set()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # now the watcher runs only where this thread gives the lock up
    threading.Thread(target=watch).start()
    sys.setprofile(track)
    try:
        assert any(sample(logits, top_p=0.9, seed=1, position=0) and seen.is_set() for _ in range(50))
    finally:
        sys.setprofile(None)
        sys.setswitchinterval(interval)
        done.set()

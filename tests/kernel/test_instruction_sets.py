"""Each instruction set that this processor has gives the same bits, and reads nothing outside a row."""

import contextlib
import ctypes
import itertools
import math
import mmap
import platform
from collections.abc import Iterator
from pathlib import Path

import pytest
import torch

from tests.kernel import rows
from tests.kernel.checks import assert_same_bits
from tests.kernel.random_calls import random_call
from tests.kernel.test_noise import GOLDEN, golden_rows
from tokendraw_kernel import _C, Status, sample, score

BEST = _C.instruction_sets()[0]
SPAN = 1024  # the tokens that the loops take at a time


@pytest.fixture(params=["avx512", "avx2", "portable"])
def instruction_set(request: pytest.FixtureRequest) -> str:
    if request.param not in _C.instruction_sets():
        pytest.skip(f"needs a processor with {request.param}")
    return str(request.param)


@contextlib.contextmanager
def using(name: str) -> Iterator[None]:
    _C.use_instruction_set(name)
    try:
        assert _C.instruction_set() == name
        yield
    finally:
        _C.use_instruction_set(BEST)


def fenced(pages: int, dtype: torch.dtype) -> torch.Tensor:
    """Memory between two pages that end the process if they are read."""
    memory = torch.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), dtype=dtype).view(pages + 2, -1)
    for page in (memory[0], memory[-1]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.data_ptr()), ctypes.c_size_t(page.nbytes), 0) == 0
    return memory[1:-1].flatten()


def test_the_best_that_the_processor_has_is_in_use() -> None:
    flags = set(Path("/proc/cpuinfo").read_text().split()) if platform.machine() == "x86_64" else set()
    needs = {"avx512": {"avx512f", "avx512dq"}, "avx2": {"avx2", "fma"}, "portable": set()}
    assert _C.instruction_sets() == [name for name, needed in needs.items() if needed <= flags]
    assert _C.instruction_set() == BEST
    with pytest.raises(ValueError, match="mmx"):
        _C.use_instruction_set("mmx")


def test_golden_tokens(instruction_set: str) -> None:
    with using(instruction_set):
        for (seed, position), tokens in GOLDEN.items():
            drawn = [sample(row, seed=seed, position=position, **settings).tokens for row, settings in golden_rows()]
            assert drawn == tokens


@pytest.mark.parametrize("instruction_set", ["avx512", "avx2"], indirect=True)
def test_random_calls_equal_the_portable_loops(instruction_set: str) -> None:
    for seed in range(300):
        function, arguments, _ = random_call(seed)
        with using("portable"):
            want = function(**arguments)
        with using(instruction_set):
            assert_same_bits(function(**arguments), want, dict(call=f"random_call({seed})", **arguments))


@pytest.mark.parametrize("dtype", rows.DTYPES, ids=str)
def test_a_token_is_seen_at_every_place(instruction_set: str, dtype: torch.dtype) -> None:
    vocab = SPAN + 37
    logits = torch.zeros(vocab, vocab, dtype=dtype)
    with using(instruction_set):
        assert sample(logits.fill_diagonal_(1), temperature=0).tokens.tolist() == list(range(vocab))
        for bad in (math.nan, -math.nan, math.inf):
            assert (sample(logits.fill_diagonal_(bad), temperature=0).status == Status.NON_FINITE).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_half_precision_value_is_read_exactly(instruction_set: str, dtype: torch.dtype) -> None:
    values = torch.arange(2**16).to(torch.int16).view(dtype)
    logits = values[values < math.inf].view(1, -1)
    ids = torch.arange(logits.shape[1]).view(1, -1)
    with using(instruction_set):
        assert_same_bits(score(logits, ids), score(logits.float(), ids))


@pytest.mark.parametrize("dtype", rows.DTYPES, ids=str)
def test_rows_at_the_edges_of_memory(instruction_set: str, dtype: torch.dtype) -> None:
    memory = fenced(4, dtype)
    lengths = [*range(1, 70), *range(SPAN - 2, SPAN + 3), 2 * SPAN + 511]
    for vocab, settings in itertools.product(lengths, [{}, dict(top_p=0.9), dict(top_k=5, top_n_sigma=2.0)]):
        logits = rows.make("broad", 1, vocab, dtype, seed=vocab)
        arguments = dict(seed=vocab, position=0, logprobs=3, max_kept=8, **settings)
        want = sample(logits, **arguments)
        with using(instruction_set):
            for edge in (memory[:vocab], memory[-vocab:]):
                assert_same_bits(sample(edge.view(1, -1).copy_(logits), **arguments), want, arguments)

"""`sample` against the float64 reference: kept sets, draws, logprobs, ranks and lists."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernel import rows
from tests.kernel.checks import assert_follows_reference, assert_same_bits, fields
from tokendraw_kernel import sample

OPTIONS = st.fixed_dictionaries(
    {
        "temperature": st.sampled_from([1.0, 0.0, 9e-6, 1e-5, 1e-3, 1e4, 3e38]) | st.floats(0.05, 5),
        "top_k": st.sampled_from([0, -1, 2**31]) | st.integers(1, 12) | st.integers(13, 3000),
        "top_p": st.just(1.0) | st.floats(0, 1),
        "min_p": st.just(0.0) | st.floats(0, 1) | st.floats(0, 0.01),
        "filter_order": st.sampled_from(rows.FILTER_ORDERS),
        "logprobs": st.integers(0, 64),
        "logprobs_mode": st.sampled_from(["raw", "processed"]),
        "max_kept": st.sampled_from([0, 1, 40, 4096]),
        "seed": st.integers(-(2**63), 2**63 - 1).map(lambda seed: torch.tensor([seed])),
        "position": st.integers(0, 2**62),
    }
)


def check(arguments, device="cpu"):
    """The full result follows the reference, and asking for less draws the same tokens."""
    arguments_there = rows.moved(arguments, device)
    full = sample(**arguments_there)
    assert_follows_reference(full, arguments)
    bare = sample(**arguments_there | dict(logprobs=None, max_kept=None))
    assert_same_bits(bare, {name: fields(full)[name] for name in ("tokens", "status")}, arguments)


@settings(max_examples=400)
@given(st.lists(st.floats(width=32, allow_nan=False, max_value=2.0**127) | st.integers(-3, 3), min_size=1), OPTIONS)
def test_any_short_row(values, options):
    check(dict(logits=torch.tensor([values], dtype=torch.float32), **options))


@settings(max_examples=600)
@given(
    kind=st.sampled_from([*rows.KINDS, *rows.BROKEN_KINDS]),
    vocab=st.integers(1, 100) | st.integers(100, 9000),
    dtype=st.sampled_from(rows.DTYPES),
    masked=st.booleans(),
    padding=st.sampled_from([0, 0, 1, 37]),
    options=OPTIONS,
)
def test_rows_of_every_kind(kind, vocab, dtype, masked, padding, options):
    logits = torch.nn.functional.pad(rows.make(kind, 1, vocab, dtype, seed=vocab), (0, padding), value=math.nan)
    mask = rows.random_mask(1, vocab, seed=vocab) if masked else None
    check(dict(logits=logits, vocab_size=vocab, vocab_mask=mask, **options))


@pytest.mark.parametrize("kind", rows.KINDS)
def test_every_setting_on_a_real_vocabulary(kind):
    index = list(rows.KINDS).index(kind)
    logits = rows.make(kind, 1, 50_257, rows.DTYPES[index % 3]).expand(len(rows.SETTINGS), -1)
    outputs = dict(logprobs=20, logprobs_mode=["raw", "processed"][index % 2], max_kept=4096)
    check(dict(logits=logits, **rows.settings(len(logits)), filter_order=rows.FILTER_ORDERS[index // 2 % 3], **outputs))


@pytest.mark.parametrize(
    ("kind", "filters"), [("peaked", dict(top_k=50, top_p=0.9)), ("flat", dict(top_p=0.95)), ("all_equal", {})]
)
def test_the_largest_vocabulary(kind, filters, device):
    logits = rows.make(kind, 1, 2**21, torch.bfloat16)
    check(dict(logits=logits, seed=torch.tensor([1]), position=2, logprobs=3, max_kept=8, **filters), device)


@pytest.mark.parametrize("top_k", [20, 100_000])
@pytest.mark.parametrize("kind", ["three_finite", "all_equal", "ascending"])
def test_rows_that_defeat_shortcuts(kind, top_k, device):
    if kind == "three_finite":
        logits = torch.full((1, 151_936), -math.inf)
        logits[0, [0, 77_777, 151_935]] = torch.tensor([0.5, 1.0, 0.0])
    else:
        logits = rows.make(kind, 1, 151_936)
    check(dict(logits=logits, top_k=top_k, seed=torch.tensor([3]), position=4, logprobs=5, max_kept=100), device)

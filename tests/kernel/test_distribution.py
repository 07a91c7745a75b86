"""Draws follow the reference distribution, and are independent across seeds and positions."""

import math

import numpy as np
import pytest
import torch

from tests import reference
from tests.kernel import rows
from tests.kernel.checks import assert_distributed_as
from tokendraw_kernel import sample, verify

DRAWS = 30_000


def streams(across, device):
    counting = torch.arange(DRAWS, device=device)
    return {
        "seeds": dict(seed=counting, position=5),
        "high_seed_words": dict(seed=counting << 32, position=5),
        "positions": dict(seed=torch.full_like(counting, 77), position=counting),
    }[across]


@pytest.mark.parametrize("across", ["seeds", "high_seed_words", "positions"])
@pytest.mark.parametrize(
    ("kind", "vocab", "settings"),
    [
        ("all_equal", 67, {}),
        ("broad", 1000, dict(temperature=1.5)),
        ("flat", 300, dict(top_p=0.7)),
        ("crowded", 700, dict(temperature=0.7, top_k=50, top_p=0.9)),
        ("tied", 200, dict(temperature=2.0, min_p=0.1)),
    ],
)
def test_chi_square(kind, vocab, settings, across, device):
    logits = rows.make(kind, 1, vocab)
    tokens = sample(logits.to(device).expand(DRAWS, -1), **settings, **streams(across, device)).tokens
    assert_distributed_as(tokens, reference.Row(logits[0], **settings).probs)


def test_the_chi_square_test_notices_a_slightly_wrong_temperature():
    logits = rows.make("broad", 1, 1000)
    tokens = sample(logits.expand(DRAWS, -1), temperature=1.55, **streams("seeds", "cpu")).tokens
    with pytest.raises(AssertionError, match="p = "):
        assert_distributed_as(tokens, reference.Row(logits[0], temperature=1.5).probs)


@pytest.mark.parametrize("across", ["seeds", "positions"])
def test_neighbouring_draws_are_independent(across, device):
    tokens = sample(torch.zeros(DRAWS, 10, device=device), **streams(across, device)).tokens
    assert_distributed_as(10 * tokens[::2] + tokens[1::2], np.full(100, 0.01))


def test_draws_without_a_seed(device):
    torch.manual_seed(0)
    logits = rows.make("flat", 1, 100)
    assert_distributed_as(sample(logits.to(device).expand(DRAWS, -1)).tokens, reference.Row(logits[0]).probs)


def test_a_draft_outside_the_kept_set_is_never_accepted_and_biases_nothing(device):
    logits = torch.tensor([0.7, 0.25, 0.05], device=device).log().expand(2 * DRAWS, -1)
    candidates = torch.tensor([0, 2], device=device).repeat(DRAWS, 1)
    result = verify(logits, candidates, min_p=0.2, seed=1, position=0)
    assert (result.accept_length == 1).all()
    assert_distributed_as(result.tokens[:, 0], np.array([0.7, 0.25, 0]) / 0.95)


@pytest.mark.parametrize(
    ("where", "vocab", "depth", "batches", "batch"),
    [("cpu", 2048, 13, 1, 100_000), pytest.param("cuda", 131_072, 21, 100, 100_000, marks=pytest.mark.gpu)],
)
def test_the_far_tail_gets_its_share(where, vocab, depth, batches, batch):
    logits = torch.full((vocab,), -depth, dtype=torch.bfloat16, device=where)
    logits[0] = 0
    drawn = sum(sample(logits.expand(batch, -1), seed=0, position=i).tokens.count_nonzero() for i in range(batches))
    expected = batches * batch * (1 - reference.Row(logits).probs[0])
    assert abs(drawn - expected) < 4 * math.sqrt(expected)

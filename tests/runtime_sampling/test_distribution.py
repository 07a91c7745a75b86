"""Both backends draw from the reference's distribution, whatever the drafts are."""

import numpy as np
import pytest
import torch
from scipy import stats

from tests import reference
from tests.runtime_sampling.support import make_backend, mask_of, step
from tokendraw_config import SamplingParams

V, REQUESTS, STEPS = 40, 256, 80
LOGITS = 1.5 * torch.randn(3, V, generator=torch.Generator().manual_seed(0))
MASK = mask_of([[token for token in range(V) if token % 7 != row] for row in range(3)], V)
CASES = {
    "unfiltered": ({}, "sequential"),
    "top_k_top_p": ({"temperature": 1.4, "top_k": 9, "top_p": 0.8}, "sequential"),
    "joint": ({"temperature": 1.4, "top_k": 9, "top_p": 0.8}, "joint"),
    "min_p_first": ({"temperature": 2.0, "top_p": 0.8, "min_p": 0.2}, "min_p_first"),
}

each_backend = pytest.mark.parametrize(
    ("device", "name"),
    [
        ("cpu", "fused"),
        pytest.param("cuda", "fused", marks=pytest.mark.gpu),
        pytest.param("cuda", "flashinfer", marks=pytest.mark.gpu),
    ],
)


def prepared(device, name, case):
    """A full backend, and each row's probabilities."""
    settings, order = CASES[case]
    backend = make_backend(V, device, name, max_bs=REQUESTS, max_req_pool_size=REQUESTS, filter_order=order)
    for slot in range(REQUESTS):
        backend.admit(slot, SamplingParams(seed=slot, **settings))
    rows = zip(LOGITS, MASK, strict=True)
    return backend, [reference.Row(row, vocab_mask=mask, filter_order=order, **settings).probs for row, mask in rows]


def assert_follows(tokens, probs):
    counts, expected = np.bincount(tokens.flatten(), minlength=len(probs)), probs * tokens.size
    assert not counts[probs == 0].any()
    order = np.argsort(expected)
    bins = np.maximum(np.arange(len(probs)) - np.searchsorted(expected[order], 10), 0)  # rare tokens share a bin
    assert stats.chisquare(np.bincount(bins, counts[order]), np.bincount(bins, expected[order])).pvalue > 1e-4


@each_backend
@pytest.mark.parametrize("case", CASES)
def test_sample(device, name, case):
    backend, probs = prepared(device, name, case)
    inputs = {"logits": LOGITS[0].to(device).expand(REQUESTS, V), "mask": MASK[0].repeat(REQUESTS, 1)}
    tokens = torch.stack([step(backend, range(REQUESTS), **inputs).tokens for _ in range(STEPS)]).cpu().numpy()
    assert_follows(tokens, probs[0])
    assert_follows(tokens[0::2] * V + tokens[1::2], np.outer(probs[0], probs[0]).ravel())  # steps are independent


@each_backend
@pytest.mark.parametrize("case", CASES)
def test_verify(device, name, case):
    backend, probs = prepared(device, name, case)
    inputs = {"logits": LOGITS.repeat(REQUESTS, 1), "mask": MASK.repeat(REQUESTS, 1)}
    inputs["candidates"] = torch.tensor([0, probs[0].argmax(), probs[1].argmax()]).repeat(REQUESTS, 1)
    tokens = torch.stack([step(backend, range(REQUESTS), **inputs).tokens for _ in range(STEPS)]).cpu().numpy()
    for column, row in zip(tokens.reshape(-1, 3).T, probs, strict=True):
        assert (column >= 0).sum() > 100
        assert_follows(column[column >= 0], row)
    assert_follows(tokens[0::2, :, 0] * V + tokens[1::2, :, 0], np.outer(probs[0], probs[0]).ravel())

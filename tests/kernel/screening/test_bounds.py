"""No logit is above its bound, and no term of the bound can be spared."""

import math
import os
import random
import subprocess
import sys

import pytest
import torch
from torch.nn.functional import pad

from tests.kernel.screening.heads import KINDS, bounds_of, defer, gaussian, hostile_head
from tokendraw_kernel import sample
from tokendraw_kernel.screening.stages import Workspace, upper_bounds


def assert_bounds_hold(deferred):
    """Returns how many rows had bounds."""
    bounds, maxima, is_bounded = bounds_of(deferred)
    bounds, exact = bounds[is_bounded], deferred.dense()[is_bounded]
    assert (exact <= bounds).all() and (bounds < math.inf).all()
    assert torch.equal(exact.isneginf(), bounds.isneginf())  # so a row is empty under both or neither
    by_chunk = pad(bounds, (0, -deferred.tokens % 32), value=-math.inf).unflatten(1, (-1, 32))
    assert torch.equal(maxima[is_bounded], by_chunk.amax(2))
    return len(bounds)


@pytest.mark.parametrize("kind", KINDS)
def test_bounds_hold_on_hostile_heads(device, kind):
    heads = [hostile_head(random.Random(f"{kind} {seed}"), kind) for seed in range(12)]
    assert sum(assert_bounds_hold(defer(*head, device=device)) for head in heads) >= 10


@pytest.mark.parametrize("count", [1, 9, 17, 33, 130])
def test_bounds_hold_in_a_batch_of_any_size(device, count):
    assert assert_bounds_hold(defer(gaussian(count, 192), gaussian(1000, 192, seed=1), device=device)) == count


def test_the_widest_head_of_the_greatest_integers_does_not_overflow(device):
    signs = torch.tensor([[1.0], [-1.0]]).expand(2, 2**16).contiguous()
    assert assert_bounds_hold(defer(signs, signs, device=device)) == 2


def test_bounds_hold_if_torch_flushes_subnormals():
    hidden, weight = gaussian(4, 64) * 1e25, gaussian(200, 64, seed=1) * 1e-39
    torch.set_flush_denormal(True)
    try:
        deferred = defer(hidden, weight)
    finally:
        torch.set_flush_denormal(False)
    assert assert_bounds_hold(deferred) == 4


def rounding_errors(deferred):
    copy, weight = deferred.copy, deferred.weight
    return weight - copy.mean_row - copy.terms[:, 1:2] * copy.codes[:, : weight.shape[1]]


def share_of_margin_used(deferred, term):
    """For row i and token i: how much of a term of the bound the exact logit takes up."""
    return 1 - (bounds_of(deferred)[0] - deferred.dense()).diagonal() / term


def test_a_state_along_a_rows_rounding_error_reaches_its_bound(device):
    weight = gaussian(64, 128)
    errors = rounding_errors(defer(weight, weight))
    used = share_of_margin_used(defer(errors, weight, device=device), errors.square().sum(1).to(device))
    assert ((used > 0.97) & (used <= 1)).all(), used


def test_a_row_along_a_states_rounding_error_reaches_its_bound(device):
    """The weight rounds exactly. One column sets the state's step to 1, and the others are 0.49 each."""
    signs = gaussian(8, 2048).sign()
    weight = pad(torch.cat([signs, -signs]) * 127, (1, 0))
    hidden = pad(0.49 * signs, (1, 0), value=127 * 128)
    used = share_of_margin_used(defer(hidden, weight, device=device), 0.49 * 127 * 2048)
    assert ((used > 0.98) & (used <= 1)).all(), used


def test_a_shrunk_bound_loses_the_token(device):
    """Token 0 is best only through its rounding error. Token 40 comes a close second, by its bias."""
    weight = gaussian(64, 128)
    hidden = rounding_errors(defer(weight, weight))[:1] * 100
    logits, lead = (hidden @ weight.T)[0], 0.02 * hidden.square().sum() / 100
    bias = -logits - 100
    bias[0], bias[40] = -logits[0], -logits[40] - lead
    deferred = defer(hidden, weight, bias, device=device)
    assert sample(deferred, temperature=0).tokens == deferred.dense().argmax() == 0
    deferred.copy.terms[:, 3] *= 0.9
    assert sample(deferred, temperature=0).tokens == 40


def test_calibration_tightens_the_bounds_of_states_like_it(device):
    states = KINDS["outlier columns"](gaussian(80, 256), None) + 1000 * gaussian(1, 256, seed=2)
    plain, calibrated = (
        defer(states[:16], gaussian(500, 256, seed=1), None, each, device) for each in (None, states[16:])
    )
    margins = [(bounds_of(each)[0] - each.dense()).mean() for each in (plain, calibrated)]
    assert margins[1] < margins[0] / 10


def compare_triton_with_the_cpu():
    from tokendraw_kernel.triton_kernels.bounds import bound_on_gpu

    for count, vocab, width in [(1, 300, 64), (9, 129, 200), (70, 31, 256)]:
        deferred = defer(gaussian(count, width), gaussian(vocab, width, seed=1), gaussian(vocab, seed=2))
        work = Workspace.empty(deferred.hidden, deferred.copy, vocab)
        want = upper_bounds(deferred.hidden, deferred.copy, vocab, work), work.maxima
        got = tuple(torch.full_like(each, math.nan) for each in want)
        bound_on_gpu(deferred.copy.codes, deferred.copy.terms, work.codes, work.terms, *got)
        torch.testing.assert_close(got, want, rtol=1e-6, atol=1e-5)


def test_the_gpus_product_in_tritons_interpreter():
    pytest.importorskip("triton")
    code = f"import {__name__} as tests; tests.compare_triton_with_the_cpu()"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)

"""No logit is above its bound, and no term of the bound can be spared."""

import math
import os
import random
import subprocess
import sys

import pytest
import torch
from torch.nn.functional import pad

from tests.compiled import sass
from tests.kernel.screening.heads import KINDS, bounds_of, defer, gaussian, hostile_head
from tokendraw_kernel import sample
from tokendraw_kernel.screening.stages import Workspace, find_bounds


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


@pytest.mark.gpu
@pytest.mark.parametrize("width", [64, 576, 1152])
def test_bounds_hold_where_a_program_takes_many_tiles(width):
    assert assert_bounds_hold(defer(gaussian(130, width), gaussian(30_001, width, seed=1), device="cuda")) == 130


@pytest.mark.parametrize("width", [1024, 1088, 2**16])  # up to the first, a whole product fits an int32
def test_a_head_of_the_greatest_integers_does_not_overflow(device, width):
    signs = torch.tensor([[1.0], [-1.0]]).expand(2, width).contiguous()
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


def margins(hidden, weight, calibration=None, device="cpu"):
    """Bounds less logits. Each token fills a chunk, so that no rounding of a gap adds to them."""
    deferred = defer(hidden, weight.repeat_interleave(32, dim=0), None, calibration, device)
    return (bounds_of(deferred)[0] - deferred.dense())[:, ::32].cpu()


def share_of_margin_used(hidden, weight, term, device):
    """For row i and token i: how much of a term of the bound the exact logit takes up."""
    return 1 - margins(hidden, weight, device=device).diagonal() / term


def test_a_state_along_a_rows_rounding_error_reaches_its_bound(device):
    weight = gaussian(64, 128)
    errors = rounding_errors(defer(weight, weight))
    used = share_of_margin_used(errors, weight, errors.square().sum(1), device)
    assert ((used > 0.97) & (used <= 1)).all(), used


def test_a_row_along_a_states_rounding_error_reaches_its_bound(device):
    """The weight rounds exactly. One column sets the state's step to 1, and the others are 0.49 each."""
    signs = gaussian(8, 2048).sign()
    weight = pad(torch.cat([signs, -signs]) * 127, (1, 0))
    hidden = pad(0.49 * signs, (1, 0), value=127 * 128)
    used = share_of_margin_used(hidden, weight, 0.49 * 127 * 2048, device)
    assert ((used > 0.98) & (used <= 1)).all(), used


def test_a_shrunk_bound_loses_the_token(device):
    """Token 0 is best only through its rounding error. Token 40 comes a close second, by its bias."""
    weight = gaussian(64, 128)
    hidden = rounding_errors(defer(weight, weight))[:1] * 100
    logits, lead = (hidden @ weight.T)[0], 0.02 * hidden.square().sum() / 100
    bias = -logits - 100
    bias[0], bias[40] = -logits[0], -logits[40] - lead
    deferred = defer(hidden, weight, bias, device=device)
    deferred.copy.usual_residual.zero_()  # or the first round would take in both
    assert sample(deferred, temperature=0).tokens == deferred.dense().argmax() == 0
    deferred.copy.terms[:, 3] *= 0.9
    assert sample(deferred, temperature=0).tokens == 40


def test_calibration_tightens_the_bounds_of_states_like_it(device):
    states = KINDS["outlier columns"](gaussian(80, 256), None) + 1000 * gaussian(1, 256, seed=2)
    plain, calibrated = (margins(states[:16], gaussian(500, 256, seed=1), each, device) for each in (None, states[16:]))
    assert calibrated.mean() < plain.mean() / 10


@pytest.mark.parametrize("size", [1e-3, 1, 1e30, 3e38])
def test_sixteen_bits_raise_a_bound_by_little_of_its_distance_from_its_chunks_greatest(device, size):
    logits = gaussian(1, 4096).clamp(-1, 1) * size
    bounds = bounds_of(defer(torch.zeros(1, 1), torch.zeros(4096, 1), logits[0], device=device))[0].cpu()
    bounds, logits = bounds.double().view(-1, 32), logits.double().view(-1, 32)
    allowed = (logits.amax(1, keepdim=True) - logits) * 2**-7 + size * 2**-19
    assert ((logits <= bounds) & (bounds <= logits + allowed)).all()


def test_a_gap_that_float32_rounds_up_does_not_lower_its_bound(device):
    deferred = defer(torch.zeros(1, 1), torch.zeros(2, 1), device=device)
    deferred.copy.terms[:, 0] = offsets = torch.tensor([1, 1e-9], device=device)
    assert (bounds_of(deferred)[0] >= offsets).all()


def compare_triton_with_the_cpu():
    from tokendraw_kernel.triton_kernels.bounds import bound_on_gpu

    for count, vocab, width in [(1, 300, 64), (9, 129, 200), (70, 31, 256)]:
        deferred = defer(gaussian(count, width), gaussian(vocab, width, seed=1), gaussian(vocab, seed=2))
        work = Workspace.empty(deferred.hidden, deferred.copy, vocab)
        find_bounds(deferred.hidden, deferred.copy, vocab, work)
        got = work._replace(maxima=work.maxima * math.nan, gaps=work.gaps * math.nan)
        bound_on_gpu(deferred.copy.codes, deferred.copy.terms, work.codes, work.terms, got.maxima, got.gaps, vocab)
        torch.testing.assert_close(got.maxima, work.maxima, rtol=1e-6, atol=1e-5)
        torch.testing.assert_close(got.gaps, work.gaps, rtol=2**-7, atol=1e-5)  # the last bit may differ


def test_the_gpus_product_in_tritons_interpreter():
    pytest.importorskip("triton")
    code = f"import {__name__} as tests; tests.compare_triton_with_the_cpu()"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@pytest.mark.parametrize(("architecture", "count"), [(80, 1), (80, 128), (90, 1), (90, 128), (100, 128), (120, 128)])
def test_the_gpus_product_compiles_for_any_card_and_waits_before_it_reads(tmp_path, monkeypatch, architecture, count):
    triton = pytest.importorskip("triton")
    from tokendraw_kernel.triton_kernels import bounds

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    tile = bounds.Tile.suiting(count, architecture // 10)
    constants = {"WIDTH": 576, **tile.constants(architecture // 10)}
    types = ["*i8", "*fp32", "*i8", "*fp32", "*fp32", "*bf16", "i32", "i32", *["constexpr"] * len(constants)]
    aligned = {(place,): [["tt.divisibility", 16]] for place, name in enumerate(types) if name.startswith("*")}
    compiled = triton.compile(
        triton.compiler.ASTSource(
            bounds._bounds, dict(zip(bounds._bounds.arg_names, types, strict=True)), constants, aligned
        ),
        target=triton.backends.compiler.GPUTarget("cuda", architecture, 32),
        options={"num_warps": tile.warps, "num_stages": tile.stages},
    )
    assert compiled.metadata.shared <= (227 if architecture in (90, 100) else 99) * 1024
    (path := tmp_path / "bounds.cubin").write_bytes(compiled.asm["cubin"])
    (((_, instructions),),) = sass.kernels_in(path).values()
    assert (sass.accesses_before_wait(instructions) == []) == (architecture >= 90)

"""The logits that define a screened head."""

import random

import pytest
import torch

from tests.kernel import rows
from tests.kernel.checks import assert_same_bits
from tests.kernel.screening.heads import KINDS, defer, gaussian, hostile_head
from tokendraw_kernel import _C


def by_the_definition(hidden, weight, bias):
    """A product of two 16-bit values is exact in float32, so adding it rounds as a fused multiply-add does."""
    products = hidden.float()[:, None] * weight.float()
    sums = torch.zeros(*products.shape[:2], 128)
    for part in products.split(128, dim=2):
        sums[..., : part.shape[2]] += part
    while sums.shape[2] > 1:
        sums = sums[..., 0::2] + sums[..., 1::2]
    return sums[..., 0] + bias.float()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("width", [1, 127, 128, 576, 1030, 4096])
def test_the_order_of_sums_is_the_documented_one(device, dtype, width):
    hidden, weight, bias = (gaussian(*shape, seed=len(shape)).to(dtype) for shape in [(6, width), (37, width), (37,)])
    hidden = hidden.flip(1)
    assert_same_bits(defer(hidden, weight, bias, device=device).dense(), by_the_definition(hidden, weight, bias))


def test_float32_products_are_not_rounded_before_they_are_added(device):
    hidden, weight = torch.zeros(1, 129), torch.zeros(1, 129)
    hidden[0, [0, 128]], weight[0, [0, 128]] = torch.tensor([1, 1 + 2**-20]), torch.tensor([-1, 1 - 2**-20])
    assert defer(hidden, weight, device=device).dense().item() == -(2**-40)


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_has_the_same_bits_in_any_batch_and_on_any_device(device, kind):
    for seed in range(4):
        hidden, weight, bias, _ = hostile_head(random.Random(f"{kind} {seed}"), kind)
        alone = torch.cat([defer(state[None], weight.contiguous(), bias).dense() for state in hidden])
        for part in (slice(None), slice(1), slice(2, 7)):
            together = defer(rows.embedded(hidden[part], seed % 2, seed), weight, bias, device=device).dense()
            assert_same_bits(together.nan_to_num(7), alone[part].nan_to_num(7))  # a NaN has many spellings


@pytest.mark.parametrize("dtype", rows.DTYPES)
def test_every_instruction_set_gives_the_same_bits(dtype):
    deferred = defer(gaussian(3, 300), gaussian(50, 300, seed=1).to(dtype))
    want = deferred.dense()
    try:
        for name in _C.instruction_sets():
            _C.use_instruction_set(name)
            assert_same_bits(deferred.dense(), want)
    finally:
        _C.use_instruction_set(_C.instruction_sets()[0])

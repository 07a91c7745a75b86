"""A bad row gets a status and token 0, and changes nothing else."""

import math

import pytest
import torch

from tests.kernel import rows
from tests.kernel.checks import assert_same_bits, select
from tokendraw_kernel import SamplingError, Status, sample

DRAW = dict(seed=5, position=9, logprobs=3, max_kept=4)


def assert_only_the_middle_row_failed(result, clean, status):
    assert result.status.tolist() == [Status.OK, status, Status.OK]
    assert result.tokens[1] == 0
    assert_same_bits(select(result, [0, 2]), select(clean, [0, 2]))


@pytest.mark.parametrize("dtype", rows.DTYPES, ids=str)
@pytest.mark.parametrize("value", [math.nan, -math.nan, math.inf], ids=["nan", "-nan", "inf"])
@pytest.mark.parametrize("where", [0, 500, 999])
def test_nan_or_infinity_anywhere(where, value, dtype, device):
    clean = rows.make("peaked", 3, 1000, dtype).to(device)
    broken = clean.clone()
    broken[1, where] = value
    for settings in (DRAW, dict(temperature=0), dict(top_k=5, top_p=0.5, seed=1, position=1)):
        assert_only_the_middle_row_failed(sample(broken, **settings), sample(clean, **settings), Status.NON_FINITE)


@pytest.mark.parametrize("where", [3, 90])
def test_a_mask_does_not_hide_nan(where, device):
    logits = torch.zeros(1, 100, device=device)
    logits[0, where] = math.nan
    assert sample(logits, vocab_mask=rows.mask_allowing([[1]], 32).to(device)).status == Status.NON_FINITE


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_nothing_to_draw(temperature, device):
    logits = torch.zeros(3, 1025, device=device)
    logits[0] = logits[2, :1024] = -math.inf
    mask = rows.mask_allowing([range(1056), range(1025, 1056), range(1024)], 1025).to(device)
    for result in sample(logits, temperature=temperature, vocab_mask=mask), sample(logits[:1], temperature=temperature):
        assert set(result.status.tolist()) == {Status.EMPTY}
        assert set(result.tokens.tolist()) == {0}


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        *[("temperature", 1.0, bad) for bad in (math.nan, math.inf, -1.0, -1e-30)],
        *[("top_k", 5, bad) for bad in (-2, -(2**32))],
        *[("top_k", 5.0, bad) for bad in (math.nan, 2.5)],
        *[(name, 0.5, bad) for name in ("top_p", "min_p") for bad in (math.nan, -0.1, 1.0001, math.inf)],
        ("position", 3, -1),
    ],
)
def test_a_bad_value_in_a_settings_tensor(name, good, bad, device):
    logits = rows.make("broad", 3, 100).to(device)
    result = sample(logits, **DRAW | {name: torch.tensor([good, bad, good], device=device)})
    clean = sample(logits, **DRAW | {name: torch.tensor([good] * 3, device=device)})
    assert_only_the_middle_row_failed(result, clean, Status.BAD_SETTING)


def test_statuses_have_a_priority(device):
    logits = torch.tensor([[math.nan, 0], [math.nan, 0], [0, 0]], device=device)
    nothing = torch.zeros(3, 1, dtype=torch.int32, device=device)
    result = sample(logits, top_p=torch.tensor([2.0, 1, 1], device=device), vocab_mask=nothing)
    assert result.status.tolist() == [Status.BAD_SETTING, Status.NON_FINITE, Status.EMPTY]


def test_raise_for_status_names_rows_and_causes(device):
    logits = torch.zeros(40, 4, device=device)
    sample(logits).raise_for_status()
    logits[17, 0], logits[33] = math.nan, -math.inf
    with pytest.raises(SamplingError) as raised:
        sample(logits).raise_for_status()
    assert all(word in str(raised.value) for word in ("17", "33", "NON_FINITE", "EMPTY"))

"""A request's result depends on its values alone: not on layout, dtype, neighbours or how settings are passed."""

import pytest
import torch

from tests import reference
from tests.kernel import rows
from tests.kernel.checks import assert_same_bits, fields, select
from tokendraw_kernel import sample

DRAW = dict(top_k=40, top_p=0.95, seed=11, position=7, logprobs=4, max_kept=8)
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


@pytest.mark.parametrize("dtype", rows.DTYPES, ids=str)
@pytest.mark.parametrize(("vocab", "offset", "gap"), [(1001, 0, 23), (1003, 0, 0), (1024, 1, 0), (999, 3, 2)])
def test_a_view_equals_its_copy(vocab, offset, gap, dtype, device):
    logits = rows.make("broad", 3, vocab, dtype).to(device)
    view = rows.embedded(logits, offset, gap, fill=100)
    assert_same_bits(sample(view, **DRAW), sample(logits, **DRAW))
    assert torch.equal(view, logits)


def test_other_layouts(device):
    logits, mask = rows.make("broad", 4, 300).to(device), rows.random_mask(4, 300).to(device)
    want = sample(logits, vocab_mask=mask, **DRAW)
    for change in (lambda x: x.T.contiguous().T, lambda x: x.repeat_interleave(2, 1)[:, ::2]):
        assert_same_bits(sample(change(logits), vocab_mask=change(mask), **DRAW), want)
    assert_same_bits(sample(logits.clone().requires_grad_(), vocab_mask=rows.embedded(mask, 1, 3, 0), **DRAW), want)
    shared = dict(logits=logits[:1].expand(4, -1), vocab_mask=mask[:1].expand(4, -1))
    assert_same_bits(sample(**shared, **DRAW), sample(**{n: x.contiguous() for n, x in shared.items()}, **DRAW))


def test_one_row_and_no_rows(device):
    logits = rows.make("broad", 1, 50).to(device)
    batch = sample(logits, **DRAW)
    assert_same_bits(sample(logits[0], **DRAW), select(batch, 0))
    assert sample(logits[0], **DRAW).tokens.shape == ()
    assert_same_bits(sample(logits[:0], **DRAW), select(batch, slice(0)))


def test_row_offsets_beyond_32_bits(device):
    logits = rows.make("broad", 3, 100, torch.bfloat16).to(device)
    spread = torch.empty_strided((3, 100), (2**30, 1), dtype=logits.dtype, device=device)  # mostly never touched
    assert_same_bits(sample(spread.copy_(logits), **DRAW), sample(logits, **DRAW))


@pytest.mark.gpu
def test_more_than_two_billion_logits():
    logits = torch.zeros(8193, 262_144, dtype=torch.bfloat16, device="cuda")
    logits[-1] = rows.make("peaked", 1, 262_144)[0]
    settings = dict(DRAW, seed=torch.full((8193,), 11, device="cuda"))
    assert_same_bits(select(sample(logits, **settings), slice(-1, None)), sample(logits[-1:].cpu(), **DRAW))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_equals_the_same_values_in_float32(dtype, device):
    logits = rows.one_of_each(5000, dtype).to(device)
    for shift in range(0, len(rows.SETTINGS), 3):
        settings = rows.moved(rows.settings(len(logits), shift), device) | dict(logprobs=4, max_kept=8)
        assert_same_bits(sample(logits, **settings), sample(logits.float(), **settings), settings)


def test_rows_reordered_and_alone(device):
    logits = rows.one_of_each(3000)
    arguments = rows.moved(dict(logits=logits, **rows.settings(len(logits), 2)), device)
    together = sample(**arguments, logprobs=2)
    for index in [torch.randperm(len(logits), generator=rows.generator()), *torch.arange(len(logits))[:, None]]:
        chosen = {name: value[index] for name, value in arguments.items()}
        assert_same_bits(sample(**chosen, logprobs=2), select(together, index), chosen)


def test_a_seed_keeps_its_token_beside_a_greedy_row(device):
    def tokens(seeds, temperatures):
        settings = rows.moved(dict(seed=torch.tensor(seeds), temperature=torch.tensor(temperatures)), device)
        return sample(torch.zeros(len(seeds), 1000, device=device), position=0, **settings).tokens.tolist()

    a, b, c = (tokens([seed], [1.0])[0] for seed in (7, 8, 9))
    assert len({a, b, c}) == 3
    assert tokens([9, 7, 7, 8], [1.0, 0.0, 1.0, 1.0]) == [c, 0, a, b]


@pytest.mark.parametrize("seed", [0, 12345, 2**63, 2**64 - 1])
def test_an_integer_seed_gives_each_request_its_own(seed, device):
    logits = torch.zeros(5, 1000, device=device)
    seeds = torch.tensor([reference.request_seed(seed, i) for i in range(5)], dtype=torch.uint64).to(device)
    want = sample(logits, seed=seed, position=1)
    assert_same_bits(sample(logits, seed=seeds, position=1), want)
    assert_same_bits(sample(logits, seed=seeds.view(torch.int64), position=1), want)


def test_no_seed_follows_the_torch_generator(device):
    logits = torch.zeros(8, 10_000, device=device)
    torch.manual_seed(0)
    first, second = sample(logits).tokens, sample(logits).tokens
    torch.manual_seed(0)
    assert torch.equal(sample(logits).tokens, first)
    assert len({*first.tolist(), *second.tolist()}) > 12


@pytest.mark.parametrize(
    ("name", "value", "dtypes"),
    [
        ("temperature", 2, FLOATS + INTEGERS),
        ("top_k", 7, FLOATS + INTEGERS),
        ("top_p", 0.75, FLOATS),
        ("min_p", 0.125, FLOATS),
        ("top_p", 0, INTEGERS),
        ("position", 100, INTEGERS),
    ],
)
def test_settings_of_any_dtype_and_stride_equal_the_number(name, value, dtypes, device):
    logits = rows.make("flat", 6, 500).to(device)
    want = sample(logits, **DRAW | {name: value})
    for dtype in dtypes:
        column = torch.tensor([[99, value]] * 6, dtype=dtype, device=device)[:, 1]
        for tensor in (column, column.contiguous(), column[:1].expand(6)):
            assert_same_bits(sample(logits, **DRAW | {name: tensor}), want, {name: dtype})


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_seeds_of_any_integer_dtype(dtype, device):
    logits, seeds = torch.zeros(3, 500, device=device), torch.tensor([0, 5, 127], device=device)
    assert_same_bits(sample(logits, seed=seeds.to(dtype), position=0), sample(logits, seed=seeds, position=0))


def test_fractions_are_rounded_to_float32_first(device):
    logits = torch.tensor([[0.0, -40.0]], device=device)
    for nearly_one in (1 - 1e-12, torch.tensor([1 - 1e-12], dtype=torch.float64, device=device)):
        assert sample(logits, top_p=nearly_one, max_kept=0).kept_count == 2


def test_inputs_are_not_written_and_outputs_are_fresh(device):
    logits = rows.make("peaked", 24, 2000)
    arguments = rows.moved(dict(logits=logits, vocab_mask=rows.random_mask(24, 2000), **rows.settings(24)), device)
    before = {name: value.clone() for name, value in arguments.items()}
    first = sample(**arguments, logprobs=2, max_kept=2)
    saved = {name: value.clone() for name, value in fields(first).items()}
    sample(-arguments["logits"], logprobs=2, max_kept=2)
    assert_same_bits(arguments, before)
    assert_same_bits(first, saved)

"""`score` reports the bits that `sample` does, and follows the reference for tokens that were not drawn."""

import math

import pytest
import torch

from tests import reference
from tests.kernel import rows
from tests.kernel.checks import assert_logprobs_close, assert_same_bits, describe, fields, reference_row
from tokendraw_kernel import Status, sample, score


def call(vocab, dtype, shift, mode):
    """The arguments that `sample` and `score` share, and the seeds and positions."""
    logits = rows.one_of_each(vocab + 2, dtype, seed=shift)
    arguments = dict(logits=logits, vocab_size=vocab, logprobs_mode=mode, **rows.settings(len(logits), shift))
    arguments["vocab_mask"] = rows.random_mask(len(logits), vocab) if shift % 2 else None
    arguments["filter_order"] = rows.FILTER_ORDERS[shift // 3 % 3]
    return arguments, {name: arguments.pop(name) for name in ("seed", "position")}


@pytest.mark.parametrize("mode", ["raw", "processed"])
@pytest.mark.parametrize("dtype", rows.DTYPES, ids=str)
def test_it_equals_what_sample_reported(dtype, mode, device):
    for shift in range(0, len(rows.SETTINGS), 3):
        arguments, noise = (rows.moved(part, device) for part in call(6000, dtype, shift, mode))
        drawn = fields(sample(**arguments, **noise, logprobs=0))
        assert_same_bits(score(**arguments, token_ids=drawn.pop("tokens").to(device)), drawn, arguments)


@pytest.mark.parametrize("mode", ["raw", "processed"])
@pytest.mark.parametrize("shift", range(0, len(rows.SETTINGS), 3))
def test_every_token_follows_the_reference(shift, mode):
    vocab = 150
    arguments, noise = call(vocab, rows.DTYPES[shift % 3], shift, mode)
    result = score(**arguments, token_ids=torch.arange(vocab).repeat(len(arguments["logits"]), 1))
    for row, kept_count in enumerate(sample(**arguments, **noise, max_kept=0).kept_count.tolist()):
        want, context = reference_row(arguments, row), (row, describe(arguments, row))
        assert result.status[row] == want.status, context
        if want.status == reference.OK:
            want.adopt(kept_count)
            assert_logprobs_close(result.logprob[row], want.logprobs, context)
            assert_logprobs_close(result.raw_logprob[row], want.raw_logprobs, context)
            assert result.rank[row].tolist() == [want.rank(token, mode) for token in range(vocab)], context


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_padding_ids_score_zero_and_ids_past_the_vocabulary_fail_their_row(dtype, device):
    logits = torch.zeros(3, 6, device=device)
    ids = torch.tensor([[-1, 3], [0, 4], [-100, torch.iinfo(dtype).min]], dtype=dtype, device=device)
    result = score(logits, ids, vocab_size=4)
    assert result.status.tolist() == [Status.OK, Status.BAD_SETTING, Status.OK]
    assert result.logprob.flatten().tolist() == pytest.approx([0, -math.log(4), 0, 0, 0, 0], abs=1e-4)
    assert torch.equal(result.raw_logprob, result.logprob)


def test_ids_are_not_cut_to_32_bits(device):
    result = score(torch.zeros(1, 4, device=device), torch.tensor([2**32 + 1], device=device))
    assert result.status == Status.BAD_SETTING


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2,), (2, 0), (2, 1), (2, 3000)])
def test_results_are_shaped_like_the_ids(shape, device):
    logits = torch.zeros(shape[0], 8, device=device, requires_grad=True)
    result = score(logits, torch.ones(shape, dtype=torch.int64, device=device))
    assert result.logprob.shape == result.raw_logprob.shape == result.rank.shape == shape
    assert result.status.tolist() == [Status.OK] * shape[0]
    assert (result.rank == 1).all()
    assert not result.logprob.requires_grad


@pytest.mark.parametrize("one_row", [False, True])
def test_too_many_ids_are_refused_before_they_are_copied(one_row):
    logits, ids = torch.zeros(1, 8), torch.zeros(1, 1, dtype=torch.int64).expand(1, 2**40)
    with pytest.raises(ValueError, match="at most 268,435,456"):
        score(logits[0], ids[0]) if one_row else score(logits, ids)

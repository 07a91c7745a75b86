"""Stateless `verify` emits what repeated `sample` calls would, for chains, packed chains and trees."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernel import rows, speculation
from tests.kernel.checks import assert_same_bits, select
from tokendraw_kernel import Status, sample, verify

OUTPUTS = [{}, dict(logprobs=0), dict(logprobs=3, max_kept=5), dict(logprobs=2, logprobs_mode="processed")]


def forcing(tokens, device):
    """Logits whose row j always draws `tokens[j]`."""
    return torch.eye(10, device=device)[tokens].log()


def ints(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


@settings(max_examples=200)
@given(
    vocab=st.integers(1, 8) | st.integers(9, 2000),
    n=st.integers(1, 9) | st.just(128),
    requests=st.integers(1, 6),
    dtype=st.sampled_from(rows.DTYPES),
    tree=st.booleans(),
    pack=st.booleans(),
    masked=st.booleans(),
    outputs=st.sampled_from(OUTPUTS),
    seed=st.integers(0, 1000),
)
def test_it_equals_repeated_sample(vocab, n, requests, dtype, tree, pack, masked, outputs, seed):
    kinds = rows.one_of_each(vocab, dtype, seed)
    logits = kinds[torch.randint(len(rows.KINDS) + 1, (requests * n,), generator=rows.generator(seed))]
    mask = rows.random_mask(len(logits), vocab, seed) if masked else None
    arguments = speculation.speculative_call(logits, n, tree=tree, seed=seed, vocab_mask=mask, **outputs)
    lengths = torch.randint(n + 1, (requests,), generator=rows.generator(seed)) if pack else None
    got = verify(**speculation.packed(arguments, lengths) if pack else arguments)
    assert_same_bits(got, speculation.expected(arguments, lengths), arguments)


def test_a_drafter_that_shares_the_noise_and_the_logits_is_always_right(device):
    logits = rows.make("flat", 3 * 128, 500).to(device).view(3, 128, 500)
    tokens = torch.stack([sample(logits[:, j], seed=4, position=10 + j).tokens for j in range(128)], 1)
    for candidates in (tokens.roll(1, 1), tokens.roll(1, 1).long().T.contiguous().T):
        result = verify(logits, candidates, seed=4, position=10)
        assert torch.equal(result.tokens, tokens)
        assert result.accept_length.tolist() == [128] * 3


def test_a_window_cut_from_a_longer_one(device):
    logits = rows.make("flat", 12, 100).to(device).view(2, 6, 100)[:, 1:4]
    draw = dict(candidates=logits.argmax(2).roll(1, 1), temperature=0, logprobs=1)
    assert_same_bits(verify(logits, **draw), verify(logits.reshape(6, 100), **draw))


def test_each_row_has_its_own_mask(device):
    mask = rows.mask_allowing([[2], [5], [6], [7]], 8).to(device)
    result = verify(torch.zeros(4, 8, device=device), ints([[0, 2, -1, -1]], device), vocab_mask=mask)
    assert result.tokens.tolist() == [[2, 5, -1, -1]]
    assert result.accept_index.tolist() == [[0, 1, -1, -1]]


@pytest.mark.parametrize("drafts", [[-1, -1, -1], [10, 0, 0], [2**32 + 3, 0, 0], [3 - 2**32, 0, 0]])
def test_drafts_out_of_range_are_never_accepted(drafts, device):
    result = verify(forcing([3, 0, 0, 0], device), torch.tensor([[0, *drafts]], device=device), logprobs=0)
    assert result.tokens.tolist() == [[3, -1, -1, -1]]
    assert (result.accept_length.item(), result.status.item()) == (1, Status.OK)


def test_a_bad_row_counts_only_if_it_is_reached(device):
    logits = forcing([1, 2, 3, 4] * 2, device)
    logits[[2, 6], 9] = math.nan
    result = verify(logits, ints([[0, 1, 2, 0], [0, 1, 5, 0]], device))
    assert result.status.tolist() == [Status.NON_FINITE, Status.OK]
    assert result.tokens.tolist() == [[1, 2, 0, -1], [1, 2, -1, -1]]
    assert result.accept_length.tolist() == [3, 2]


def test_accepted_drafts_have_the_logprob_of_the_whole_distribution(device):
    candidates = torch.randint(4, (500, 3), generator=rows.generator()).to(device)
    result = verify(torch.zeros(1500, 4, device=device), candidates, seed=0, position=0, logprobs=0)
    assert set(result.accept_length.tolist()) == {1, 2, 3}
    torch.testing.assert_close(result.logprob, -math.log(4) * (result.tokens >= 0), rtol=0, atol=1e-4)


def test_the_first_of_equal_siblings_wins(device):
    candidates, parents = ints([[0, 9, 4, 4, 7, 6]], device), ints([[-1, 0, 0, 0, 3, 2]], device)
    result = verify(forcing([4, 0, 6, 7, 1, 2], device), candidates, parents=parents)
    assert result.accept_index.tolist() == [[0, 2, 5, -1, -1, -1]]
    assert result.tokens.tolist() == [[4, 6, 2, -1, -1, -1]]


@pytest.mark.parametrize("bad", [[0, 0, 1], [-1, 1, 1], [-1, 2, 0], [-1, 0, -1], [-1, 0, -7], [-1, 0, 2**32]])
def test_a_malformed_tree_fails_its_request_alone(bad, device):
    parents = torch.tensor([bad, [-1, 0, 1]], device=device)
    result = verify(forcing([1, 2, 3] * 2, device), ints([[0, 1, 2]] * 2, device), parents=parents)
    assert result.status.tolist() == [Status.BAD_SETTING, Status.OK]
    assert result.tokens.tolist() == [[0, -1, -1], [1, 2, 3]]


def test_a_request_that_owns_no_rows_is_padding(device):
    result = verify(forcing([1, 2, 3], device), ints([[0, 1, 2]] * 3, device), row_starts=ints([0, 2, 2, 3], device))
    assert result.tokens.tolist() == [[1, 2, -1], [0, -1, -1], [3, -1, -1]]
    assert result.accept_length.tolist() == [2, 0, 1]
    assert not result.status.any()


@pytest.mark.parametrize("last", [1, 6, 7, -5, 2**31 - 1, -(2**31)])
def test_row_starts_out_of_range_fail_their_request_alone(last, device):
    logits, candidates = forcing([1, 2, 3, 4, 5, 6], device), ints([[0, 1, 2]] * 2, device)
    result = verify(logits, candidates, row_starts=ints([0, 2, last], device))
    assert result.status.tolist() == [Status.OK, Status.BAD_SETTING]
    assert result.tokens.tolist() == [[1, 2, -1], [0, -1, -1]]


def test_no_requests(device):
    arguments = dict(logits=torch.zeros(3, 5, device=device), candidates=ints([[0, 1, 2]], device))
    empty = verify(**{name: value[:0] for name, value in arguments.items()}, logprobs=1)
    assert_same_bits(empty, select(verify(**arguments, logprobs=1), slice(0)))

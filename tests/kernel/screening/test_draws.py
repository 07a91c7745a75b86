"""A screened draw has the bits of the dense one."""

import math
import random
from dataclasses import replace

import pytest
import torch

from tests.kernel import rows
from tests.kernel.checks import assert_same_bits
from tests.kernel.screening.heads import (
    KINDS,
    defer,
    exact_counts,
    gaussian,
    hostile_head,
    random_screened_call,
    wide_nucleus,
)
from tokendraw_kernel import RequestState, Status, sample
from tokendraw_kernel._native.launch import forced_schedule


def assert_draws_as_dense(deferred, **arguments):
    arguments = rows.moved(arguments, deferred.device)
    got = sample(deferred, **arguments)
    assert_same_bits(got, sample(deferred.dense(), **arguments), arguments)
    return got


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_random_calls_under_loose_bounds(device, first_seed):
    shares = []
    for seed in range(first_seed, first_seed + 100):
        function, arguments, deferred, logits = random_screened_call(seed, device)
        with exact_counts() as counts:
            got = function(deferred, **rows.moved(arguments, device))
        assert_same_bits(got, function(logits, **arguments), arguments | {"call": seed})
        shares += [count / deferred.tokens for count in counts if count]
    assert sum(share < 0.1 for share in shares) > len(shares) / 4, "too few rows were settled for this to test much"


@pytest.mark.parametrize("kind", KINDS)
def test_hostile_heads(device, kind):
    for seed in range(6):
        deferred = defer(*hostile_head(random.Random(f"{kind} {seed}"), kind), device=device)
        for shift in (0, len(KINDS)):
            assert_draws_as_dense(deferred, **rows.settings(len(KINDS), shift))


def peaked_rows(count, device, looseness=2.0, vocab=8000):
    """`count` times one row, with bounds up to `looseness` above it."""
    deferred = defer(
        torch.ones(count, 1),
        -4 * (torch.randperm(vocab, generator=rows.generator()) + 12.0).log()[:, None],
        device=device,
    )
    deferred.copy.terms[:, 3] += looseness * torch.rand(vocab, generator=rows.generator(1)).to(device)
    return deferred


@pytest.mark.parametrize("filter_order", rows.FILTER_ORDERS)
@pytest.mark.parametrize(
    "settings",
    [
        *({}, {"min_p": 0.01}, {"top_p": 0.5}, {"top_p": 0.9}, {"top_p": 0.8, "top_k": 9}),
        *({"top_p": 0.8, "min_p": 0.003}, {"top_p": 0.7, "top_k": 30, "min_p": 0.3}),
    ],
    ids=str,
)
def test_many_seeds_of_one_row_seldom_need_many_logits(device, settings, filter_order):
    with exact_counts() as counts:
        got = assert_draws_as_dense(
            peaked_rows(600, device), temperature=1.3, seed=1, position=0, filter_order=filter_order, **settings
        )
    assert len(got.tokens.unique()) > 1
    assert sum(count <= 500 for count in counts) > 0.8 * len(counts)


@pytest.mark.gpu
@pytest.mark.parametrize("cluster", [1, 2, 3, 8, 16])
def test_any_cluster_shares_a_rows_logits(cluster):
    deferred = peaked_rows(200, "cuda", vocab=40_000)
    with forced_schedule(cluster):
        assert_draws_as_dense(
            deferred, temperature=2.5, top_p=0.9, top_k=torch.arange(200) % 7 * 50, seed=1, position=0
        )


@pytest.mark.gpu
@pytest.mark.parametrize(("count", "vocab"), [(1, 2000), (5, 2000), (3, 60_000), (130, 20_000)])
def test_overlapping_calls_that_share_their_memory_see_their_own_inputs(count, vocab):
    """In a graph each launch starts early, and a call's settings come from the kernel just before it."""
    heads = defer(gaussian(24, count, 256), gaussian(vocab, 256, seed=1) / 4, device="cuda")
    filters = {"top_k": torch.arange(count, device="cuda") % 2 * 20, "top_p": 0.9}

    def chain(logits_of):
        tokens = [torch.zeros(count, dtype=torch.int32, device="cuda")]
        for hidden in heads.hidden:
            logits = logits_of(replace(heads, hidden=hidden))
            tokens.append(sample(logits, seed=tokens[-1], position=tokens[-1], **filters).tokens)
        return torch.stack(tokens)

    want, graph = chain(lambda deferred: deferred.dense()), torch.cuda.CUDAGraph()
    assert torch.equal(chain(lambda deferred: deferred), want)
    with torch.cuda.graph(graph):
        got = chain(lambda deferred: deferred)
    for _ in range(20):
        graph.replay()
        assert torch.equal(got, want)


@pytest.mark.parametrize("seed", range(8))
def test_a_winner_right_at_the_edge_of_the_nucleus(device, seed):
    """Top-p runs through the floats around each edge, and the tail's bounds move an edge by about one of those."""
    row = torch.cat([gaussian(8, seed=seed) / 4, torch.full((2000,), -24.0)])
    edges = row.double().softmax(0).sort(descending=True).values.cumsum(0)[:7].float()
    top_p = (edges[:, None].view(torch.int32) + torch.arange(-3, 4).int()).view(torch.float32).flatten().repeat(12)
    deferred = defer(torch.zeros(len(top_p), 1), torch.zeros(len(row), 1), row, device=device)
    deferred.copy.terms[8:, 0] += 2.5
    assert_draws_as_dense(deferred, top_p=top_p, seed=3, position=0)


@pytest.mark.parametrize(
    ("top_p", "honest", "decoys"),
    [(0.6, (20, -2.0, 0), (20, -2.5, 5)), (0.8, (9000, -7.0, 0), (3000, -9.0, 2.4))],
    ids=["a dropped decoy sets the bar", "decoys fill the deepened fifth"],
)
def test_tokens_whose_bounds_rank_above_their_betters(device, top_p, honest, decoys):
    """Each kind is a count, a logit and how far its bounds are above that."""
    kinds = [(1, 0.0, 6), honest, decoys, (3000, -30.0, 0)]
    table = torch.cat([torch.tensor(values).expand(count, 2) for count, *values in kinds])
    row, looseness = table[torch.randperm(len(table), generator=rows.generator())].T
    deferred = defer(torch.zeros(300, 1), torch.zeros(len(row), 1), row + gaussian(len(row)) / 50, device=device)
    deferred.copy.terms[:, 0] += looseness.to(device)
    assert_draws_as_dense(deferred, top_p=top_p, seed=1, position=0)


def share_deepened(counts, vocab):
    return sum(0.15 < count / vocab < 0.3 for count in counts) / len(counts)


@pytest.mark.parametrize("settings", [{"top_p": 0.9}, {"top_p": 0.7}, {"top_p": 0.9, "min_p": 0.003}], ids=str)
def test_a_winner_deep_in_a_wide_nucleus_takes_a_fifth_of_the_row(device, settings):
    deferred = wide_nucleus(500, device)
    with exact_counts() as counts:
        assert_draws_as_dense(deferred, seed=1, position=0, filter_order="joint", **settings)
    assert share_deepened(counts, deferred.tokens) > 0.2
    assert 0 < sum(count > deferred.tokens / 2 for count in counts) < 0.15 * len(counts)


@pytest.mark.parametrize("thinks", [False, True])  # the sampler then draws, from the row that is left
def test_a_wide_nucleus_with_edits(device, thinks):
    deferred = wide_nucleus(200, device)
    history = deferred.dense()[0].topk(1500).indices[::3].tolist()
    edits = {"prompt_ids": history * 2, "presence_penalty": -1, "penalty_window": 300, "dry_multiplier": 1}
    if thinks:
        edits |= {"thinking_start_ids": history[-1:], "thinking_end_ids": [2]}
    state, slots = RequestState(200, deferred.tokens, torch.device(device)), torch.arange(200, device=device)
    for slot in range(200):
        state.reset(slot, top_p=0.85, seed=slot, thinking_budget=slot % 2 * 9999 if thinks else None, **edits)
    mask = torch.full((200, deferred.tokens // 32), ~0x1111, dtype=torch.int32, device=device)
    with exact_counts() as counts:
        got = state.draw(deferred, slots, vocab_mask=mask)
    assert_same_bits(got, state.draw(deferred.dense(), slots, vocab_mask=mask))
    assert share_deepened(counts, deferred.tokens) > 0.2


BEST, RIVAL = 5, 900
# Each lifts the rival by 2 in the second row, where it is also the draft.
LIFTS = {
    "bias": {"logit_bias": {RIVAL: 2}},
    "history": {"frequency_penalty": -1, "output_ids": [RIVAL]},
    "draft": {"presence_penalty": -2},
    "sequence": {"sequence_bias": [([RIVAL, RIVAL], 2)]},
    "stop tokens alone": {"logit_bias": {RIVAL: 2}, "min_tokens": 9}
    | dict.fromkeys(["allowed_token_ids", "stop_token_ids"], (BEST, RIVAL)),
}


@pytest.mark.parametrize("lift", LIFTS)
def test_an_edit_that_lifts_only_a_bound_past_the_best_token(device, lift):
    logits = torch.full((2, 1000), -50.0)
    logits[0, RIVAL], logits[1, BEST], logits[1, RIVAL] = 0, 0, -2.5
    deferred = defer(torch.eye(2), logits.T.contiguous(), device=device)
    deferred.copy.terms[RIVAL, 0] += 1
    state = RequestState(1, 1000, torch.device(device))
    state.reset(0, temperature=0, seed=1, prompt_ids=[0], **LIFTS[lift])
    slots, candidates = torch.tensor([0], device=device), torch.tensor([[0, RIVAL]], device=device)
    assert state.draw(deferred, slots, candidates).tokens.tolist() == [[RIVAL, BEST]]


@pytest.mark.parametrize(
    ("settings", "is_dense"),
    [
        ({"temperature": 0, "max_kept": 3}, False),
        ({"top_k": 20, "top_p": 0.9, "max_kept": 8}, False),
        ({"min_p": 0.05, "xtc_probability": 1.0, "xtc_threshold": 0.02}, False),
        ({"top_k": 30, "typical_p": 0.8, "eta_cutoff": 0.01}, False),
        ({"min_p": 0.1, "temperature": 2.0, "temperature_last": True}, False),
        ({"top_p": 0.9, "max_kept": 8}, True),
        ({"max_kept": 8}, True),
        ({"typical_p": 0.8}, True),
        ({"top_k": 5, "top_n_sigma": 2.0}, True),
        ({"top_k": 3000}, True),
    ],
    ids=str,
)
def test_which_rows_are_dense(device, settings, is_dense):
    deferred = peaked_rows(8, device)
    with exact_counts() as counts:
        assert_draws_as_dense(deferred, seed=1, position=0, **settings)
    assert [count > deferred.tokens / 2 for count in counts] == [is_dense] * 8


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("where", ["hidden", "weight", "bias"])
def test_a_value_that_is_not_finite_gets_its_status_even_under_a_mask(device, where, bad):
    head = {"hidden": gaussian(3, 64).abs(), "weight": gaussian(500, 64, seed=1), "bias": torch.zeros(500)}
    head[where][1] = bad
    mask = rows.mask_allowing([range(2, 500)] * 3, 500)
    got = assert_draws_as_dense(defer(**head, device=device), temperature=0, vocab_mask=mask)
    others = Status.OK if where == "hidden" else Status.NON_FINITE
    assert got.status.tolist() == [others, Status.NON_FINITE, others]

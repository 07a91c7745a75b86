"""`logprobs` and `linear_logprobs` over shards of the vocabulary, on real ranks."""

import math
import random
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from tests.kernel.checks import assert_same_bits
from tests.kernel.training import cases
from tests.kernel.training.cases import assert_near, with_gradients
from tests.ranks import run_ranks
from tokendraw_kernel import Status, linear_logprobs, logprobs
from tokendraw_kernel.training import tiled_head

SEEDS = range(12)


def shard(tensor, rank, axis):
    return tensor.chunk(rank.size, axis)[rank.index]


def check_logits(rank, function, seed, width):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    logits = cases.random_logits(dice, 6, width * rank.size, torch.bfloat16 if seed % 3 else torch.float32)
    arguments = cases.random_arguments(dice, logits, ["whole", "lists"][seed % 2])
    if arguments["token_ids"].ndim == 1:  # a confident row
        logits[1, 0], arguments["token_ids"][1] = 40, 0
    if seed % 4 == 0:  # on one rank alone
        logits[0, 0] = math.nan
    want = with_gradients(logprobs, {"logits": logits}, arguments)
    want["logits"] = shard(want["logits"], rank, 1)
    got = with_gradients(
        function, {"logits": shard(logits, rank, 1)}, arguments | {"group": dist.group.WORLD}, rank.device
    )
    if width % 32 == 0:
        assert_same_bits(got, want)
    else:
        assert torch.equal(got["status"], want.pop("status"))
        assert_near(got | {"status": torch.zeros(1)}, want)


def check_head(rank, seed, width):
    head, arguments = cases.random_head(seed, ["whole", "lists"][seed % 2], vocab=width * rank.size)
    want = with_gradients(cases.reference_linear, head, arguments, dtype=torch.float64)
    for name in head.keys() - {"hidden"}:
        head[name], want[name] = shard(head[name], rank, 0), shard(want[name], rank, 0)
    with mock.patch.dict(tiled_head.TILE_BYTES, cpu=3000, cuda=3000):
        got = with_gradients(linear_logprobs, head, arguments | {"group": dist.group.WORLD}, rank.device)
    assert_near(got, want, summed=True)


def check_refusals(rank):
    logits, ids = torch.zeros(2, 32, device=rank.device), torch.ones(2, dtype=torch.int64, device=rank.device)
    for refused in ({"top_k": 5}, {"top_p": 0.9}, {"min_p": ids}, {"kept_count": ids, "kept_ids": ids[:, None]}):
        with pytest.raises(ValueError, match="need whole rows"):
            logprobs(logits, ids, group=dist.group.WORLD, **refused)
    uneven = logprobs(logits[:, rank.index :], ids, group=dist.group.WORLD)
    assert (uneven.status == Status.BAD_SETTING).all()


def check_traffic(rank):
    hidden, weight = torch.ones(10, 8, device=rank.device), torch.ones(4096, 8, device=rank.device)
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
        result = linear_logprobs(hidden, weight, hidden[:, 0].long(), entropy=True, group=dist.group.WORLD)
    assert result.entropy.tolist() == pytest.approx([math.log(4096 * rank.size)] * 10)
    assert sum(call.args[0].numel() for call in all_reduce.call_args_list) < 10 * 9


def check_all(rank):
    for seed in SEEDS:
        for width in (96, 37):
            check_logits(rank, logprobs, seed, width)
            check_head(rank, seed, width)
    check_logits(rank, torch.compile(logprobs, fullgraph=True, backend="aot_eager"), 1, 96)
    check_refusals(rank)
    check_traffic(rank)
    return True


@pytest.mark.parametrize("ranks", [2, 3])
def test_shards_give_what_one_rank_does(device, ranks):
    assert run_ranks(ranks, check_all, device=device) == [True] * ranks

"""The workload for compute-sanitizer: as few rows as reach every GPU kernel and each of its routes."""

import itertools
import random
import sys
import time

import torch

from tests.kernel import random_calls, rows, speculation
from tests.kernel.checks import assert_same_bits
from tests.kernel.screening.heads import random_screened_call, wide_nucleus
from tests.kernel.training import cases
from tokendraw_kernel import (
    fused_topk_topp_renorm,
    gather_and_expand_scalars,
    linear_logprobs,
    logprobs,
    min_p_renorm_prob,
    sample,
    score,
    verify,
)
from tokendraw_kernel._native.launch import forced_schedule

VOCAB = 9001  # odd, and more than the longest list that the kernel sorts
EVERYTHING = dict(logprobs=5, max_kept=300)
# A kind of row with (temperature, top_k, top_p, min_p): small and huge kept sets, mass ties, and failures.
ROUTES = [
    ("peaked", 0.0, 0, 1.0, 0.0),
    ("peaked", 1.0, 0, 1.0, 0.0),
    ("peaked", 0.7, 50, 0.9, 0.0),
    ("peaked", 1.0, 0, 0.95, 0.0),
    ("broad", 1.0, 0, 1.0, 0.05),
    ("flat", 1.0, 0, 0.9, 0.0),
    ("flat", 1.0, 5000, 0.5, 0.001),
    ("flat", 1.0, 0, 1e-4, 0.0),
    ("broad", 1.0, 200, 0.9, 0.0),
    ("broad", 1.0, 400, 0.9, 0.0),
    ("striped", 1.0, 0, 0.95, 0.0),
    ("striped", 1.0, 2000, 0.9, 0.0),
    ("nearly_equal", 1.0, 4000, 0.9, 0.0),
    ("all_equal", 1.0, 20, 0.9, 0.0),
    ("ascending", 1.0, 1000, 1.0, 0.0),
    ("mostly_banned", 1.0, 50, 0.9, 0.0),
    ("nan", 1.0, 50, 0.9, 0.0),
    ("empty", 1.0, 0, 1.0, 0.0),
]
# Each way in which a history's order edits a row, with a prompt that it matches. One request has none.
FEW = [1, 2, 1, 3, 1, 2] * 100
ORDERED = [
    dict(prompt_ids=[1] * 600, dry_multiplier=0.1, dry_base=1.01, no_repeat_ngram_size=64),
    dict(prompt_ids=[*range(1003), *FEW], dry_multiplier=1, dry_allowed_length=0, dry_breaker_ids=[3], typical_p=0.5),
    dict(prompt_ids=FEW, banned_sequences=[[2, 5], [1, 2, 1002]], sequence_bias=[([2, 1], 9.0), ([1], 1.0)] * 150),
    dict(prompt_ids=FEW, penalty_window=3, frequency_penalty=0.5, begin_banned_token_ids=[0], logit_bias={1: 5.0}),
    dict(prompt_ids=FEW, penalty_window=9, presence_penalty=-1.0, dry_multiplier=1, min_p=0.1, xtc_probability=1),
    dict(prompt_ids=FEW, thinking_budget=3, thinking_start_ids=[1, 3], thinking_end_ids=[7, 1002]),
    dict(allowed_token_ids=[4], min_tokens=5, stop_token_ids=[4]),
    dict(top_k=5),
]


def batch(dtype, routes=ROUTES, vocab=VOCAB):
    kinds, *columns = zip(*routes, strict=True)
    logits = torch.cat([rows.make(kind, 1, vocab, dtype, seed) for seed, kind in enumerate(kinds)])
    return dict(logits=logits, **dict(zip(rows.SETTING_NAMES, map(torch.tensor, columns), strict=True)))


def native_calls():
    """(function, arguments, schedule)"""
    noise, mask = dict(seed=1, position=2), rows.random_mask(len(ROUTES), VOCAB)
    for cluster, dtype in zip([1, 2, 3], rows.DTYPES, strict=True):
        # Each dtype has six kernels: plain, with edits and with details, for unaligned and for aligned rows.
        for vocab, mode in [(VOCAB, "processed"), (VOCAB - VOCAB % 8, "raw")]:
            arguments, schedule = batch(dtype, vocab=vocab) | noise, dict(cluster=cluster)
            yield sample, arguments, schedule
            yield sample, arguments | dict(vocab_mask=mask), schedule
            yield sample, arguments | EVERYTHING | dict(vocab_mask=mask, logprobs_mode=mode), schedule
    yield sample, batch(torch.bfloat16, ROUTES[2:8:3], 20_000) | noise | EVERYTHING, dict(cluster=16)
    yield sample, batch(torch.bfloat16, ROUTES[2:3], 2**20) | noise, dict(cluster=1)  # spills to a workspace
    yield sample, batch(torch.float16, ROUTES[1:2] * 3) | noise | dict(logprobs=0), dict(cluster=2)
    for cluster in (1, 3):  # long shortlists, and longlists
        logits = rows.zipf(torch.linspace(1.25, 1.5, 6), 65_536).bfloat16()
        yield sample, dict(logits=logits, top_p=0.95, **noise, **EVERYTHING), dict(cluster=cluster)
    # More rows than a card runs at once, so those that follow a rejection are skipped.
    yield verify, speculation.speculative_call(rows.make("peaked", 400, 64), 4, tree=True), {}

    arguments = batch(torch.float32)
    yield score, arguments | dict(token_ids=torch.tensor([[0, VOCAB - 1, -1]] * len(ROUTES))), dict(cluster=2)
    for cluster, count in [(2, 300), (1, 1500)]:  # sorted in the token list, and in a workspace
        ids = torch.arange(count).expand(2, -1)
        yield score, batch(torch.float32, ROUTES[1:3]) | dict(token_ids=ids), dict(cluster=cluster)
    cuts = dict(top_ks=arguments["top_k"], top_ps=arguments["top_p"])
    for cluster, width in [(2, VOCAB - VOCAB % 8), (1, VOCAB)]:  # renormalising has two kernels
        schedule = dict(cluster=cluster)
        yield fused_topk_topp_renorm, cuts | dict(probs=arguments["logits"][:, :width].softmax(1)), schedule
        tree = speculation.speculative_call(arguments["logits"], 4, tree=True, seed=19, logprobs=2)
        yield verify, speculation.packed(tree, torch.tensor([4, 0, 3, 1])), schedule
        logits = rows.make("peaked", 6, 1003)
        yield *random_calls.decode_call(random_calls.Dice(cluster), logits, n=cluster), schedule


def calls_with_rare_settings():
    count = len(rows.RARE_SETTINGS)
    for cluster, dtype, kind in zip([1, 2, 3], rows.DTYPES, ["flat", "peaked", "tied"], strict=True):
        vocab, schedule = VOCAB - VOCAB % 8 * (cluster == 2), dict(cluster=cluster)
        arguments = dict(logits=rows.make(kind, count, vocab, dtype), **rows.rare_settings(count))
        yield sample, arguments | ({} if cluster == 2 else EVERYTHING | dict(logprobs_mode="processed")), schedule
    yield score, rows.for_score(arguments) | dict(token_ids=torch.arange(count), logprobs=3), schedule
    for n, outputs in [(1, {}), (3, EVERYTHING)]:
        requests = dict(slots=torch.arange(len(ORDERED)), admissions=ORDERED, n=n, parents=None)
        logits = rows.make("peaked", len(ORDERED) * n, 1003)
        yield random_calls.decode, dict(logits=logits, **requests, **outputs), dict(cluster=n)


def check_triton_kernels(device):
    probs = rows.one_of_each(VOCAB).softmax(1)
    min_p = torch.linspace(0, 1, len(probs))
    torch.testing.assert_close(
        min_p_renorm_prob(probs.to(device), min_p.to(device)).cpu(), min_p_renorm_prob(probs, min_p)
    )
    pools = rows.settings(5)
    pools |= dict(index=torch.tensor([4, -1, 0, 5, 2**30]).int(), top_k=pools["top_k"].int(), n=3)
    pools["offsets"] = pools.pop("position")
    got, want = gather_and_expand_scalars(**rows.moved(pools, device)), gather_and_expand_scalars(**pools)
    torch.testing.assert_close(got, want, check_device=False, equal_nan=True)


def check_training_kernels(device):
    """Each dtype aligned and not, each kind of kept set, and a row that is too long for shared memory."""
    shapes = [*itertools.product(rows.DTYPES, [VOCAB, VOCAB - VOCAB % 8]), (torch.bfloat16, 300_000)]
    for seed, (dtype, vocab) in enumerate(shapes):
        dice = random.Random(seed)
        logits = cases.random_logits(dice, 3, vocab, dtype)
        for entropy, kept_set in [(True, "whole"), (False, cases.KEPT_SETS[1 + seed % 4])]:
            arguments = cases.random_arguments(dice, logits, kept_set) | dict(entropy=entropy, vocab_size=None)
            got, want = (cases.with_gradients(logprobs, dict(logits=logits), arguments, on) for on in (device, "cpu"))
            assert_same_bits(got, want)
    head, arguments = cases.random_head(1, "lists")
    arguments["entropy"] = False
    torch.testing.assert_close(*(cases.with_gradients(linear_logprobs, head, arguments, on) for on in (device, "cpu")))


def check_screening_kernels(device):
    for seed in range(12):
        function, arguments, deferred, logits = random_screened_call(seed, device)
        assert_same_bits(function(deferred, **rows.moved(arguments, device)), function(logits, **arguments), arguments)
    deferred, settings = wide_nucleus(24, device), {"top_p": 0.9, "seed": 1, "position": 0}
    assert_same_bits(sample(deferred, **settings), sample(deferred.dense(), **settings))


def main(device="cuda"):
    start = time.monotonic()
    for function, arguments, schedule in itertools.chain(native_calls(), calls_with_rare_settings()):
        with forced_schedule(**schedule):
            assert_same_bits(function(**rows.moved(arguments, device)), function(**arguments), arguments)
        print(f"{function.__name__} {time.monotonic() - start:.0f}s", end=", ")
    check_triton_kernels(device)
    check_training_kernels(device)
    check_screening_kernels(device)
    print(f"Triton, training and screening kernels {time.monotonic() - start:.0f}s")


if __name__ == "__main__":
    main(*sys.argv[1:])

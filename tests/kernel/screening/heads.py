"""Heads and hidden states of many kinds, and a view of what a screened draw computed."""

import math
from contextlib import contextmanager
from unittest import mock

import torch

from tests.kernel import random_calls, rows
from tokendraw_kernel import _C
from tokendraw_kernel.screening.copy import Calibration, Copy
from tokendraw_kernel.screening.stages import DeferredLogits, Workspace, find_bounds


class Deferred(DeferredLogits):
    """With what the tests' helpers ask of a tensor."""

    shape = property(lambda self: self.stand_in().shape)
    device = property(lambda self: self.hidden.device)


def defer(hidden, weight, bias=None, calibration=None, device="cpu"):
    hidden, weight, bias = (rows.moved(each, device) for each in (hidden, weight, bias))
    if calibration is not None:
        calibration = Calibration(*reversed(torch.std_mean(calibration.double(), dim=0)))
    copy = Copy.empty(weight)
    copy.fill(weight, bias, calibration)
    return Deferred(hidden, weight, bias, copy, len(weight), check_fresh=lambda: None)


def unpacked_bounds(work):
    """In whole chunks. The sum is exact in float64, and so is rounded once."""
    return (work.maxima[:, :, None].double() - 2 * work.gaps.double()).float().flatten(1)


def bounds_of(deferred):
    """The bounds, their chunks' maxima, and which rows have them."""
    work = Workspace.empty(deferred.hidden, deferred.copy, deferred.tokens)
    find_bounds(deferred.hidden, deferred.copy, deferred.tokens, work)
    bounds, is_bounded = unpacked_bounds(work), work.terms[:, 0].isfinite()
    assert bounds[is_bounded, deferred.tokens :].isneginf().all()
    return bounds[:, : deferred.tokens], work.maxima, is_bounded


@contextmanager
def exact_counts():
    """A list that gets, for each row that is screened, how many of its bounds were replaced."""
    counts, settle = [], _C.settle

    def counting(call, settings, outputs, weight, bias, copy, work, threads):
        bounds = unpacked_bounds(work)[:, : call.vocab]
        call.logits.fill_(math.nan)  # so that the sampler notices if it reads what nothing has written
        settle(call, settings, outputs, weight, bias, copy, work, threads)
        counts.extend(((call.logits != bounds) & ~call.logits.isnan()).sum(1).tolist())

    with mock.patch.object(_C, "settle", counting):
        yield counts


def gaussian(*shape, seed=0):
    return torch.randn(*shape, generator=rows.generator(seed))


def with_outliers(x):
    return x * torch.where(torch.arange(x.shape[1]) % 17 == 3, 300.0, 1.0)


# Each turns Gaussian noise into a weight, or into hidden states, that suit `dtype`.
KINDS = {
    "plain": lambda noise, dtype: noise,
    "zero": lambda noise, dtype: 0 * noise,
    "outlier columns": lambda noise, dtype: with_outliers(noise),
    "far from the origin": lambda noise, dtype: noise + 50 * noise[:1],
    "duplicate rows": lambda noise, dtype: noise[torch.arange(len(noise)) % 7 % len(noise)],
    "rows of all sizes": lambda noise, dtype: noise * (2 * noise[:, :1]).exp(),
    "one sign": lambda noise, dtype: 1 + noise.abs() / 1000,
    "small integers": lambda noise, dtype: noise.round(),
    "subnormal": lambda noise, dtype: noise * (torch.finfo(dtype).tiny / 8),
    "tiny": lambda noise, dtype: noise * torch.finfo(dtype).tiny ** 0.5,
    "large": lambda noise, dtype: noise * torch.finfo(dtype).max ** 0.3,
    "huge": lambda noise, dtype: noise.clamp(-1, 1) * torch.finfo(dtype).max,
}
BIASES = {
    "none": lambda noise, dtype: None,
    "plain": lambda noise, dtype: noise.to(dtype),
    "bans": lambda noise, dtype: rows.pick(noise, [0, 0, 1, -math.inf, -1e4, torch.finfo(dtype).min]).to(dtype),
    "extreme": lambda noise, dtype: rows.extreme(noise, dtype).to(dtype),
    "large": lambda noise, dtype: (noise + 3000).to(dtype),
}


def hostile_head(dice, weight_kind):
    """A hidden state of each kind, a weight, perhaps a bias, and perhaps states to calibrate on, which may mislead."""
    vocab, width = dice.choice([1, 31, 700, 2049]), dice.choice([1, 7, 64, 130, 260, 1100])
    seeds = iter(range(dice.getrandbits(30), 2**31))

    def make(kind, count, dtype):
        return KINDS[kind](gaussian(count, width, seed=next(seeds)), dtype).to(dtype)

    of_hidden, of_weight = dice.choice(rows.DTYPES), dice.choice(rows.DTYPES)
    hidden = torch.cat([make(kind, 1, of_hidden) for kind in KINDS])
    weight = rows.embedded(make(weight_kind, vocab, of_weight), dice.choice([0, 0, 1]), dice.choice([0, 0, 3, 4]))
    bias = dice.choice(list(BIASES.values()))(gaussian(vocab, seed=next(seeds)), of_weight)
    calibration = make(dice.choice(list(KINDS)), 9, of_hidden) if dice.random() < 0.5 else None
    return hidden, weight, bias, calibration


def wide_nucleus(count, device, vocab=12_000):
    """Its edge lies hundreds of tokens deep, and the tokens past 2,000 have little mass even by their bounds."""
    places = torch.randperm(vocab, generator=rows.generator())
    row = -(places + 5.0).log() - 5.0 * (places > 2000)
    deferred = defer(torch.zeros(count, 1), torch.zeros(vocab, 1), row, device=device)
    deferred.copy.terms[:, 0] += torch.rand(vocab, generator=rows.generator(1)).to(device)
    return deferred


_FINITE_ROWS = [kind for kind in rows.KINDS if "banned" not in kind and kind != "extreme"] + ["peaked"] * 10


def random_screened_call(seed, device):
    """A function, its other arguments, and its logits. Those are of many kinds, under unevenly loose bounds."""
    dice = random_calls.Dice(seed)
    count, vocab = dice.randint(1, 16), dice.choice([dice.size(3000), 5000, 20_000])
    kinds = dice.choices(_FINITE_ROWS, k=count)
    logits = torch.cat([rows.make(kind, 1, vocab, seed=seed + row) for row, kind in enumerate(kinds)])
    sizes = logits.abs().amax(1, keepdim=True).clamp(min=1)  # or the largest row would widen every bound
    bias = dice.choice([None, None, rows.pick(gaussian(vocab, seed=seed), [0, 0, -math.inf])])
    hidden, weight = torch.diag(sizes[:, 0]), (logits / sizes).T.contiguous()
    exact = defer(hidden, weight, bias).dense()

    maker = dice.choice([random_calls.sample_call, random_calls.verify_call, random_calls.decode_call])
    function, arguments = maker(dice, exact)
    if not arguments.get("report_on_request") and dice.random() < 0.9:  # they make every row dense
        arguments["logprobs"] = None
    # A call may have rearranged the rows, or dropped some.
    chosen = arguments.pop("logits")
    sources = (chosen.reshape(-1, 1, vocab) == exact).all(2).int().argmax(1).view(chosen.shape[:-1])
    deferred = defer(hidden[sources], weight, bias, device=device)
    looseness = dice.choice([0, 0.02, 0.1, 0.3]) * dice.uniform_tensor(vocab)
    deferred.copy.terms[:, 3] += looseness.to(device)
    return function, arguments, deferred, chosen

"""Random calls of `logprobs` and `linear_logprobs`, and what float64 autograd makes of them."""

import math
import random

import torch

from tests.kernel import rows
from tests.reference.inputs import unpack_mask
from tokendraw_kernel import sample

KEPT_SETS = ["whole", "filters", "lists", "counts", "lists cut short"]
FILTERS = ("top_k", "top_p", "min_p")


def random_logits(dice, count, vocab, dtype):
    """Each row is broad, confident, tied or partly -inf."""
    logits = torch.randn(count, vocab) * 3
    for row in logits:
        kind = dice.choice(["broad", "confident", "tied", "banned"])
        if kind == "confident":
            row[dice.randrange(vocab)] = dice.choice([20, 30, 300])
        elif kind == "tied":
            row.round_()
        elif kind == "banned":
            row[1:][torch.rand(vocab - 1) < 0.7] = -math.inf
    return logits.to(dtype)


def random_arguments(dice, logits, kept_set):
    """For `[rows, width]` logits, of which no row fails. The first token is never banned."""
    count, width = logits.shape
    vocab = dice.choice([width, width, dice.randint(1, width)])
    arguments = dict(
        temperature=dice.choice([1.0, 0.7, torch.rand(count) * 2 + 0.3]), entropy=dice.random() < 0.5, vocab_size=vocab
    )
    if dice.random() < 0.4:
        arguments["vocab_mask"] = rows.random_mask(count, dice.choice([vocab, vocab // 2 + 1]), dice.randrange(99)) | 1
    is_allowed = allowed(logits, arguments) & (logits[:, :vocab] > -math.inf)

    if dice.random() < 0.5:
        ids = torch.multinomial(is_allowed * (logits[:, :vocab].float().softmax(1) + 0.1 / vocab), 1)[:, 0]
    else:  # the best, which are kept, and others, with repeats
        best = logits[:, :vocab].argmax(1, keepdim=True)
        ids = torch.cat([best, torch.randint(vocab, (count, dice.choice([0, 3, 70]))), best], dim=1)
    ids = ids.masked_fill(torch.rand(ids.shape) < 0.15, dice.choice([-1, -100]))
    arguments["token_ids"] = ids.to(dice.choice([torch.int32, torch.int64]))

    if kept_set == "filters":
        choices = dict(top_k=[0, 1, 2, 9, vocab], top_p=[1.0, 0.9, 0.5], min_p=[0.0, 0.05])
        arguments |= {name: torch.tensor(dice.choices(values, k=count)) for name, values in choices.items()}
        arguments["filter_order"] = dice.choice(["sequential", "joint", "min_p_first"])
    if kept_set in ("lists", "lists cut short"):  # in any order, with repeats and banned tokens
        lists = torch.randint(vocab, (count, dice.choice([1, 5, 40])))
        lists = torch.cat([lists.masked_fill(torch.rand(lists.shape) < 0.3, -1), lists[:, :1] * 0], dim=1)
        arguments["kept_ids"] = lists.to(dice.choice([torch.int32, torch.int64]))
    if kept_set == "counts":
        arguments["kept_count"] = torch.tensor(dice.choices([1, 2, 9, vocab], k=count)).clamp(max=vocab)
    if kept_set == "lists cut short":
        arguments["kept_count"] = ((lists >= 0).sum(1) + torch.randint(2, (count,)) * 3).clamp(max=vocab)
    return arguments


def random_case(seed, kept_set, dtype=None):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    dtype = dtype or dice.choice(rows.DTYPES)
    logits = random_logits(dice, dice.randint(1, 9), dice.choice([1, 2, 33, 64, 1003, 2056]), dtype)
    return logits, random_arguments(dice, logits, kept_set)


def random_head(seed, kept_set, dtype=torch.float32, vocab=None):
    """Its logits are exact in every dtype and any order of sums, so they tie, and are cut, as the reference's are."""
    dice = random.Random(seed)
    torch.manual_seed(seed)
    count, vocab, width = dice.randint(1, 40), vocab or dice.choice([3, 64, 333]), dice.choice([5, 16])
    head = dict(hidden=torch.randint(-3, 4, (count, width)) / 2, weight=torch.randint(-3, 4, (vocab, width)) / 2)
    if dice.random() < 0.5:
        head["bias"] = torch.randint(-8, 9, (vocab,)) / 4
    arguments = random_arguments(dice, torch.nn.functional.linear(*head.values()), kept_set)
    if dice.random() < 0.5:
        arguments["logit_scale"] = 0.5
    if dtype == torch.float32 and dice.random() < 0.4:
        arguments["softcap"] = 7.0
    return {name: tensor.to(dtype) for name, tensor in head.items()}, arguments


def allowed(logits, arguments):
    vocab, mask = arguments.get("vocab_size") or logits.shape[1], arguments.get("vocab_mask")
    if mask is None:
        return torch.ones(len(logits), vocab, dtype=torch.bool)
    return torch.stack([torch.as_tensor(unpack_mask(words, vocab)) for words in mask])


def _members(lists, vocab):
    return (lists[:, :, None] == torch.arange(vocab)).any(dim=1)


def _kept(logits, arguments, vocab):
    """What the filters keep is the sampler's word, which has tests of its own."""
    names = ("temperature", "vocab_mask", "vocab_size", "filter_order", *FILTERS)
    settings = {name: arguments[name] for name in names if name in arguments}
    lists, counts = arguments.get("kept_ids"), arguments.get("kept_count")
    if counts is not None:
        settings["top_k"] = counts
    by_sampler = _members(sample(logits.detach().float(), max_kept=vocab, **settings).kept_ids, vocab)
    if lists is None:
        return by_sampler
    is_cut_short = torch.tensor(False) if counts is None else (counts > (lists >= 0).sum(1))[:, None]
    return torch.where(is_cut_short, by_sampler, _members(lists, vocab))


def reference_logprobs(logits, token_ids, **arguments):
    """The logprobs and the entropy, by plain torch in the dtype of `logits`."""
    is_allowed = allowed(logits, arguments)
    vocab = is_allowed.shape[1]
    is_allowed &= logits[:, :vocab] > -math.inf
    temperature = torch.as_tensor(arguments.get("temperature", 1.0)).float().reshape(-1, 1)
    x = logits[:, :vocab].masked_fill(~is_allowed, 0) / temperature
    ids = token_ids.long().reshape(len(logits), -1)
    kept = _kept(logits, arguments, vocab) & is_allowed
    if token_ids.ndim == 1:
        kept |= _members(ids, vocab)

    def log_softmax_over(members):
        return x - x.masked_fill(~members, -math.inf).logsumexp(1, keepdim=True)

    logprob = log_softmax_over(kept).masked_fill(~kept, -math.inf).gather(1, ids.clamp(min=0)).masked_fill(ids < 0, 0)
    whole = log_softmax_over(is_allowed).masked_fill(~is_allowed, 0)
    entropy = -(whole.exp() * whole).sum(1) * (ids >= 0).any(1)
    return logprob.view(token_ids.shape), entropy if arguments.get("entropy") else None


def reference_linear(hidden, weight, bias=None, *, logit_scale=1.0, softcap=None, **arguments):
    logits = torch.nn.functional.linear(hidden, weight, bias) * logit_scale
    return reference_logprobs(logits if softcap is None else softcap * (logits / softcap).tanh(), **arguments)


def with_gradients(function, tensors, arguments, device="cpu", dtype=None):
    """The results, and the gradient of each of `tensors` under fixed random ones, by name and on the CPU."""
    leaves = {
        name: rows.moved(tensor.detach(), device).to(dtype=dtype).requires_grad_() for name, tensor in tensors.items()
    }
    result = function(**leaves, **rows.moved(arguments, device))
    logprob, entropy = result if isinstance(result, tuple) else (result.logprob, result.entropy)
    outputs = {"logprob": logprob} | ({} if entropy is None else {"entropy": entropy})
    upstream = [
        torch.randn(each.shape, generator=rows.generator(i)).to(each) for i, each in enumerate(outputs.values())
    ]
    found = outputs | dict(
        zip(leaves, torch.autograd.grad([*outputs.values()], [*leaves.values()], upstream), strict=True)
    )
    if not isinstance(result, tuple):
        found["status"] = result.status
    return {name: tensor.detach().cpu() for name, tensor in found.items()}


def assert_near(got, want, *, summed=False):
    """Within the rounding of each result's dtype. In a `summed` gradient that is relative to its greatest value."""
    assert not got["status"].any()
    for name, expected in want.items():
        rounding = max(torch.finfo(got[name].dtype).eps, 2e-5)
        greatest = (
            expected.nan_to_num(0, 0, 0).abs().max().item() if summed and name not in ("logprob", "entropy") else 0
        )
        torch.testing.assert_close(
            got[name].double(),
            expected.double(),
            rtol=rounding,
            atol=1e-5 + 2 * rounding * greatest,
            msg=lambda text, name=name: f"{name}: {text}",
        )

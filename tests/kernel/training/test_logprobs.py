"""`logprobs` against float64 autograd, and against the sampler's bits."""

import math
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint

from tests.kernel import rows
from tests.kernel.checks import assert_same_bits
from tests.kernel.test_instruction_sets import using
from tests.kernel.training.cases import KEPT_SETS, assert_near, random_case, reference_logprobs, with_gradients
from tokendraw_kernel import _C, logprobs, sample

SEEDS = st.integers(0, 2**31)
LONG = 300_008  # more than a GPU keeps the sums of


@pytest.mark.parametrize("kept_set", KEPT_SETS)
@settings(max_examples=60)
@given(seed=SEEDS)
def test_results_and_gradients_are_those_of_float64(kept_set, seed):
    logits, arguments = random_case(seed, kept_set)
    got = with_gradients(logprobs, {"logits": logits}, arguments)
    assert_near(got, with_gradients(reference_logprobs, {"logits": logits}, arguments, dtype=torch.float64))


@pytest.mark.gpu
@pytest.mark.parametrize("kept_set", KEPT_SETS)
@settings(max_examples=150)
@given(seed=SEEDS, offset=st.sampled_from([0, 0, 1, 2]), inplace=st.booleans())
def test_the_gpu_has_the_cpus_bits(kept_set, seed, offset, inplace):
    logits, arguments = random_case(seed, kept_set)
    want = with_gradients(logprobs, {"logits": logits}, arguments)
    tensors = {"logits": rows.embedded(logits, offset, gap=offset)}
    assert_same_bits(with_gradients(logprobs, tensors, arguments | {"inplace_backward": inplace}, "cuda"), want)


@pytest.mark.parametrize("name", _C.instruction_sets()[1:])
def test_every_instruction_set_has_the_same_bits(name):
    for seed in range(40):
        logits, arguments = random_case(seed, KEPT_SETS[seed % len(KEPT_SETS)])
        want = with_gradients(logprobs, {"logits": logits}, arguments)
        with using(name):
            assert_same_bits(with_gradients(logprobs, {"logits": logits}, arguments), want)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_16_bit_gradient_is_the_float32_one_rounded_once(device, dtype):
    logits = (torch.randn(64, 1000, generator=rows.generator()) * 4).to(device, dtype)
    upstream = 2.0 ** torch.linspace(-20, 24, 64, device=device)  # from float16's subnormals to its overflow
    found = []
    for leaf in (logits.requires_grad_(), logits.detach().float().requires_grad_()):
        found += torch.autograd.grad(logprobs(leaf, logits.argmin(1)).logprob, leaf, upstream)
    assert torch.equal(found[0], found[1].to(dtype))


def rollout(device, dtype, vocab, **more):
    logits = torch.cat([rows.make(kind, 3, vocab, dtype) for kind in rows.KINDS]).to(device)
    arguments = rows.moved(rows.settings(len(logits)), device)
    arguments["temperature"] = arguments["temperature"].clamp(min=0.05)
    drawn = sample(logits, logprobs=0, **arguments | more)
    return logits, rows.for_score(arguments | more), drawn


@pytest.mark.parametrize(
    ("dtype", "vocab"), [*zip(rows.DTYPES, [5003, 20_000, 50_257], strict=True), (torch.bfloat16, LONG)]
)
@pytest.mark.parametrize("order", ["sequential", "joint", "min_p_first"])
def test_the_samplers_settings_give_the_samplers_bits(device, dtype, vocab, order):
    mask = rows.random_mask(3 * len(rows.KINDS), vocab).to(device) if order == "joint" else None
    logits, arguments, drawn = rollout(device, dtype, vocab, filter_order=order, vocab_mask=mask)
    ours = logprobs(logits, drawn.tokens, entropy=order == "joint", **arguments)
    assert_same_bits(
        {"logprob": ours.logprob, "status": ours.status}, {"logprob": drawn.logprob, "status": drawn.status}
    )


@pytest.mark.parametrize("max_kept", [0, 8, 4096])
def test_the_samplers_kept_sets_give_the_samplers_bits(device, max_kept):
    logits, arguments, drawn = rollout(device, torch.bfloat16, 5003, max_kept=max_kept)
    is_cut = drawn.kept_count < (logits > -math.inf).sum(1)
    assert is_cut.sum() > 10
    for lists in (drawn.kept_ids, None):
        ours = logprobs(
            logits, drawn.tokens, temperature=arguments["temperature"], kept_ids=lists, kept_count=drawn.kept_count
        )
        assert torch.equal(ours.logprob[is_cut], drawn.logprob[is_cut])


@pytest.mark.parametrize("filters", [{"typical_p": 0.3}, {"xtc_probability": 1, "xtc_threshold": 0.01, "top_k": 30}])
def test_a_whole_list_replays_a_set_that_lacks_the_best_token(device, filters):
    logits = (torch.randn(16, 500, generator=rows.generator()) * 2).to(device)
    drawn = sample(logits, temperature=0.8, seed=1, position=0, logprobs=0, max_kept=500, **filters)
    assert (drawn.kept_ids[:, 0] != logits.argmax(1)).any()
    assert torch.equal(logprobs(logits, drawn.tokens, temperature=0.8, kept_ids=drawn.kept_ids).logprob, drawn.logprob)


def test_a_kept_set_takes_the_place_of_the_filters(device):
    logits, ids = torch.tensor([[0.0, 0, 9]], device=device), torch.tensor([0], device=device)
    lists = torch.tensor([[1, 0]], device=device)
    assert logprobs(logits, ids, top_k=1, kept_ids=lists).logprob.item() == pytest.approx(math.log(0.5))


@pytest.mark.parametrize("vocab", [LONG, 2**21])
def test_a_long_row(device, vocab):
    logits = torch.stack([torch.zeros(vocab), torch.linspace(-8, 0, vocab)])
    arguments = {"token_ids": torch.tensor([0, vocab - 1]), "entropy": True}
    got = with_gradients(logprobs, {"logits": logits}, arguments, device)
    assert_same_bits(got, with_gradients(logprobs, {"logits": logits}, arguments))
    exact = logits.double().log_softmax(1)
    assert_near(got, {"logprob": exact[[0, 1], [0, -1]], "entropy": -(exact.exp() * exact).sum(1)})


VIEWS = {
    "all but the last step": lambda x: x[:, :-1],
    "time first": lambda x: x.transpose(0, 1),
    "expanded": lambda x: x[:1].expand(3, -1, -1),
    "every other column": lambda x: x[..., ::2],
    "many axes": lambda x: x.view(2, 2, 1, 3, 2, -1).transpose(0, 4),
    "one row": lambda x: x[1, 2],
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("top_p", [1.0, 0.8])
def test_any_view_gives_what_its_copy_does(device, view, inplace, top_p):
    whole = torch.randn(4, 6, 104, generator=rows.generator()).bfloat16()
    logits = VIEWS[view](whole)
    shape = logits.shape[:-1]
    per_row = {"token_ids": logits.argmax(-1), "temperature": torch.rand(shape, generator=rows.generator()) + 0.5}
    flat = {name: value.flatten() for name, value in per_row.items()}
    common = {"entropy": True, "top_p": top_p}
    want = with_gradients(logprobs, {"logits": logits.reshape(-1, logits.shape[-1]).clone()}, flat | common)
    got = with_gradients(logprobs, {"logits": logits}, per_row | common | {"inplace_backward": inplace}, device)
    assert got["logprob"].shape == got["entropy"].shape == got["status"].shape == shape
    assert_same_bits({name: value.reshape(want[name].shape) for name, value in got.items()}, want)


def test_settings_and_masks_broadcast(device):
    logits = torch.randn(2, 3, 40, generator=rows.generator()).to(device)
    ids, temperature = logits[..., :8].argmax(-1), torch.tensor([[0.5], [2.0]], device=device)
    mask = torch.tensor([0xFF], dtype=torch.int32, device=device)
    got = logprobs(logits, ids, temperature=temperature, top_k=torch.tensor(40, device=device), vocab_mask=mask)
    torch.testing.assert_close(got.logprob, (logits[..., :8] / temperature[..., None]).log_softmax(-1).amax(-1))


def test_an_inplace_gradient_is_in_the_logits_memory_and_nothing_uses_them_after_it(device):
    leaf = torch.randn(3, 40, device=device, requires_grad=True)
    ids, logits = torch.tensor([1, 2, 3], device=device), leaf * 2
    (gradient,) = torch.autograd.grad(logprobs(logits, ids, inplace_backward=True).logprob.sum(), logits)
    assert gradient.data_ptr() == logits.data_ptr()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):  # tanh has saved its output
        logprobs(leaf.tanh(), ids, inplace_backward=True).logprob.sum().backward()


def test_under_checkpointing_the_logits_are_not_overwritten(device):
    leaf, ids = torch.randn(3, 40, device=device, requires_grad=True), torch.tensor([1, 2, 3], device=device)
    ours = checkpoint(lambda x: logprobs(x.tanh(), ids, inplace_backward=True).logprob, leaf, use_reentrant=False)
    exact = leaf.tanh().log_softmax(1)[range(3), ids]
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), leaf) for each in (ours, exact)))


def test_a_rollout_from_inference_mode_can_be_trained_on():
    logits, arguments = random_case(0, "lists cut short")
    want = with_gradients(logprobs, {"logits": logits}, arguments)
    with torch.inference_mode():
        rollout = {name: value.clone() for name, value in arguments.items() if isinstance(value, torch.Tensor)}
    assert_same_bits(with_gradients(partial(logprobs, **arguments | rollout), {"logits": logits}, {}), want)


def test_the_results_may_be_changed_in_place_and_used_alone(device):
    logits = torch.randn(3, 40, generator=rows.generator()).to(device).requires_grad_()
    ids, exact = torch.tensor([1, 2, 3], device=device), logits.log_softmax(1)
    result = logprobs(logits, ids, entropy=True)
    for ours, theirs in [(result.logprob.mul_(2), 2 * exact[range(3), ids]), (result.entropy, -exact.exp() * exact)]:
        torch.testing.assert_close(
            *(torch.autograd.grad(each.sum(), logits, retain_graph=True) for each in (ours, theirs))
        )


def test_a_nan_gradient_of_an_id_that_is_not_kept_goes_nowhere(device):
    logits = torch.tensor([[2.0, 1.0, 0.0]], device=device, requires_grad=True)
    logprob = logprobs(logits, torch.tensor([[0, 2, -1]], device=device), top_k=2).logprob
    logprob.backward(torch.tensor([[1, math.nan, math.nan]], device=device))
    assert logits.grad[0].tolist() == pytest.approx([1 / (1 + math.e), -1 / (1 + math.e), 0])


def test_the_only_kept_token_has_no_gradient_however_often_it_is_scored(device):
    logits, ids = (
        torch.randn(40, 9, generator=rows.generator()),
        torch.randint(-1, 9, (40, 300), generator=rows.generator()),
    )
    got = with_gradients(logprobs, {"logits": logits}, {"token_ids": ids, "top_k": 1}, device)
    assert (got["logprob"] == 0).sum() > ids.numel() / 6
    assert not got["logits"].any()


@pytest.mark.gpu
def test_more_than_two_to_the_31_logits():
    count, vocab = 2**14 + 3, 2**17
    few = rows.make("peaked", 3, vocab, torch.bfloat16)
    arguments = {"token_ids": few.argmin(1), "entropy": True, "top_k": torch.tensor([0, 0, 50])}
    want = logprobs(few.requires_grad_(), **arguments)
    (want.logprob + want.entropy).sum().backward()
    logits = few.detach().cuda()[torch.arange(count, device="cuda") % 3].requires_grad_()
    arguments |= {name: arguments[name][torch.arange(count) % 3].cuda() for name in ("token_ids", "top_k")}
    got = logprobs(logits, **arguments)
    (got.logprob + got.entropy).sum().backward()
    last = torch.arange(count - 3, count)
    assert last[0] * vocab >= 2**31
    assert torch.equal(got.logprob[last].cpu(), want.logprob[last % 3])
    assert torch.equal(logits.grad[last].cpu(), few.grad[last % 3])


@pytest.mark.parametrize("vocab", [1003, LONG])
@pytest.mark.parametrize(
    "kept", [{}, {"top_k": 50}, {"kept_ids": torch.arange(-40, 0).expand(4, 40)}], ids=["whole", "top_k", "lists"]
)
def test_a_confident_rows_gradient_is_accurate_relative_to_its_own_size(device, vocab, kept):
    """In float32, most of these probabilities round to 1."""
    logits, target = torch.randn(4, vocab, generator=rows.generator()), vocab - 2
    logits[:, target] = torch.tensor([18.0, 25, 31, 38])
    kept = {name: value + vocab if name == "kept_ids" else value for name, value in kept.items()}
    arguments = {"token_ids": torch.full((4,), target)} | kept
    got = with_gradients(logprobs, {"logits": logits}, arguments, device)
    assert_same_bits(got, with_gradients(logprobs, {"logits": logits}, arguments))
    gradient = got["logits"].double()
    weights = (logits.double() - logits[:, target, None]).exp() * (gradient != 0)
    weights[:, target] = 0
    want = torch.randn(4, generator=rows.generator()) * weights.sum(1) / (1 + weights.sum(1))
    assert (gradient[:, target] != 0).all()
    torch.testing.assert_close(gradient[:, target], want, rtol=1e-4, atol=0)

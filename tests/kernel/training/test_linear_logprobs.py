"""`linear_logprobs` against float64 autograd, and the memory that it touches."""

import math
from unittest import mock

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from tests.kernel import rows
from tests.kernel.checks import assert_same_bits
from tests.kernel.training.cases import KEPT_SETS, assert_near, random_head, reference_linear, with_gradients
from tokendraw_kernel import linear_logprobs, logprobs
from tokendraw_kernel.training import tiled_head

ROUTES = ["whole", "lists", "lists cut short"]


def tiles_of(size):
    return mock.patch.dict(tiled_head.TILE_BYTES, cpu=size, cuda=size)


def without_entropy(seed, kept_set, **options):
    """So that lists take the sparse route."""
    head, arguments = random_head(seed, kept_set, **options)
    return head, arguments | {"entropy": False}


@pytest.mark.parametrize("kept_set", KEPT_SETS)
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 2**31), dtype=st.sampled_from(rows.DTYPES), tile=st.sampled_from([1000, 5000, 1 << 20]))
def test_results_and_gradients_are_those_of_float64(device, kept_set, seed, dtype, tile):
    head, arguments = random_head(seed, kept_set, dtype)
    with tiles_of(tile):
        got = with_gradients(linear_logprobs, head, arguments, device)
    assert_near(got, with_gradients(reference_linear, head, arguments, dtype=torch.float64), summed=True)


def realistic(dtype, count=300, vocab=5000, width=1100):
    """Its sums round, and its lists share tokens."""
    hidden, weight = (torch.randn(size, width, generator=rows.generator(size)) for size in (count, vocab))
    head = {"hidden": hidden.to(dtype), "weight": (weight * 3 / width**0.5).to(dtype)}
    lists = torch.randint(vocab, (count, 20), generator=rows.generator()) // torch.arange(1, 21) ** 3
    return head, lists


@pytest.mark.parametrize("route", [{}, {"top_k": 2}, {"kept_ids": True}], ids=str)
def test_it_agrees_with_logprobs_and_repeats_itself(device, route):
    head, lists = realistic(torch.float32)
    arguments = {"token_ids": lists[:, 0]} | ({"kept_ids": lists} if "kept_ids" in route else route)
    with tiles_of(1 << 20):
        got, again = (with_gradients(linear_logprobs, head, arguments, device) for _ in range(2))
    assert_same_bits(got, again)
    want = with_gradients(lambda hidden, weight, **rest: logprobs(hidden @ weight.T, **rest), head, arguments, device)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "layout", [lambda x: x.T.contiguous().T, lambda x: rows.embedded(x, 1, 3)], ids=["transposed", "odd"]
)
def test_the_token_on_the_edge_keeps_its_gradient_in_any_layout(device, layout):
    for count in (3, 12, 40):
        head, lists = realistic(torch.float32, count, vocab=500, width=256)
        arguments = {"token_ids": lists[:, 0], "top_k": 3}
        want = with_gradients(reference_linear, head, arguments, dtype=torch.float64)
        got = with_gradients(linear_logprobs, head | {"hidden": layout(head["hidden"])}, arguments, device)
        assert_near(got, want, summed=True)


@pytest.mark.parametrize("kept_set", ROUTES)
@pytest.mark.parametrize("weight_dtype", [torch.float32, torch.float16])
def test_under_autocast_it_is_as_if_the_inputs_were_cast(device, kept_set, weight_dtype):
    head, arguments = without_entropy(4, kept_set, dtype=torch.bfloat16, vocab=333)
    nudged = {name: (tensor.float() * 1.001).to(weight_dtype) for name, tensor in head.items()}  # they round back
    with torch.autocast(device, torch.bfloat16):
        got = with_gradients(linear_logprobs, nudged, arguments, device)
    want = with_gradients(linear_logprobs, head, arguments, device)
    assert got["weight"].dtype == weight_dtype
    assert torch.equal(got["logprob"], want["logprob"])
    assert not got.pop("status").any()
    assert_near(want, got, summed=True)


@pytest.mark.parametrize("kept_set", ROUTES)
@pytest.mark.parametrize("trained", ["hidden", "weight", "bias"])
def test_the_other_inputs_may_be_frozen(device, kept_set, trained):
    head, arguments = without_entropy(4, kept_set, vocab=333)
    head["bias"] = torch.ones(333)
    want = with_gradients(linear_logprobs, head, arguments, device)
    got = with_gradients(linear_logprobs, {trained: head.pop(trained)}, arguments | head, device)
    assert torch.equal(got[trained], want[trained])


@pytest.mark.parametrize("has_lists", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_tied_weight_under_checkpointing_on_a_slice_of_the_steps(device, has_lists, reentrant):
    tokens = torch.randint(50, (3, 7), generator=rows.generator()).to(device)
    weight = torch.nn.Parameter(torch.randn(8, 50, generator=rows.generator()).to(device).T)
    lists = torch.arange(50, device=device).expand(3, 6, 50) if has_lists else None

    def ours(weight):
        return linear_logprobs(weight[tokens].tanh()[:, :-1], weight, tokens[:, 1:], kept_ids=lists).logprob

    checkpoint(ours, weight, use_reentrant=reentrant).sum().backward()
    exact = (weight[tokens].tanh()[:, :-1] @ weight.T).log_softmax(-1).gather(-1, tokens[:, 1:, None])
    torch.testing.assert_close(weight.grad, torch.autograd.grad(exact.sum(), weight)[0], rtol=1e-4, atol=1e-4)


def test_whole_lists_touch_only_the_kept_rows_of_the_weight(device):
    head, lists = realistic(torch.bfloat16, width=32)
    arguments = {"token_ids": lists[:, 0], "kept_ids": lists, "kept_count": torch.full((len(lists),), 20)}
    want = with_gradients(linear_logprobs, head, arguments, device)
    is_unused = ~torch.isin(torch.arange(len(head["weight"])), lists)
    head["weight"][is_unused] = math.nan
    assert_same_bits(with_gradients(linear_logprobs, head, arguments, device), want)
    assert is_unused.any() and not want["weight"][is_unused].any() and not want["status"].any()


def test_the_weights_rows_past_the_vocabulary_may_hold_anything(device):
    head, lists = realistic(torch.bfloat16, width=32)
    arguments = {"token_ids": lists[:, -1], "vocab_size": 4001, "entropy": True}
    want = with_gradients(linear_logprobs, head, arguments, device)
    head["weight"][4001:] = math.nan
    assert_same_bits(with_gradients(linear_logprobs, head, arguments, device), want)


class Largest(TorchDispatchMode):
    nbytes = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        sizes = [each.untyped_storage().nbytes() for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
        self.nbytes = max([self.nbytes, *sizes])
        return result


@pytest.mark.parametrize("route", [{"entropy": True}, {"top_p": 0.9}], ids=str)
def test_no_tensor_grows_with_tokens_times_vocabulary(device, route):
    head, lists = realistic(torch.float32, count=2000, width=8)
    with tiles_of(1 << 20), Largest() as largest:
        with_gradients(linear_logprobs, head, {"token_ids": lists[:, 0]} | route, device)
    assert 1 << 19 < largest.nbytes <= 2 << 20  # where all the logits are 40 MB


@pytest.mark.gpu
@pytest.mark.parametrize("has_lists", [False, True])
def test_a_weight_of_more_than_two_to_the_31_items(has_lists):
    vocab, width = 2**20 + 8, 2**11
    small, _ = realistic(torch.bfloat16, count=4, vocab=8, width=width)
    ids, lists = torch.arange(4), torch.arange(8).expand(4, 8)
    want = with_gradients(linear_logprobs, small, {"token_ids": ids}, "cuda")
    weight = torch.zeros(vocab, width, dtype=torch.bfloat16, device="cuda")
    weight[-8:] = small["weight"]
    hidden, bias = small["hidden"].cuda().requires_grad_(), torch.full_like(weight[:, 0], -math.inf)
    bias[-8:] = 0
    kept = (lists + vocab - 8).cuda() if has_lists else None
    result = linear_logprobs(hidden, weight.requires_grad_(), (ids + vocab - 8).cuda(), bias=bias, kept_ids=kept)
    result.logprob.backward(torch.randn(4, generator=rows.generator()).cuda())
    got = {"logprob": result.logprob, "hidden": hidden.grad, "weight": weight.grad[-8:], "status": result.status}
    torch.testing.assert_close(got, want, check_device=False, rtol=0.02, atol=0.05)
    assert not weight.grad[:-8].any()

"""Under `torch.compile` and in a CUDA graph, both functions give what they give eagerly."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from tests.kernel import rows
from tests.kernel.checks import assert_same_bits
from tests.kernel.training.cases import KEPT_SETS, random_case, random_head, with_gradients
from tokendraw_kernel import linear_logprobs, logprobs


@pytest.fixture(autouse=True)
def forget_compiled_code():
    torch.compiler.reset()


@pytest.mark.parametrize("kept_set", KEPT_SETS)
def test_the_whole_call_is_one_graph(device, kept_set):
    seed = KEPT_SETS.index(kept_set)
    logits, arguments = random_case(seed, kept_set)
    for function, *call in [(logprobs, {"logits": logits}, arguments), (linear_logprobs, *random_head(seed, kept_set))]:
        compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
        assert_same_bits(with_gradients(compiled, *call, device), with_gradients(function, *call, device))


def test_inductor_on_a_slice_with_and_without_gradients(device):
    def loss(logits, ids):
        result = logprobs(logits[:, :-1], ids[:, 1:], temperature=0.8, top_p=0.9, entropy=True, inplace_backward=True)
        return result.logprob, result.entropy

    tensors = {"logits": torch.randn(2, 5, 100, generator=rows.generator())}
    arguments, compiled = {"ids": torch.arange(10).view(2, 5)}, torch.compile(loss, fullgraph=True)
    got = with_gradients(compiled, tensors, arguments, device)
    assert torch.equal(compiled(**rows.moved(tensors | arguments, device))[0].cpu(), got["logprob"])
    assert_same_bits(got, with_gradients(loss, tensors, arguments, device))


def test_new_lengths_and_temperatures_stop_recompiling():
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(linear_logprobs, fullgraph=True, backend=counter)
    for steps in range(3, 9):
        head = {"hidden": torch.randn(2, steps, 4), "weight": torch.randn(50, 4)}
        arguments = {"token_ids": torch.ones(2, steps, dtype=torch.int64), "temperature": steps / 7}
        assert_same_bits(with_gradients(compiled, head, arguments), with_gradients(linear_logprobs, head, arguments))
    assert counter.frame_count <= 2


@pytest.mark.gpu
@pytest.mark.parametrize("kept_set", ["whole", "filters", "lists", "counts"])
def test_neither_pass_waits_for_the_device(kept_set):
    head, arguments = (rows.moved(each, "cuda") for each in random_head(1, kept_set, torch.bfloat16))
    leaves = [tensor.requires_grad_() for tensor in head.values()]

    def step():
        return torch.autograd.grad(
            linear_logprobs(**head, **arguments | {"entropy": False}).logprob.exp().sum(), leaves
        )

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        want = step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        got = step()
    graph.replay()
    torch.testing.assert_close(got, want, rtol=0, atol=0)

"""The extension takes usual calls by itself. It must give what Python's own way through them gives, errors too."""

from unittest import mock

import pytest
import torch

from tests.kernel import rows, speculation
from tests.kernel.checks import assert_same_bits, fields
from tokendraw_kernel import checks, sample, verify
from tokendraw_kernel.ops import sampling

VOCAB = 96
LOGITS = rows.make("peaked", 12, VOCAB, torch.bfloat16)
OPTIONS = dict(vocab_mask=rows.random_mask(12, VOCAB), vocab_size=88, filter_order="joint", logprobs=2, max_kept=3)
TREE = speculation.speculative_call(LOGITS, 3, tree=True, **OPTIONS)
USUAL = {
    "numbers": (sample, dict(logits=LOGITS, temperature=0.7, top_k=9, typical_p=0.9, seed=1, position=2)),
    "tensors": (sample, dict(logits=LOGITS, **rows.settings(12), **OPTIONS, logprobs_mode="processed")),
    "tree": (verify, TREE),
    "three axes": (verify, TREE | {name: TREE[name].view(4, 3, -1) for name in ("logits", "vocab_mask")}),
    "packed": (verify, speculation.packed(speculation.speculative_call(LOGITS, 3), torch.tensor([3, 0, 1, 2]))),
}
ODD_TENSORS = [
    lambda x: x[1:],
    lambda x: x[:0],
    lambda x: x[..., :1],
    lambda x: x[None],
    lambda x: x[0],
    lambda x: x.flatten(),
    lambda x: x.transpose(0, -2 % x.ndim),
    lambda x: x.repeat_interleave(2, 0)[::2],
    lambda x: x.repeat_interleave(2, -1)[..., ::2],
    lambda x: x.repeat_interleave(2, -2 % x.ndim).narrow(-2 % x.ndim, 0, x.shape[-2 % x.ndim]),
    *(lambda x, dtype=dtype: x.to(dtype) for dtype in (torch.int16, torch.int32, torch.int64, torch.float64)),
    torch.Tensor.tolist,
]
ODD_VALUES = [None, True, -1, 0, 1, 64, 65, VOCAB, VOCAB + 1, 4097, 2**32 + 1, 2**64, 0.5, 2.0, "raw", "joint\0"]


def outcome(function, arguments):
    torch.manual_seed(0)
    try:
        return {name: x.view(torch.int32).tolist() for name, x in fields(function(**arguments)).items()}
    except (TypeError, ValueError) as error:
        return repr(error)


def without_shortcut():
    return mock.patch.multiple(sampling, _quick_sample=lambda *_: None, _quick_verify=lambda *_: None)


@pytest.mark.parametrize("call", USUAL)
def test_a_usual_call_needs_none_of_pythons_checks(call, device):
    function, arguments = USUAL[call]
    with without_shortcut():
        want = function(**arguments)
    with mock.patch.object(checks, "logits", side_effect=AssertionError("the extension declined")):
        assert_same_bits(function(**rows.moved(arguments, device)), want)


@pytest.mark.parametrize("call", USUAL)
def test_any_other_call_ends_as_it_does_without_the_shortcut(call):
    function, arguments = USUAL[call]
    for name, value in arguments.items():
        odd_tensors = [spoil(value) for spoil in ODD_TENSORS] if isinstance(value, torch.Tensor) else []
        for odd in odd_tensors + ODD_VALUES:
            with without_shortcut():
                want = outcome(function, arguments | {name: odd})
            assert outcome(function, arguments | {name: odd}) == want, (name, odd)


@pytest.mark.parametrize("inference", [False, True])
def test_each_field_is_an_ordinary_tensor_with_memory_of_its_own(inference, device):
    arguments = rows.moved(TREE | dict(max_kept=0), device)
    with torch.inference_mode(inference):
        results = [verify(**arguments) for _ in range(3)]
    tensors = [field for result in results for field in vars(result).values()]
    for tensor in tensors:
        assert (tensor.device, tensor.is_inference()) == (arguments["logits"].device, inference)
        assert tensor.stride() == torch.empty(tensor.shape).stride()
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
    addresses = [tensor.data_ptr() for tensor in tensors if tensor.numel()]
    assert len(set(addresses)) == len(addresses)


@pytest.mark.gpu
def test_results_lie_beside_logits_that_are_not_on_the_current_gpu():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    result = verify(**rows.moved(TREE, "cuda:1"))
    assert (result.tokens.device.index, torch.cuda.current_device()) == (1, 0)
    assert_same_bits(result, verify(**TREE))

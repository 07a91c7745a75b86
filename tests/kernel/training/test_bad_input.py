"""What the host can see is refused. A row that only the device can judge gets a status, and hurts no other."""

import math

import pytest
import torch

from tests.kernel import rows
from tests.kernel.checks import assert_same_bits
from tests.kernel.training.cases import with_gradients
from tokendraw_kernel import SamplingError, Status, linear_logprobs, logprobs

VOCAB = 40
IDS = torch.zeros(2, 3, dtype=torch.int64)
REFUSED = [
    ({"token_ids": IDS[0]}, ValueError, r"token_ids has shape \(3,\); it must be \[2, 3\] or \[2, 3, m\]"),
    ({"token_ids": IDS.T}, ValueError, "token_ids has shape"),
    ({"token_ids": IDS.float()}, TypeError, "token_ids has dtype"),
    ({"token_ids": IDS.tolist()}, TypeError, "token_ids is a list"),
    ({"token_ids": IDS.to("meta")}, ValueError, "token_ids is on meta"),
    ({"token_ids": IDS[..., None].expand(2, 3, 2**28 + 1)}, ValueError, "at most 268,435,456"),
    ({"kept_ids": IDS}, ValueError, r"kept_ids has shape \(2, 3\); it must be \[2, 3, m\]"),
    ({"kept_count": IDS[..., None]}, ValueError, r"kept_count has shape \(2, 3, 1\); it must be \[2, 3\]"),
    ({"kept_count": 3}, TypeError, "kept_count is a int"),
    ({"temperature": 0}, ValueError, "greedy"),
    ({"temperature": 1e-6}, ValueError, "greedy"),
    ({"temperature": math.nan}, ValueError, "temperature must be"),
    ({"temperature": torch.ones(2)}, ValueError, r"must broadcast to \[2, 3\]"),
    ({"temperature": torch.ones(1, 2, 3)}, ValueError, "must broadcast"),
    ({"temperature": torch.ones(3, requires_grad=True)}, ValueError, "detach it"),
    ({"top_p": 1.5}, ValueError, "top_p must be"),
    ({"top_k": -2}, ValueError, "top_k must be"),
    ({"filter_order": "any"}, ValueError, "filter_order must be"),
    ({"vocab_size": VOCAB + 1}, ValueError, "vocab_size is 41"),
    ({"vocab_mask": torch.zeros(5, 2, dtype=torch.int32)}, ValueError, "vocab_mask has shape"),
    ({"vocab_mask": torch.zeros(2, 3, VOCAB, dtype=torch.bool)}, TypeError, "vocab_mask has dtype"),
    ({"entropy": "yes"}, TypeError, "entropy must be"),
    ({"group": (0, 1)}, TypeError, "ProcessGroup"),
]


@pytest.mark.parametrize(("change", "error", "message"), REFUSED, ids=[message for *_, message in REFUSED])
def test_a_bad_argument_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        logprobs(torch.zeros(2, 3, VOCAB), **{"token_ids": IDS} | change)
    with pytest.raises(error, match=message):
        linear_logprobs(torch.zeros(2, 3, 4), torch.zeros(VOCAB, 4), **{"token_ids": IDS} | change)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"weight": torch.zeros(4, VOCAB)}, ValueError, r"it must be \[vocabulary, 4\]"),
        ({"weight": torch.zeros(VOCAB, 4).half()}, TypeError, "outside autocast"),
        ({"hidden": torch.zeros(2, 3, 4).double()}, TypeError, "hidden has dtype"),
        ({"hidden": torch.zeros(())}, ValueError, "hidden has shape"),
        ({"hidden": torch.zeros(2, 3, 4, device="meta")}, ValueError, "on the CPU or a CUDA device"),
        ({"bias": torch.zeros(1)}, ValueError, "bias has shape"),
        ({"softcap": 0}, ValueError, "softcap must be"),
        ({"logit_scale": math.inf}, ValueError, "logit_scale must be"),
        ({"logit_scale": torch.ones(())}, TypeError, "logit_scale is a tensor"),
    ],
)
def test_a_bad_head_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        linear_logprobs(**{"hidden": torch.zeros(2, 3, 4), "weight": torch.zeros(VOCAB, 4), "token_ids": IDS} | change)


def good_call(route):
    """A function, its leaves, of which the first has the rows, and its other arguments."""
    arguments = {
        "token_ids": torch.tensor([1, 2, 3]),
        "temperature": torch.ones(3),
        "vocab_mask": torch.full((3, 2), -1, dtype=torch.int32),
        "entropy": "sparse" not in route,
    }
    if "filters" in route:
        arguments["top_p"] = torch.full((3,), 0.9)
    if "lists" in route:  # the last is cut short
        arguments |= {"kept_ids": torch.arange(5).repeat(3, 1), "kept_count": torch.tensor([5, 5, 9])}
    hidden, weight = (torch.randn(size, 4, generator=rows.generator(size)) for size in (3, VOCAB))
    if "head" in route:
        return linear_logprobs, {"hidden": hidden, "weight": weight, "bias": weight[:, 0].clone()}, arguments
    return logprobs, {"logits": hidden @ weight.T}, arguments


SPOILT = [
    ("rows", math.nan, Status.NON_FINITE),
    ("rows", math.inf, Status.NON_FINITE),
    ("token_ids", VOCAB, Status.BAD_SETTING),
    ("token_ids", 2**32 + 1, Status.BAD_SETTING),
    ("temperature", 0, Status.BAD_SETTING),
    ("temperature", math.inf, Status.BAD_SETTING),
    ("top_p", 2, Status.BAD_SETTING),
    ("vocab_mask", 0, Status.EMPTY),
    ("vocab_mask", ~(1 << 2), Status.BAD_SETTING),  # the row's own id
    ("kept_ids", VOCAB, Status.BAD_SETTING),
    ("kept_ids", 2**32, Status.BAD_SETTING),
    ("kept_count", 0, Status.BAD_SETTING),
    ("kept_count", VOCAB + 1, Status.BAD_SETTING),
]
ROUTES = ["logits", "logits, filters", "logits, lists", "head", "head, filters", "head, lists", "sparse head, lists"]


@pytest.mark.parametrize("route", ROUTES)
def test_a_bad_row_is_as_padding_but_for_its_status(device, route):
    for name, value, status in SPOILT:
        function, leaves, arguments = good_call(route)
        padded = {"token_ids": torch.tensor([1, -100, 3])}
        want = with_gradients(function, leaves, arguments | padded, device)
        first = next(iter(leaves))
        assert not any(want[field][1].any() for field in ("logprob", "entropy", "status", first) if field in want)
        if (spoilt := leaves[first] if name == "rows" else arguments.get(name)) is None:
            continue
        spoilt[1] = value
        if name != "token_ids":  # padding may hold anything
            assert_same_bits(with_gradients(function, leaves, arguments | padded, device), want)
        want["status"][1] = status
        got = with_gradients(function, leaves, arguments, device)
        torch.testing.assert_close(got, want, rtol=0, atol=0, msg=lambda text, case=(name, value): f"{case}: {text}")


@pytest.mark.parametrize("route", ["head", "sparse head, lists"])
def test_a_nan_in_the_weight_fails_the_rows_that_read_it_and_reaches_no_gradient(device, route):
    function, leaves, arguments = good_call(route)
    leaves["weight"][0] = math.nan
    found = with_gradients(function, leaves, arguments | {"softcap": 5.0}, device)
    assert (found.pop("status") == Status.NON_FINITE).all()
    assert not any(tensor.any() for tensor in found.values())


@pytest.mark.parametrize("route", ["head", "sparse head, lists"])
def test_a_softcap_does_not_hide_an_infinite_state(device, route):
    function, leaves, arguments = good_call(route)
    leaves["hidden"][1, 0] = math.inf
    found = with_gradients(function, leaves, arguments | {"softcap": 5.0}, device)
    assert found["status"].tolist() == [Status.OK, Status.NON_FINITE, Status.OK]
    assert all(tensor.isfinite().all() for tensor in found.values())


def test_the_error_names_a_row_by_its_place_on_every_axis(device):
    logits = torch.zeros(2, 3, VOCAB, device=device)
    logits[1, 2, 0] = -math.inf
    with pytest.raises(SamplingError, match=r"BAD_SETTING in rows \[\[1, 2\]\]: .* the id is masked or -inf"):
        logprobs(logits, IDS.to(device)).raise_for_status()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("empty", ["rows", "ids"])
def test_an_empty_batch_and_rows_without_ids(device, route, empty):
    function, leaves, arguments = good_call(route)
    first = next(iter(leaves))
    if empty == "rows":
        arguments = {name: value if name == "entropy" else value[:0] for name, value in arguments.items()}
        leaves[first] = leaves[first][:0]
    else:
        arguments |= {"token_ids": torch.zeros(3, 0, dtype=torch.int64), "entropy": False}
    found = with_gradients(function, leaves, arguments, device)
    assert found["logprob"].shape == arguments["token_ids"].shape
    assert all(found[name].shape == leaf.shape and not found[name].any() for name, leaf in leaves.items())

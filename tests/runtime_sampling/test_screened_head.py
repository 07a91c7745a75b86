"""`ScreenedHead`: its calls, its checks, and what it does when the weight changes."""

import copy
import math
import pickle

import pytest
import torch

from tests.kernel import rows
from tests.kernel.checks import assert_same_bits
from tests.kernel.screening.heads import exact_counts, gaussian
from tests.runtime_sampling.support import capture, make_backend
from tokendraw_config import SamplingParams
from tokendraw_kernel import sample, verify
from tokendraw_sampling import SamplingBackend, ScreenedHead

VOCAB, WIDTH = 3000, 96
SEEDED = {"seed": 1, "position": 0}
REQUESTS = [
    SamplingParams(seed=1, top_k=20, repetition_penalty=1.4, logit_bias={7: 9.0}),
    SamplingParams(seed=2, top_p=0.8, frequency_penalty=-1.5, presence_penalty=0.5),
    SamplingParams(seed=3, min_p=0.05, dry_multiplier=2, dry_allowed_length=1, no_repeat_ngram_size=3),
    SamplingParams(seed=4, temperature=0, logprobs=2),
]


def new_head(device="cpu", dtype=torch.float32):
    weight, bias = gaussian(VOCAB, WIDTH, seed=1) * 0.6, gaussian(VOCAB, seed=2)
    return ScreenedHead(torch.nn.Parameter(weight.to(device, dtype)), torch.nn.Parameter(bias.to(device, dtype)))


def admitted(device, **config):
    backend = make_backend(VOCAB - 5, device, report_on_request=True, num_top_logprobs=2, **config)
    for slot, params in enumerate(REQUESTS):
        backend.admit(slot, params, [7, 8, 9])
    return backend


@pytest.mark.parametrize("dtype", rows.DTYPES)
@pytest.mark.parametrize("shape", [(WIDTH,), (5, WIDTH), (0, WIDTH)])
@pytest.mark.parametrize(
    "keywords", [{"top_k": 9, "max_kept": 3}, {"top_p": 0.9, "vocab_size": 70}, {"logprobs": 2}], ids=str
)
def test_sample(device, dtype, shape, keywords):
    head, hidden = new_head(device, dtype), gaussian(*shape).to(device, dtype).requires_grad_()
    logits = head.logits(hidden)
    torch.testing.assert_close(logits, hidden.float() @ head.weight.float().T + head.bias, rtol=0, atol=1e-4)
    assert_same_bits(head.sample(hidden, **SEEDED, **keywords), sample(logits, **SEEDED, **keywords))


def test_without_a_seed_it_uses_torchs_generator_as_sample_does(device):
    head, hidden = new_head(device), gaussian(WIDTH, 50).to(device).T
    draws = []
    for draw in (head.sample, lambda states, **keywords: sample(head.logits(states), **keywords)):
        torch.manual_seed(1)
        draws.append([draw(hidden, temperature=2.0).tokens.tolist() for _ in range(2)])
    assert draws[0] == draws[1] and draws[0][0] != draws[0][1]


def test_verify_takes_a_slice_of_three_axes(device):
    head, hidden = new_head(device), gaussian(3, 6, WIDTH).to(device)[:, 1:5]
    candidates = torch.zeros(3, 4, dtype=torch.int32, device=device)
    for length in range(1, 5):
        got = head.verify(hidden, candidates, top_k=40, **SEEDED)
        assert_same_bits(got, verify(head.logits(hidden), candidates, top_k=40, **SEEDED))
        assert got.accept_length.tolist() == [length] * 3
        candidates = got.tokens.roll(1, 1)


def test_steps_commit_as_dense_ones_do(device):
    head, screened, dense = new_head(device), admitted(device), admitted(device)
    slots, mask = torch.tensor([3, -1, 0, 1, 2], device=device), rows.random_mask(5, VOCAB).to(device)
    with exact_counts() as counts:
        for index in range(12):
            hidden, keywords = (
                gaussian(5, WIDTH, seed=index % 2).to(device),
                {"vocab_mask": mask if index % 3 else None},
            )
            assert_same_bits(
                head.step(screened, hidden, slots, **keywords), dense.step(head.logits(hidden), slots, **keywords)
            )
    assert screened.positions[:4].tolist() == [15] * 4
    most = torch.tensor(counts).view(12, 5).median(0).values
    assert most[0] > VOCAB / 2 and most[1] == 0 and (most[2:] < VOCAB / 16).all()  # only the one with logprobs is dense


@pytest.mark.parametrize("method", ["draw", "step"])
def test_a_backend_with_code_of_its_own_gets_a_tensor(method):
    seen = []

    def own(self, first, *arguments, **keywords):
        seen.append(first.logits if method == "draw" else first)
        return getattr(SamplingBackend, method)(self, first, *arguments, **keywords)

    head, hidden = new_head(), gaussian(1, WIDTH)
    backend = type("Own", (SamplingBackend,), {method: own})(admitted("cpu").config)
    backend.admit(0, REQUESTS[0])
    head.step(backend, hidden, torch.tensor([0]))
    assert torch.equal(seen[0], head.logits(hidden))


def take_a_step(head, **options):
    for tensor in (head.weight, head.bias):
        tensor.grad = tensor.detach().flip(0)
    torch.optim.Adam([head.weight], lr=1, **options).step()


CHANGES = {
    "an optimizer's step": take_a_step,
    "a fused optimizer's step": lambda head: take_a_step(head, fused=True),
    "a write to the bias": lambda head: head.bias.detach()[5:].zero_(),
    "new data": lambda head: setattr(head.weight, "data", head.weight.flip(0)),
    "another dtype": lambda head: setattr(head.weight, "data", head.weight.bfloat16()),
    "another tensor": lambda head: vars(head).update(weight=head.weight[:999].neg(), bias=None),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_stale_copy_is_refused_until_it_is_refreshed(device, change):
    head, hidden = new_head(device), gaussian(20, WIDTH).to(device)
    CHANGES[change](head)
    assert head.is_stale
    want = sample(head.logits(hidden), **SEEDED)
    with pytest.raises(RuntimeError, match="call refresh"):
        head.sample(hidden, **SEEDED)
    head.refresh()
    assert_same_bits(head.sample(hidden, **SEEDED), want)


def test_a_new_tensor_at_the_old_ones_address_is_a_change():
    memory = gaussian(VOCAB, WIDTH).numpy()
    head = ScreenedHead(torch.from_numpy(memory))
    head.weight = torch.from_numpy(memory)
    assert head.is_stale


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda head: pickle.loads(pickle.dumps(head))])
def test_a_duplicate_is_fresh_and_has_a_copy_of_its_own(duplicate):
    head, hidden = new_head(), gaussian(20, WIDTH)
    want, other = head.sample(hidden, **SEEDED), duplicate(head)
    assert_same_bits(other.sample(hidden, **SEEDED), want)
    other.weight = -other.weight
    other.refresh()
    assert_same_bits(head.sample(hidden, **SEEDED), want)


def test_training_other_weights_leaves_a_head_fresh():
    head, other = new_head(), new_head()
    take_a_step(other, fused=True)
    assert other.is_stale and not head.is_stale


def test_a_head_made_in_inference_mode_can_be_refreshed_outside_it():
    with torch.inference_mode():
        head = ScreenedHead(gaussian(VOCAB, WIDTH), calibration=gaussian(9, WIDTH))
        head.weight.neg_()
    head.refresh()
    hidden = gaussian(4, WIDTH, seed=1)
    assert torch.equal(head.sample(hidden, temperature=0).tokens, head.logits(hidden).argmax(1).int())


def test_it_runs_under_autocast_and_inside_a_compiled_function(device):
    hidden = gaussian(4, WIDTH).to(device)
    want = new_head(device).sample(hidden * 2, **SEEDED).tokens
    with torch.autocast(device):
        head = new_head(device)
        assert torch.equal(head.sample(hidden * 2, **SEEDED).tokens, want)
    assert torch.equal(
        torch.compile(lambda x: head.sample(x * 2, **SEEDED).tokens + 1, backend="eager")(hidden), want + 1
    )


@pytest.mark.gpu
def test_a_graph_follows_new_states_and_a_refresh_and_never_waits():
    head, screened, dense = new_head("cuda", torch.bfloat16), admitted("cuda"), admitted("cuda")
    hidden, slots = gaussian(4, WIDTH).cuda(), torch.arange(4, device="cuda")
    graph, got = capture(lambda: head.step(screened, hidden, slots))  # a wait would fail the capture
    dense.step(head.logits(hidden), slots)
    for index in range(1, 6):
        hidden.copy_(gaussian(4, WIDTH, seed=index))
        head.weight.detach().mul_(-1.1)
        head.refresh()
        graph.replay()
        assert_same_bits(got, dense.step(head.logits(hidden), slots))


WEIGHT = torch.zeros(8, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ScreenedHead(torch.nn.Linear(4, 8)), TypeError, "weight is a Linear"),
        (lambda: ScreenedHead(WEIGHT.double()), TypeError, "weight has dtype"),
        (lambda: ScreenedHead(WEIGHT.to("meta")), ValueError, "weight must be a dense tensor"),
        (lambda: ScreenedHead(WEIGHT[0]), ValueError, "weight has shape"),
        (lambda: ScreenedHead(WEIGHT[:0]), ValueError, "weight has shape"),
        (lambda: ScreenedHead(WEIGHT[:1].expand(2**21 + 1, 4)), ValueError, "weight has shape"),
        (lambda: ScreenedHead(torch.zeros(1, 2**16 + 1)), ValueError, "weight has shape"),
        (lambda: ScreenedHead(WEIGHT.T), ValueError, "pass weight.contiguous"),
        (lambda: ScreenedHead(WEIGHT, torch.zeros(4)), ValueError, "bias has shape"),
        (lambda: ScreenedHead(WEIGHT, calibration=WEIGHT.T), ValueError, "calibration has shape"),
        (lambda: ScreenedHead(WEIGHT, calibration=WEIGHT[:0]), ValueError, "at least one hidden state"),
        (lambda: ScreenedHead(WEIGHT, calibration=WEIGHT * math.nan), ValueError, "only finite values"),
        (lambda: ScreenedHead(WEIGHT).logits(WEIGHT.T), ValueError, "hidden has shape"),
        (lambda: ScreenedHead(WEIGHT).sample(WEIGHT.long()), TypeError, "hidden has dtype"),
        (lambda: ScreenedHead(WEIGHT).sample(WEIGHT[None]), ValueError, "hidden has shape"),
        (lambda: ScreenedHead(WEIGHT).sample(WEIGHT, top_p=2), ValueError, "top_p must be"),
        (lambda: ScreenedHead(WEIGHT).sample(WEIGHT, vocab_size=9), ValueError, "vocab_size is 9"),
        (lambda: ScreenedHead(WEIGHT).step(WEIGHT, WEIGHT, torch.tensor([0])), TypeError, "backend is a Tensor"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()

"""The extension takes a usual step by itself, and writes a slot in one launch."""

from unittest import mock

import pytest
import torch

from tests.runtime_sampling import support
from tests.runtime_sampling.support import ALL_OUTPUTS, bits, make_backend, no_host_sync
from tests.runtime_sampling.workload import SHAPES, Workload
from tokendraw_config import SamplingParams
from tokendraw_kernel._native.launch import forced_schedule
from tokendraw_sampling import SamplingBackend, Step

V = 64
LOGITS = torch.randn(12, V + 8, generator=torch.Generator().manual_seed(0)).bfloat16()
SLOTS = torch.tensor([2, -1, 0, 1])
DRAFTS = LOGITS[:, :V].argmax(1).view(4, 3).roll(1, 1)
MASK = torch.full((12, 2), 0x7EFFFFFF, dtype=torch.int32)
CHAIN = dict(logits=LOGITS, slots=SLOTS, candidates=DRAFTS)
USUAL = {
    "plain": dict(logits=LOGITS[:4], slots=SLOTS.int(), candidates=None, parents=None, row_starts=None),
    "options": dict(logits=LOGITS[:4], slots=SLOTS, vocab_mask=MASK[:4], vocab_size=40, all_greedy=True, commit=False),
    "tree": CHAIN | dict(parents=torch.tensor([[-1, 0, 0]] * 4), vocab_mask=MASK, vocab_size=1000),
    "packed": CHAIN | dict(row_starts=torch.tensor([0, 3, 3, 5, 8])),
}


class WithoutShortcut(SamplingBackend):
    def draw(self, step):
        return super().draw(step)


def pair(device):
    quick = make_backend(V, device, **ALL_OUTPUTS, max_bs=4, max_draft_tokens_per_req=3)
    return quick, WithoutShortcut(quick.config)


def outcome(backend, arguments):
    """Of two steps, so that the second shows what the first committed."""
    for slot in range(3):
        backend.admit(slot, SamplingParams(temperature=0.5 * slot, seed=slot, frequency_penalty=0.5), [1, 2])
    try:
        found = [bits(backend.step(**arguments)) for _ in range(2)]
    except (TypeError, ValueError) as error:
        found = repr(error)
    return found, backend.positions.tolist()


@pytest.mark.parametrize("call", USUAL)
def test_a_usual_step_needs_none_of_pythons_checks(call, device):
    quick, slow = pair(device)
    arguments = {name: x.to(device) if isinstance(x, torch.Tensor) else x for name, x in USUAL[call].items()}
    want = outcome(slow, arguments)
    with mock.patch.object(Step, "check", side_effect=AssertionError("the extension declined")):
        assert outcome(quick, arguments) == want


@pytest.mark.parametrize("call", USUAL)
def test_any_other_step_ends_as_it_does_without_the_shortcut(call):
    quick, slow = pair("cpu")
    for name, value in USUAL[call].items():
        odd_values = [None, False, True, 0, -1, 8, 2**32 + 8, 8.0]
        if value is None:
            odd_values += [SLOTS, DRAFTS]
        elif isinstance(value, torch.Tensor):
            odd_values += [value[1:], value[None], value[..., :2], value.double(), value.repeat_interleave(2, 0)[::2]]
        for odd in odd_values:
            arguments = USUAL[call] | {name: odd}
            assert outcome(quick, arguments) == outcome(slow, arguments), (name, odd)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(logits=LOGITS[:5], slots=torch.arange(5)), "max_bs=4"),
        (dict(logits=LOGITS, slots=SLOTS[:3], candidates=DRAFTS.view(3, 4)), "max_draft_tokens_per_req=3"),
    ],
)
def test_a_step_that_is_plain_but_too_large_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        pair("cpu")[0].step(**arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("vocab", [8, 8192, 8200, 151_936])
def test_the_gpu_writes_the_slots_that_the_cpu_writes(vocab):
    ids = torch.randint(vocab, (4, 3000), generator=torch.Generator().manual_seed(0)).tolist()
    edits = dict(logit_bias=dict.fromkeys([*ids[0][:900], vocab - 1], 0.5), banned_token_ids=ids[1][:2])
    requests = [
        SamplingParams(repetition_penalty=1.3, **edits, top_k=2**40, seed=2**64 - 1),
        SamplingParams(allowed_token_ids=ids[2], presence_penalty=1, min_tokens=9000, stop_token_ids=ids[2][:3]),
        SamplingParams(top_p=0.5, frequency_penalty=0.1, penalty_window=50, dry_multiplier=1),
        SamplingParams(temperature=0.3),
    ]
    logits = torch.randn(4, vocab, generator=torch.Generator().manual_seed(1)).bfloat16()
    cpu, gpu = (make_backend(vocab, device, **ALL_OUTPUTS) for device in ("cpu", "cuda"))
    for turn in range(4):  # so that each slot is written over each other kind of request
        for slot in range(4):
            cpu.admit(slot, requests[(slot + turn) % 4], ids[0], ids[3])
            with no_host_sync():
                gpu.admit(slot, requests[(slot + turn) % 4], ids[0], ids[3])
        for name, table in cpu._state._memory._tables.items():
            assert torch.equal(gpu._state._memory._tables[name].cpu(), table), name
        assert bits(gpu.step(logits.cuda(), torch.arange(4).cuda())) == bits(cpu.step(logits, torch.arange(4)))


@pytest.mark.gpu
@pytest.mark.parametrize("outputs", [{}, ALL_OUTPUTS], ids=["tokens", "details"])
@pytest.mark.parametrize("cluster", [1, 3, 16])
def test_the_kernels_that_draw_commit_as_the_cpu_does(cluster, outputs):
    vocab = 32_000
    gpu, cpu = (make_backend(vocab, device, **outputs) for device in ("cuda", "cpu"))
    workload = Workload(cluster, vocab)
    for turn, shape in enumerate([*SHAPES, "sample", "sample"] * 5):
        for slot in workload.rng.sample(range(16), 3):
            workload.admit(slot, gpu, cpu)
        inputs = workload.inputs(shape, requests=12) | dict(commit=turn % 5 != 0)
        inputs["logits"] = inputs["logits"][:, :vocab].contiguous()
        with forced_schedule(cluster):
            results = {backend: support.step(backend, **inputs) for backend in (gpu, cpu)}
        assert bits(results[gpu]) == bits(results[cpu])
        if not inputs["commit"]:
            for backend, result in results.items():
                backend.commit(inputs["slots"].to(backend.device), result.tokens, result.accept_length)
        assert gpu.positions.tolist() == cpu.positions.tolist()


@pytest.mark.parametrize("requests", [128, 129])
def test_a_step_commits_once_on_either_side_of_the_batch_that_needs_a_launch_for_it(requests, device):
    backend = make_backend(V, device, max_bs=requests, max_req_pool_size=requests)
    for slot in range(requests):
        backend.admit(slot, SamplingParams(temperature=0, presence_penalty=1))
    logits = torch.zeros(requests, V, dtype=torch.bfloat16, device=device)
    for position in range(3):  # each token is the least id that has not been committed
        assert backend.step(logits, torch.arange(requests, device=device)).tokens.tolist() == [position] * requests
    assert backend.positions[:requests].tolist() == [3] * requests


@pytest.mark.gpu
@pytest.mark.parametrize("cluster", [1, 16])
def test_a_slot_that_a_batch_names_twice_does_not_change_under_its_rows(cluster):
    vocab = 32_000
    backend = make_backend(vocab, "cuda", max_bs=128)
    for slot in range(2):
        backend.admit(slot, SamplingParams(temperature=0, presence_penalty=1))
    logits, slots = torch.zeros(128, vocab, dtype=torch.bfloat16).cuda(), torch.tensor([0] * 127 + [1]).cuda()
    with forced_schedule(cluster):
        for position in range(3):
            assert backend.step(logits, slots).tokens.tolist() == [0] * 127 + [position]

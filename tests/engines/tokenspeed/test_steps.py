"""However the engine schedules a request, it gets the tokens that a backend draws for it alone."""

from types import SimpleNamespace

import pytest
import torch
from tokenspeed.runtime.layers.logits_processor import LogitsProcessorOutput
from tokenspeed.runtime.sampling.sampling_batch_info import SamplingBatchInfo
from tokenspeed.runtime.sampling.tree_verify import TreeVerifyBatch
from torch.overrides import TorchFunctionMode

from tests.engines.tokenspeed import toy
from tests.engines.tokenspeed.engine import MAX_REQUESTS, Engine

PENALTIES = dict(temperature=0.7, repetition_penalty=1.05, frequency_penalty=0.1)
# Prompts, the engine's settings and further ones. There are more of them than slots.
REQUESTS = [
    ([100, 101, 102], dict(seed=1, **PENALTIES), {}),
    ([7, 103, 9] * 6, dict(seed=2, top_k=4, top_p=0.9, presence_penalty=0.5), {}),
    ([104, 105] * 5, dict(seed=3, temperature=0.8), dict(dry_multiplier=0.8, dry_allowed_length=1)),
    ([5] * 7, dict(seed=4, min_p=0.1), dict(xtc_probability=0.5, no_repeat_ngram_size=3)),
    ([106, 8], dict(temperature=0, frequency_penalty=0.2), {}),
]


def check_requests(engine, count):
    states = [engine.submit(ids, max_new_tokens=count, custom_params=more, **own) for ids, own, more in REQUESTS]
    engine.run()
    expected = [toy.expected_tokens(ids, count, **own, **more) for ids, own, more in REQUESTS]
    assert [state.output_ids for state in states] == expected


@pytest.mark.parametrize("overlap", [False, True], ids=["serial", "overlapped"])
@pytest.mark.parametrize("drafts", [None, "chain", "tree"])
def test_tokens_survive_chunks_drafts_and_retraction(drafts, overlap):
    mixed = drafts != "tree"  # the engine refuses both together
    # So few pages force retractions. With some other sizes, two prefills take them from each other for ever.
    engine = Engine(drafts=drafts, overlap=overlap, mixed=mixed, chunk=36, pages=24)
    check_requests(engine, 30)

    chunks = [
        (start, length, end)
        for op in engine.ops
        for start, length, end in zip(op.extend_prefix_lens, op.input_lengths, op.prefill_lengths, strict=False)
    ]
    assert any(start + length < end for start, length, end in chunks), "no prompt was cut into chunks"
    assert {end for *_, end in chunks} - {len(ids) for ids, *_ in REQUESTS}, "no request was retracted"
    assert mixed == any(0 < op.num_extends() < len(op.request_ids) for op in engine.ops)
    longest = max(result.output_lengths.max() for result in engine.results)
    assert longest == {None: 1, "chain": 4, "tree": 3}[drafts]


def test_a_request_that_reuses_an_id_and_a_slot_starts_afresh():
    engine = Engine()
    for _ in range(MAX_REQUESTS + 1):
        state = engine.submit([100, 101], request_id="again", max_new_tokens=5, seed=9, **PENALTIES)
        engine.run()
        assert state.output_ids == toy.expected_tokens([100, 101], 5, seed=9, **PENALTIES)


def decode(slot, width, input_id=-1):
    """The scheduler's op for one step of the request "remote"."""
    return SimpleNamespace(
        request_ids=["remote"],
        request_pool_indices=[slot],
        input_lengths=[width],
        decode_input_ids=[input_id],
        num_extends=lambda: 0,
        extend_prefix_lens=[],
        extend_replay_lens=[],
        prefill_lengths=[],
    )


@pytest.mark.parametrize("drafts", [None, "chain", "tree"])
def test_a_request_goes_on_from_a_prefill_on_another_node(drafts):
    # With no drafts yet, the engine repeats the first token in their place and keeps one token of the step.
    # Here that draft would be right.
    prompt, settings = [100, 101, 102], dict(temperature=1.5, frequency_penalty=0.1, top_k=8)
    seed = next(seed for seed in range(100) if len(set(toy.expected_tokens(prompt, 2, seed=seed, **settings))) == 1)
    expected = toy.expected_tokens(prompt, 12, seed=seed, **settings)

    engine = Engine(drafts=drafts)
    _, state = engine.receive(prompt, "remote", max_new_tokens=12, seed=seed, **settings)
    state.computed_length = len(prompt)
    engine.outputs.on_remote_prefill_done("remote", expected[0], 0, None)
    # It starts in one slot, moves to another, and comes back to find its old history there.
    for slot, steps in [(1, 2), (2, 1), (1, 12)]:
        engine.executor.runtime_states.valid_cache_lengths[slot] = len(prompt) + len(state.output_ids) - 1
        for step in range(steps):
            if not state.finished:
                op = decode(slot, engine.executor.config.output_length, -1 if step else state.output_ids[-1])
                engine.outputs.post_process_forward_op(op, engine.execute(op), is_prefill_instance=False)
    assert state.output_ids == expected


class NoReadingBack(TorchFunctionMode):
    """Fails at whatever would wait for a card, and so could not be captured in a graph."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name = function.__name__
        assert name not in ("item", "tolist", "cpu", "numpy", "nonzero", "__bool__", "__int__", "__index__"), name
        return function(*arguments, **keywords or {})


@pytest.mark.parametrize("drafts", ["chain", "tree"])
def test_a_graphs_padding_moves_nothing_and_no_step_reads_the_device(drafts):
    engine = Engine(drafts=drafts, enable_output_logprobs=True)
    backend, width = engine.executor.sampling_backend, engine.executor.config.output_length
    engine.receive([100, 101], "remote", seed=5, **PENALTIES)
    rows = engine.loop._gather_sampling_params(decode(3, width))

    # The engine pads with slot 0, or for some drafters with the one after the scheduler's last.
    batch = SamplingBatchInfo(req_pool_indices=torch.tensor([3, 0, 0, MAX_REQUESTS + 1]), device="cpu")
    parents = torch.tensor([toy.TREE] * 4, dtype=torch.int32)
    tree = TreeVerifyBatch(parents, depths=None) if drafts == "tree" else None
    ids = [100, 101]
    for _ in range(6):
        logits = torch.full((4 * width, toy.VOCAB), torch.nan)
        logits[0] = toy.logits_after(ids[-1], len(ids) - 1)
        with NoReadingBack():
            backend.prepare_step(["remote"], [3], rows, width)
            candidates = torch.ones(4, width, dtype=torch.int32)
            tokens, lengths = backend.verify(LogitsProcessorOutput(logits), batch, candidates, tree=tree)
        assert lengths.tolist() == [1] * 4 and tokens.min() >= 0 and not backend.statuses.any()
        assert tree is None or backend.accepted_path(4, width).tolist() == [[0, -1, -1, -1, -1]] * 4
        ids.append(tokens[0].item())
    assert ids[2:] == toy.expected_tokens([100, 101], 6, seed=5, **PENALTIES)


@pytest.mark.parametrize("drafts", [None, "chain"])
def test_a_grammar_holds_beside_a_free_request_and_counts_in_logprobs(drafts):
    engine = Engine(drafts=drafts, mixed=True, grammar_backend="xgrammar", enable_output_logprobs=True)
    tokenizer = engine.handler.tokenizer
    free = engine.submit([100, 101], max_new_tokens=8, seed=1)
    bound = engine.submit([102], request=dict(return_logprob=True), max_new_tokens=8, seed=2, regex="[0-9]{20}")
    engine.run()

    digits = tokenizer.convert_tokens_to_ids(list("0123456789"))
    assert free.output_ids == toy.expected_tokens([100, 101], 8, seed=1)
    assert bound.output_ids == toy.expected_tokens([102], 8, seed=2, allowed_token_ids=digits)
    assert bound.output_token_logprobs_val == logprobs_of([102], bound.output_ids, digits)


def logprobs_of(prompt, output, allowed=slice(None)):
    """As the engine defines them: torch's log-softmax in float32, after the mask and before all else."""
    ids = prompt + output
    mask = torch.full((toy.VOCAB,), -torch.inf)
    mask[allowed] = 0
    rows = [toy.logits_after(ids[place], place) + mask for place in range(len(prompt) - 1, len(ids) - 1)]
    return [row.log_softmax(0)[token].item() for row, token in zip(rows, output, strict=True)]


@pytest.mark.parametrize("drafts", [None, "chain", "tree"])
def test_logprobs_are_the_models_own(drafts):
    engine = Engine(drafts=drafts, enable_output_logprobs=True)
    state = engine.submit([100, 101], request=dict(return_logprob=True), max_new_tokens=20, seed=1, **PENALTIES)
    engine.run()
    assert state.output_token_logprobs_val == logprobs_of([100, 101], state.output_ids)

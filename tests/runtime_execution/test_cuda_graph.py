from dataclasses import replace

import pytest
import torch

from tests.runtime_execution.models import (
    PROMPTS,
    complete,
    drafter_options,
    mixed_params,
    new_runner,
    tiny_model,
    tokens_of,
)
from tokendraw_config import SamplingBackendConfig, SamplingParams
from tokendraw_execution import Batch, CudaGraphWrapper, ForwardContext, ForwardMode

SINK = 9
DRAFTERS = ["none", "lookup", "model"]


def context(bs, mode=ForwardMode.DECODE, **fields):
    shape = {"bs": bs, "num_extends": 0, "input_num_tokens": 2 * bs}
    return ForwardContext(attn_backend=None, token_to_kv_pool=None, forward_mode=mode, **shape, **fields)


class Rerun:
    """Stands in for a graph on the CPU: it runs the step again on the static buffers."""

    def __init__(self, wrapper, ctx, bs):
        self.run = lambda: wrapper.step(replace(ctx, bs=bs), wrapper.input_buffers.batch(bs))
        self.outputs = {}

    def replay(self):
        self.outputs.update(self.run())


def echo(ctx, batch):
    """Shows each request the size and the last slot of the batch that the step really saw."""
    mask = torch.full_like(batch.input_ids, -1) if batch.vocab_mask is None else batch.vocab_mask.view(ctx.bs, -1)
    return {
        "sum": batch.input_ids + batch.positions,
        "mask": mask.clone(),
        "bs": torch.full_like(batch.slots, ctx.bs),
        "last_slot": batch.slots[-1:].repeat(ctx.bs),
    }


def captured(device="cpu", **options):
    config = SamplingBackendConfig(vocab_size=64, max_bs=8, max_req_pool_size=SINK, device=device)
    wrapper = CudaGraphWrapper(echo, config, max_tokens_per_req=2, capture_bs=[4, 2], **options)
    wrapper.capture(context(1))
    if device == "cpu":
        reruns = {bs: Rerun(wrapper, context(bs), bs) for bs in wrapper.capture_bs}
        wrapper.graphs, wrapper.disable = {bs: (rerun, rerun.outputs) for bs, rerun in reruns.items()}, False
    return wrapper


def batch_of(bs, device, mask=None):
    ids = torch.arange(2 * bs, device=device).view(bs, 2)
    return Batch(torch.arange(bs, device=device), ids, 10 * ids, mask)


@pytest.mark.parametrize(("max_bs", "sizes"), [(1, [1]), (4, [1, 2, 4]), (11, [1, 2, 4, 8, 11])])
def test_the_default_sizes_reach_the_largest_batch_and_the_cpu_captures_none(max_bs, sizes):
    wrapper = CudaGraphWrapper(echo, SamplingBackendConfig(vocab_size=64, max_bs=max_bs, max_req_pool_size=SINK))
    wrapper.capture(context(1))
    assert wrapper.capture_bs == sizes
    assert not wrapper.can_run(1, context(1))


def test_a_batch_is_padded_with_the_sink_unless_no_graph_fits(device):
    wrapper = captured(device)
    for bs, mode, seen in [
        (4, ForwardMode.DECODE, (4, 3)),
        (3, ForwardMode.DECODE, (4, SINK)),
        (1, ForwardMode.DECODE, (2, SINK)),
        (5, ForwardMode.DECODE, (5, 4)),
        (3, ForwardMode.EXTEND, (3, 2)),
    ]:
        batch = batch_of(bs, device)
        outputs = wrapper(context(bs, mode), batch)
        assert torch.equal(outputs["sum"], 11 * batch.input_ids)
        assert (outputs["bs"][0].item(), outputs["last_slot"][0].item()) == seen


def test_a_mask_holds_for_one_step_and_bans_the_words_it_lacks(device):
    wrapper, short = captured(device), torch.tensor([[5], [6]], dtype=torch.int32, device=device)
    assert wrapper(context(1), batch_of(1, device, short))["mask"].tolist() == [[5, 0, 6, 0]]
    assert wrapper(context(1), batch_of(1, device))["mask"].tolist() == [[-1] * 4]


def test_an_idle_rank_replays_the_busiest_ranks_graph(device):
    wrapper = captured(device, dp_size=2)
    idle = context(0, ForwardMode.IDLE, global_num_tokens=[0, 6], all_decode_or_idle=True)
    assert len(wrapper(idle, batch_of(0, device))["sum"]) == 0
    assert wrapper.graphs[4][1]["last_slot"].tolist() == [SINK] * 4
    assert wrapper.padded_bs(0, idle) == 4
    assert not wrapper.can_run(0, replace(idle, global_num_tokens=[0, 10]))
    assert not wrapper.can_run(1, context(1, global_num_tokens=[2, 6], all_decode_or_idle=False))


def test_without_padding_only_captured_sizes_replay():
    wrapper = captured(disable_padding=True)
    assert [bs for bs in range(1, 6) if wrapper.can_run(bs, context(bs))] == [2, 4]


def test_bad_shapes_are_refused():
    wrapper, batch = captured(), batch_of(2, "cpu")
    with pytest.raises(ValueError, match=r"shape \(2, 1\); the graph needs \(2, 2\)"):
        wrapper(context(2), replace(batch, input_ids=batch.input_ids[:, :1]))
    with pytest.raises(ValueError, match="capture_bs"):
        CudaGraphWrapper(echo, wrapper.config, capture_bs=[9])


@pytest.mark.gpu
@pytest.mark.parametrize("drafter", DRAFTERS)
@pytest.mark.parametrize(("model_type", "dtype"), [("llama", torch.bfloat16), ("gpt2", torch.float32)])
def test_replay_equals_eager_at_the_same_shapes(model_type, dtype, drafter, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    model = tiny_model(model_type, "cuda", dtype=dtype)
    options = drafter_options(drafter, "cuda", model_type=model_type, dtype=dtype) | {"max_batch_size": 2}

    eager = complete(new_runner(model, cuda_graphs=False, logprobs=3, **options))
    assert not replays
    replayed = complete(new_runner(model, logprobs=3, **options))
    assert replays
    assert list(map(vars, replayed)) == list(map(vars, eager))


@pytest.mark.gpu
@pytest.mark.parametrize("drafter", DRAFTERS)
@pytest.mark.parametrize("cuda_graphs", [True, False])
def test_no_step_syncs(cuda_graphs, drafter):
    runner = new_runner(tiny_model(device="cuda"), cuda_graphs=cuda_graphs, **drafter_options(drafter, "cuda"))
    expected = complete(runner, max_tokens=6)
    torch.cuda.set_sync_debug_mode("error")
    try:
        completions = complete(runner, max_tokens=6)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert tokens_of(completions) == tokens_of(expected)


@pytest.mark.gpu
def test_capturing_changes_no_live_request():
    model = tiny_model(device="cuda")
    runner = new_runner(model)
    completions = [runner.submit(PROMPTS[index], mixed_params(index), max_tokens=16) for index in range(4)]
    for _ in range(3):
        runner.step()
    decoder = runner._decoder
    decoder.graphs.capture(decoder._attention.context(ForwardMode.DECODE, 1, 1))
    runner.run()
    assert tokens_of(completions) == tokens_of(complete(new_runner(model), PROMPTS[:4]))


@pytest.mark.gpu
@pytest.mark.parametrize("drafter", ["none", "model"])
def test_the_flashinfer_backend_replays_the_same_greedy_tokens(drafter):
    pytest.importorskip("flashinfer.sampling")
    model, greedy = tiny_model(device="cuda"), SamplingParams(temperature=0)
    runner = new_runner(model, backend="flashinfer", **drafter_options(drafter, "cuda"))
    assert tokens_of(complete(runner, params=greedy)) == tokens_of(complete(new_runner(model), params=greedy))

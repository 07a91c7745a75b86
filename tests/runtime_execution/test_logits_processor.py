from types import SimpleNamespace

import pytest
import torch

from tokendraw_config import DpSamplingRuntimeConfig, DpSamplingTopology, LogitsLayoutPlan
from tokendraw_execution import ForwardMode, LogitsMetadata, LogitsProcessor

DECODE = LogitsMetadata(ForwardMode.DECODE)
GROUP = (0, 1, 2)


def identity_head(width):
    return SimpleNamespace(weight=torch.eye(width))


def replicated_runtime(rank):
    topology = DpSamplingTopology(tp_rank=rank, tp_size=3, tp_group=GROUP, skip_all_gather=True)
    return DpSamplingRuntimeConfig(
        enabled=True, num_tokens_per_req=2, vocab_size=6, max_bucket_bs=9, min_bs=4, topology=topology, device="cpu"
    )


def replicated_processor(rank):
    config = SimpleNamespace(vocab_size=4)
    processor = LogitsProcessor(config, skip_all_gather=True, tp_rank=rank, tp_size=3, tp_group=GROUP)
    processor.configure_dp_logits_layout(replicated_runtime(rank))
    return processor


def test_a_prefill_gives_the_last_row_of_each_packed_prompt():
    hidden = torch.randn(9, 4)
    metadata = LogitsMetadata(ForwardMode.EXTEND, torch.tensor([3, 1, 5]))
    output = LogitsProcessor(SimpleNamespace(vocab_size=4))(hidden, identity_head(4), metadata)
    assert torch.equal(output.next_token_logits, hidden[[2, 3, 8]])


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({"logit_scale": 0.25}, lambda x: x / 4),
        ({"logits_scaling": 8.0}, lambda x: x / 8),
        ({"final_logit_softcapping": 3.0}, lambda x: 3 * torch.tanh(x / 3)),
        ({"logit_scale": 2.0, "final_logit_softcapping": 3.0}, lambda x: 3 * torch.tanh(2 * x / 3)),
        ({"logit_scale": None, "final_logit_softcapping": None}, lambda x: x),
    ],
)
def test_bias_then_scale_then_cap(fields, rule):
    head, hidden = torch.nn.Linear(4, 5), 10 * torch.randn(3, 4)
    output = LogitsProcessor(SimpleNamespace(vocab_size=5, **fields))(hidden, head, DECODE)
    torch.testing.assert_close(output.next_token_logits, rule(head(hidden)))


def test_padded_columns_are_cut_off():
    hidden = torch.randn(2, 8)
    output = LogitsProcessor(SimpleNamespace(vocab_size=5))(hidden, identity_head(8), DECODE)
    assert torch.equal(output.next_token_logits, hidden[:, :5])


def test_a_replicated_head_gives_each_rank_its_requests_without_a_process_group():
    hidden = torch.randn(4 * 2, 4)
    outputs = [replicated_processor(rank)(hidden, identity_head(4), DECODE) for rank in GROUP]
    plan = LogitsLayoutPlan(effective_bs=4, bucket_bs=6, tp_size=3, num_tokens_per_req=2)
    assert [output.logits_layout_plan for output in outputs] == [plan] * 3
    shares = torch.stack([output.next_token_logits for output in outputs])
    assert torch.equal(shares, torch.cat([hidden, torch.zeros(4, 4)]).view(3, 4, 4))


@pytest.mark.parametrize(
    ("rows", "metadata"),
    [
        (6, DECODE),
        (0, LogitsMetadata(ForwardMode.IDLE)),
        (8, LogitsMetadata(ForwardMode.EXTEND, torch.ones(8, dtype=torch.int64))),
    ],
)
def test_only_a_large_enough_decode_batch_is_planned(rows, metadata):
    hidden = torch.randn(rows, 4)
    output = replicated_processor(1)(hidden, identity_head(4), metadata)
    assert output.logits_layout_plan is None
    assert torch.equal(output.next_token_logits, hidden)


def test_bad_set_ups_are_refused():
    config, head = SimpleNamespace(vocab_size=4), identity_head(4)
    with pytest.raises(ValueError, match="tp_rank is 2"):
        LogitsProcessor(config, tp_rank=2, tp_size=2, tp_group=(0, 1))
    with pytest.raises(ValueError, match="tp_group is None"):
        LogitsProcessor(config, tp_size=2)
    with pytest.raises(ValueError, match="the runtime's"):
        LogitsProcessor(config, tp_size=3, tp_group=GROUP).configure_dp_logits_layout(replicated_runtime(0))
    with pytest.raises(ValueError, match="7 rows.*2 per request"):
        replicated_processor(0)(torch.randn(7, 4), head, DECODE)
    with pytest.raises(ValueError, match="gives 3 logits"):
        LogitsProcessor(config)(torch.randn(1, 3), identity_head(3), DECODE)
    with pytest.raises(ValueError, match="extend_seq_lens"):
        LogitsProcessor(config)(torch.randn(1, 4), head, LogitsMetadata(ForwardMode.EXTEND))

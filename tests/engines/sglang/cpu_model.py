"""A plug-in for the tests alone: what the model lacks on a plain CPU, and NaN logits on demand. It samples nothing."""

from types import SimpleNamespace
from unittest import mock

import torch

NAN_FROM_LENGTH = 200  # a request with this many tokens in the cache gets NaN logits


def register():
    from sglang.srt.arg_groups.choices import DETERMINISTIC_ATTENTION_BACKEND_CHOICES, DRAFT_ATTENTION_BACKEND_CHOICES
    from sglang.srt.environ import envs
    from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend
    from sglang.srt.managers import scheduler
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    scheduler.TEST_RETRACT = envs.SGLANG_TEST_RETRACT.get()  # a forked engine read it before it was set
    TorchNativeAttnBackend.get_cpu_graph_seq_len_fill_value = lambda backend: 1  # DP attention pads with it
    # Deterministic mode and DFLASH were written for accelerators alone.
    DETERMINISTIC_ATTENTION_BACKEND_CHOICES.append("torch_native")
    DRAFT_ATTENTION_BACKEND_CHOICES.append("torch_native")
    torch.Tensor.record_stream = lambda tensor, stream: None

    attention = "layers.attention.torch_native_backend.TorchNativeAttnBackend"
    for name, hook in {
        f"{attention}.forward_extend": _attend,
        f"{attention}.forward_decode": _attend,
        "speculative.draft_utils.DraftBackendFactory.create_decode_backend": _draft_steps_backend,
        "speculative.draft_utils.DraftBackendFactory.create_draft_extend_backend": _draft_extend_backend,
        "model_executor.model_runner.ModelRunner.forward": _run_model,
        "model_executor.model_runner.ModelRunner.maybe_enable_batch_invariant_mode": lambda original, runner: None,
        "arg_groups.speculative_hook._handle_dflash": _allow_on_cpu,
    }.items():
        HookRegistry.register(f"sglang.srt.{name}", hook, HookType.AROUND)


def _attend(original, backend, queries, keys, values, layer, batch, *more, **keywords):
    if getattr(backend, "is_drafters", False):  # the tests' drafters have no use for attention
        return torch.zeros_like(queries)
    if not batch.forward_mode.is_target_verify():
        return original(backend, queries, keys, values, layer, batch, *more, **keywords)

    cache = backend.kv_layers.read(layer.layer_id)
    for buffer, new in ((cache.key(), keys), (cache.value(), values)):
        buffer[batch.out_cache_loc] = new.reshape(len(new), *buffer.shape[1:])
    width = batch.spec_info.draft_token_num
    if (trees := batch.spec_info.custom_mask) is None:
        ancestors = torch.ones(batch.batch_size, width, width).tril()
    else:
        ancestors = trees[: batch.batch_size * width * width].view(-1, width, width)
    heads = queries.reshape(batch.batch_size, width, layer.tp_q_head_num, -1)
    outputs = []
    for request, length in enumerate(batch.seq_lens.tolist()):
        locations = backend.req_to_token_pool.req_to_token[batch.req_pool_indices[request], : length + width]
        is_visible = torch.nn.functional.pad(ancestors[request].bool(), (length, 0), value=True)
        by_head = [part.movedim(1, 0) for part in (heads[request], cache.key()[locations], cache.value()[locations])]
        attended = torch.nn.functional.scaled_dot_product_attention(
            *by_head, attn_mask=is_visible, scale=layer.scaling, enable_gqa=True
        )
        outputs.append(attended.movedim(0, 1))
    return torch.cat(outputs).flatten(1)


def _draft_extend_backend(_original, factory):
    return factory.draft_model_runner.attn_backend


def _draft_steps_backend(original, factory):
    steps = [_draft_extend_backend(original, factory)] * factory.speculative_num_steps
    return SimpleNamespace(attn_backends=steps, init_forward_metadata=lambda batch: None)


def _allow_on_cpu(original, server_args):
    """DFLASH asks whether the platform is one that it was written for."""
    with mock.patch("sglang.srt.arg_groups.speculative_hook.current_platform"):
        original(server_args)


def _run_model(original, runner, batch, *more, **keywords):
    runner.attn_backend.is_drafters = runner.is_draft_worker
    output = original(runner, batch, *more, **keywords)
    logits = getattr(output.logits_output, "next_token_logits", None)
    if logits is not None and len(logits) and not runner.is_draft_worker:
        is_long = batch.seq_lens[: batch.batch_size] >= NAN_FROM_LENGTH
        logits[is_long.repeat_interleave(len(logits) // len(is_long)), 3] = torch.nan
    return output

"""What vLLM's wheel for CUDA lacks to run on a CPU. vLLM loads this as a plug-in, and none of it samples."""

import os

import torch


def register():
    from vllm import _cpu_ops

    _cpu_ops.cpu_attn_reshape_and_cache = _cache
    _cpu_ops.cpu_attention_with_kv_cache = _attend
    _cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    torch.ops._C.init_cpu_memory_env = lambda _: None
    _keep_masks_boolean()
    _allow_overlapped_scheduling()
    if os.environ.get("TEST_STOCK_SAMPLER"):
        _sort_for_top_k_and_top_p()


def _cache(keys, values, key_cache, value_cache, places, *_, **__):
    """The caches are [blocks, heads, tokens in a block, head size]. A negative place is padding."""
    for token, place in enumerate(places.tolist()):
        if place >= 0:
            block, offset = divmod(place, key_cache.shape[2])
            key_cache[block, :, offset], value_cache[block, :, offset] = keys[token], values[token]


def _attend(*, query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, scale, **_):
    bounds = query_start_loc.tolist()
    for first, end, length, blocks in zip(bounds, bounds[1:], seq_lens.tolist(), block_table.long(), strict=False):
        if first == end:
            continue
        past = torch.arange(length)
        where = (blocks[past // key_cache.shape[2]], slice(None), past % key_cache.shape[2])
        heads_first = (each.transpose(0, 1) for each in (query[first:end], key_cache[where], value_cache[where]))
        is_visible = past <= past[first - end :, None]
        attended = torch.nn.functional.scaled_dot_product_attention(
            *heads_first, attn_mask=is_visible, scale=scale, enable_gqa=True
        )
        output[first:end] = attended.transpose(0, 1)


def _keep_masks_boolean():
    """Triton's interpreter turns a scalar mask into integers when it broadcasts it, and then misreads them."""
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    def repair(name, place):
        original = getattr(InterpreterBuilder, name)

        def repaired(builder, *args):
            mask = TensorHandle(args[place].data != 0, args[place].dtype)
            return original(builder, *args[:place], mask, *args[place + 1 :])

        setattr(InterpreterBuilder, name, repaired)

    repair("create_masked_load", 1)
    repair("create_masked_store", 2)


def _allow_overlapped_scheduling():
    """The CPU's platform switches it off, having nothing to overlap with. It is the default on a GPU."""
    from vllm.platforms.cpu import CpuPlatform

    original = CpuPlatform.check_and_update_config

    def keeping_the_choice(config):
        chosen = config.scheduler_config.async_scheduling
        original(config)
        config.scheduler_config.async_scheduling = chosen

    CpuPlatform.check_and_update_config = staticmethod(keeping_the_choice)


def _sort_for_top_k_and_top_p():
    """The interpreter cannot run the kernel that vLLM's own sampler warms up."""
    from vllm.v1.sample.ops import topk_topp_sampler as filters

    filters.apply_top_k_top_p_triton = lambda logits, k, p, *_, **__: filters.apply_top_k_top_p_pytorch(logits, k, p)

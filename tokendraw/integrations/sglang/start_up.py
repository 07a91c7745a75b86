"""What is settled as a server starts: which of its options are refused, and how large a backend it needs."""

from collections.abc import Iterator
from typing import Any

from sglang.srt.arg_groups.choices import BUILT_IN_SAMPLING_BACKENDS
from sglang.srt.configs.model_config import is_unlimited_ocr_v2
from sglang.srt.environ import envs
from sglang.srt.runtime_context import get_schedule, max_speculative_num_draft_tokens
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

from tokendraw.integrations.plugin import PluginError
from tokendraw_config import SamplingBackendConfig
from tokendraw_config.limits import MAX_DRAFT_TOKENS
from tokendraw_sampling import create_backend

# All but DFLASH share one function that accepts drafts.
_ALGORITHMS = ("NONE", "NGRAM", "EAGLE", "EAGLE3", "FROZEN_KV_MTP", "STANDALONE", "DFLASH")
# The most requests that SGLang runs at once, unless it is told a number.
_DEFAULT_MOST_REQUESTS = 4096


def check_options(options: Any) -> None:
    """`options` is a resolved view of the server's arguments."""
    if reasons := list(_refusals(options)):
        raise PluginError(f"{'; '.join(reasons)}. Start without that, or unset TOKENDRAW_PLUGIN")


def _refusals(options: Any) -> Iterator[str]:
    if options.device.partition(":")[0] not in ("cpu", "cuda"):
        yield f"--device {options.device} is neither CUDA nor the CPU"
    if options.use_ray:
        yield "--use-ray starts schedulers that load no plug-in"
    if options.sampling_backend and options.sampling_backend not in BUILT_IN_SAMPLING_BACKENDS:
        yield f"--sampling-backend {options.sampling_backend} would never be called"
    if options.enable_watermark:
        yield "--enable-watermark draws tokens in a way of its own"
    if options.dllm_algorithm is not None:
        yield "--dllm-algorithm picks tokens without the sampler"
    if options.rl_on_policy_target is not None:
        yield "--rl-on-policy-target draws from logits that it rounds as a trainer does"
    if options.speculative_algorithm is not None:
        yield from _speculation_refusals(options)


def _speculation_refusals(options: Any) -> Iterator[str]:
    algorithm = SpeculativeAlgorithm.from_string(options.speculative_algorithm)
    if algorithm.name not in _ALGORITHMS:
        yield f"--speculative-algorithm {options.speculative_algorithm} verifies drafts in a way of its own"
    if algorithm.is_dflash() and envs.SGLANG_RAGGED_VERIFY_MODE.get() != "static":
        yield "SGLANG_RAGGED_VERIFY_MODE cuts drafts short in a way of its own"
    if (options.speculative_num_draft_tokens or 0) > MAX_DRAFT_TOKENS:
        yield f"--speculative-num-draft-tokens is above {MAX_DRAFT_TOKENS}"
    if (options.speculative_accept_threshold_single, options.speculative_accept_threshold_acc) != (1, 1):
        yield "--speculative-accept-threshold-single or -acc would accept drafts that the model did not draw"
    if envs.SGLANG_SIMULATE_ACC_LEN.get() > 0:
        yield "SGLANG_SIMULATE_ACC_LEN would accept drafts that the model did not draw"
    if options.speculative_use_block_verification:
        yield "--speculative-use-block-verification would make a seed's tokens depend on the drafts"
    if options.speculative_use_rejection_sampling and options.enable_multi_layer_eagle:
        yield "--speculative-use-rejection-sampling makes multi-layer EAGLE draft with noise that cannot be shared"
    if options.pp_size > 1:
        yield "speculation with --pp-size leaves no way to end a request whose logits are NaN"


def check_model(model_config: Any) -> None:
    if is_unlimited_ocr_v2(model_config.hf_config):
        raise PluginError("this model's runtime writes output tokens without the sampler; unset TOKENDRAW_PLUGIN")


def check_drafter(draft_worker: Any) -> None:
    if getattr(draft_worker, "has_bound_runtime", False):
        raise PluginError(
            "DFLASH's megakernel accepts drafts in a way of its own; turn it off, or unset TOKENDRAW_PLUGIN"
        )


def backend_config(model_config: Any, slots: int = 1, device: Any = "cpu") -> SamplingBackendConfig:
    columns = max_speculative_num_draft_tokens() or 1
    return SamplingBackendConfig(
        vocab_size=model_config.vocab_size,
        max_bs=slots,
        max_req_pool_size=slots,
        device=device,
        max_draft_tokens_per_req=columns,
        # A request's last step may run past its end, and with overlapped scheduling so may one more.
        max_history=model_config.context_len + 2 * columns,
        filter_order="joint",
    )


def memory_left_for_cache(available: int, configurator: Any) -> int:
    """Takes the backend's slots out of the KV cache's bytes. Their number depends on the cache, so this is a bound."""
    requests = get_schedule().max_running_requests
    slots = requests // configurator.attn_dp_size if requests else _DEFAULT_MOST_REQUESTS
    slots += 1 + (configurator._req_pool_pre_alloc_size() or 0)  # for padding, and for requests in transfer
    needed = slots * create_backend(backend_config(configurator.model_config)).nbytes
    if needed >= available:
        raise PluginError(
            f"{slots} request slots take {needed / 2**30:.1f} GiB, which leaves no memory for the KV cache; "
            "lower --max-running-requests"
        )
    return available - needed

"""The rules that decide whether Batch-DP is on and how much room it needs."""

from tokendraw_config import checks
from tokendraw_config.dp_records import (
    DpSamplingRuntimeConfig,
    DpSamplingRuntimeLimits,
    DpSamplingSupport,
    DpSamplingTopology,
    round_up,
)


def resolve_dp_sampling_support(
    *, requested: bool, drafter_available: bool, backend_supports_verify: bool, topology: DpSamplingTopology
) -> DpSamplingSupport:
    """Enable Batch-DP if it is requested. Requesting it of a set-up that cannot run it is a `RuntimeError`."""
    supported = drafter_available and backend_supports_verify and topology.tp_size > 1 and topology.tp_group_set
    if requested and not supported:
        raise RuntimeError(
            "Batch-DP needs a drafter, a backend that can verify, more than one rank and a group, but "
            f"drafter_available={drafter_available}, backend_supports_dp_verify={backend_supports_verify}, "
            f"tp_size={topology.tp_size}, tp_group_set={topology.tp_group_set}"
        )
    return DpSamplingSupport(
        requested=requested,
        enabled=requested and supported,
        infra_supports=supported,
        drafter_available=drafter_available,
        backend_supports_verify=backend_supports_verify,
        tp_size=topology.tp_size,
        tp_group_set=topology.tp_group_set,
    )


def validate_dp_sampling_lm_head_vocab(
    *, lm_head_rows: int, vocab_size: int, tp_size: int, skip_all_gather: bool, tie_word_embeddings: bool
) -> None:
    """Raise a `RuntimeError` if the head is said to be replicated but holds only part of the vocabulary."""
    if skip_all_gather and lm_head_rows < vocab_size:
        hint = " A head tied to a sharded embedding is sharded too." if tie_word_embeddings else ""
        raise RuntimeError(
            f"skip_all_gather needs a replicated/full-vocab LM head, but lm_head_rows={lm_head_rows} is less than "
            f"vocab_size={vocab_size} (tp_size={tp_size}, tie_word_embeddings={tie_word_embeddings}).{hint}"
        )


def resolve_dp_sampling_runtime(
    *, support: DpSamplingSupport, lm_head_rows: int, topology: DpSamplingTopology, limits: DpSamplingRuntimeLimits
) -> DpSamplingRuntimeConfig:
    """Size Batch-DP for an LM head of which this rank holds `lm_head_rows` rows."""
    if not support.enabled:
        return DpSamplingRuntimeConfig(
            num_tokens_per_req=limits.num_tokens_per_req, topology=topology, device=limits.device
        )
    tp_size = topology.tp_size
    validate_dp_sampling_lm_head_vocab(
        lm_head_rows=lm_head_rows,
        vocab_size=limits.runtime_vocab_size,
        tp_size=tp_size,
        skip_all_gather=topology.skip_all_gather,
        tie_word_embeddings=topology.tie_word_embeddings,
    )
    width = lm_head_rows if topology.skip_all_gather else lm_head_rows * tp_size
    min_bs = 2 * tp_size if limits.configured_min_bs is None else limits.configured_min_bs
    return DpSamplingRuntimeConfig(
        enabled=True,
        vocab_size=round_up(width, tp_size),
        max_bucket_bs=round_up(limits.max_num_seqs // max(limits.data_parallel_size, 1), tp_size),
        min_bs=checks.integer("configured_min_bs", min_bs, low=1),
        num_tokens_per_req=limits.num_tokens_per_req,
        topology=topology,
        device=limits.device,
    )

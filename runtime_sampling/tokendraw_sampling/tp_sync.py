"""Ordinary tensor parallelism: every rank draws the whole batch, and the first rank's results stand."""

import torch.distributed as dist

from tokendraw_config import SamplingBackendConfig
from tokendraw_kernel import SamplingResult
from tokendraw_sampling.agreement import agreement
from tokendraw_sampling.packing import pack, unpack
from tokendraw_sampling.process_groups import process_group_manager

_FIELDS_THAT_SHAPE_RESULTS = ("vocab_size", "enable_output_logprobs", "num_top_logprobs", "logprobs_mode", "max_kept")


class TpSync:
    """Keeps ranks on the same tokens even where their logits differ in the last bit. One broadcast a step."""

    def __init__(self, config: SamplingBackendConfig) -> None:
        self._ranks = config.tp_group if config.enable_tp_sync and config.tp_group else ()
        self._unconfirmed = {name: getattr(config, name) for name in _FIELDS_THAT_SHAPE_RESULTS}

    def __call__(self, result: SamplingResult) -> SamplingResult:
        if len(self._ranks) < 2:
            return result
        if self._unconfirmed:  # at the first step, because a backend may be made before its group is
            with agreement(self._ranks) as facts:
                facts.update(self._unconfirmed)
            self._unconfirmed = {}
        packed = pack(result)
        if len(packed):
            dist.broadcast(packed, src=self._ranks[0], group=process_group_manager.get_process_group(self._ranks))
        return unpack(packed, like=result)

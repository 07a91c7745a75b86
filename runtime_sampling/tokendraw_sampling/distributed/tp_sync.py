"""Ordinary tensor parallelism: every rank draws the whole batch, and the first rank's results stand."""

import torch.distributed as dist

from tokendraw_config import SamplingBackendConfig
from tokendraw_kernel import SamplingResult
from tokendraw_sampling.distributed.agreement import agreement, backend_facts
from tokendraw_sampling.distributed.packing import pack, unpack
from tokendraw_sampling.distributed.process_groups import process_group_manager, ranks_of


class TpSync:
    """Keeps ranks on the same tokens even where their logits differ in the last bit. One broadcast a step."""

    def __init__(self, config: SamplingBackendConfig, backend_name: str) -> None:
        self._group, ranks = config.tp_group or (), ranks_of(config.tp_group)
        self._ranks = ranks if config.enable_tp_sync and len(ranks) > 1 else ()
        self._unconfirmed = backend_facts(config, backend_name) if self._ranks else {}

    @property
    def is_on(self) -> bool:
        return bool(self._ranks)

    def confirm_setup(self) -> None:
        """Compare configs, once. It waits for the first step, because a backend may be made before its group is."""
        if not self._unconfirmed:
            return
        try:
            with agreement(self._group) as facts:
                facts.update(self._unconfirmed)
        except RuntimeError as error:
            raise RuntimeError(
                f"enable_tp_sync needs all of ranks {self._ranks} to have it on and to take this step: {error}"
            ) from error
        self._unconfirmed = {}

    def __call__(self, result: SamplingResult) -> SamplingResult:
        if not self._ranks:
            return result
        packed = pack(result)
        if len(packed):
            dist.broadcast(packed, src=self._ranks[0], group=process_group_manager.get_process_group(self._group))
        return unpack(packed, like=result)

"""The request pool: each slot's settings, seed, position and history, on the device."""

import hashlib
import operator
from collections.abc import Collection, Iterable

import torch

from tokendraw_config import SamplingBackendConfig, SamplingParams
from tokendraw_kernel import RequestState, current_platform


class RequestPool:
    """Checks requests on the host, so that only valid ones reach the tensors that the kernel trusts."""

    def __init__(self, config: SamplingBackendConfig, *, history: bool) -> None:
        device = torch.device(config.device)
        if device.type not in ("cpu", "cuda"):
            raise ValueError(f"device must be the CPU or a CUDA device, got {config.device!r}")
        if device.type == "cuda" and not current_platform().is_nvidia:
            raise RuntimeError(f"cannot use device {device}: {current_platform().problem}; pass device='cpu'")
        with torch.inference_mode(False):  # so that `admit` may write to the pool outside inference mode
            self.state = RequestState(config.max_req_pool_size, config.vocab_size, device, history=history)
        self._config = config
        self._admissions = 0

    def admit(self, slot: int, params: SamplingParams, prompt_ids: Iterable[int], output_ids: Iterable[int]) -> int:
        """Reset `slot` for a request and return its seed, or raise and change nothing."""
        slot = self._checked_slot(slot)
        prompt, output = _host_ids("prompt_ids", prompt_ids), _host_ids("output_ids", output_ids)
        self._check_in_vocabulary(
            prompt_ids=prompt,
            output_ids=output,
            logit_bias=params.logit_bias,
            allowed_token_ids=params.allowed_token_ids,
            banned_token_ids=params.banned_token_ids,
            stop_token_ids=params.stop_token_ids,
        )
        seed = self._next_seed() if params.seed is None else params.seed
        self.state.reset(
            slot,
            temperature=params.temperature,
            top_k=params.top_k,
            top_p=params.top_p,
            min_p=params.min_p,
            seed=seed,
            repetition_penalty=params.repetition_penalty,
            frequency_penalty=params.frequency_penalty,
            presence_penalty=params.presence_penalty,
            logit_bias=params.logit_bias,
            allowed_token_ids=params.allowed_token_ids,
            banned_token_ids=params.banned_token_ids,
            min_tokens=params.min_tokens,
            stop_token_ids=params.stop_token_ids,
            prompt_ids=prompt,
            output_ids=output,
        )
        self._admissions += 1
        return seed

    def _next_seed(self) -> int:
        """The same on every rank. 63 bits, so that it reads back unchanged from an int64 tensor."""
        digest = hashlib.blake2b(f"{self._config.random_seed % 2**64}:{self._admissions}".encode(), digest_size=8)
        return int.from_bytes(digest.digest()) >> 1

    def _checked_slot(self, slot: int) -> int:
        if isinstance(slot, bool) or not hasattr(slot, "__index__"):
            raise TypeError(f"slot must be an integer, got {slot!r}")
        slot, size = operator.index(slot), self._config.max_req_pool_size
        if not 0 <= slot < size:
            raise ValueError(f"slot must be from 0 to {size - 1} (max_req_pool_size={size}), got {slot}")
        return slot

    def _check_in_vocabulary(self, **lists: Collection[int] | None) -> None:
        size = self._config.vocab_size
        for name, ids in lists.items():
            for extreme in (min(ids), max(ids)) if ids else ():
                if not 0 <= extreme < size:
                    raise ValueError(f"{name} must hold ids from 0 to {size - 1} (vocab_size={size}), got {extreme}")


def _host_ids(name: str, ids: Iterable[int]) -> list[int]:
    if isinstance(ids, torch.Tensor) and not ids.is_cpu:
        raise ValueError(f"{name} must be on the CPU, since reading {ids.device} would wait for the device")
    try:
        return list(map(operator.index, ids.tolist() if hasattr(ids, "tolist") else ids))
    except TypeError as error:
        raise TypeError(f"{name} must be a flat sequence of integer token ids: {error}") from None

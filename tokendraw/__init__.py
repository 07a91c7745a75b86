"""The tail of an LLM decode step: logits in, accepted tokens out.

Names load on first use, so `import tokendraw` and `tokendraw --help` do not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.2.0"

_HOMES = {
    "SamplingBackendConfig": "tokendraw_config",
    "SamplingParams": "tokendraw_config",
    "derive_seed": "tokendraw_config",
    "LogprobResult": "tokendraw_kernel",
    "SamplingError": "tokendraw_kernel",
    "SamplingResult": "tokendraw_kernel",
    "ScoreResult": "tokendraw_kernel",
    "Status": "tokendraw_kernel",
    "linear_logprobs": "tokendraw_kernel",
    "logprobs": "tokendraw_kernel",
    "sample": "tokendraw_kernel",
    "score": "tokendraw_kernel",
    "verify": "tokendraw_kernel",
    "SamplingBackend": "tokendraw_sampling",
    "SamplingBatchInfo": "tokendraw_sampling",
    "ScreenedHead": "tokendraw_sampling",
    "create_backend": "tokendraw_sampling",
    "register_backend": "tokendraw_sampling",
    "Completion": "tokendraw_execution",
    "Generator": "tokendraw_execution",
    "TransformersLoop": "tokendraw.integrations.transformers",
    "TransformersSampler": "tokendraw.integrations.transformers",
}

if TYPE_CHECKING:
    from tokendraw.integrations.transformers import TransformersLoop as TransformersLoop
    from tokendraw.integrations.transformers import TransformersSampler as TransformersSampler
    from tokendraw_config import SamplingBackendConfig as SamplingBackendConfig
    from tokendraw_config import SamplingParams as SamplingParams
    from tokendraw_config import derive_seed as derive_seed
    from tokendraw_execution import Completion as Completion
    from tokendraw_execution import Generator as Generator
    from tokendraw_kernel import LogprobResult as LogprobResult
    from tokendraw_kernel import SamplingError as SamplingError
    from tokendraw_kernel import SamplingResult as SamplingResult
    from tokendraw_kernel import ScoreResult as ScoreResult
    from tokendraw_kernel import Status as Status
    from tokendraw_kernel import linear_logprobs as linear_logprobs
    from tokendraw_kernel import logprobs as logprobs
    from tokendraw_kernel import sample as sample
    from tokendraw_kernel import score as score
    from tokendraw_kernel import verify as verify
    from tokendraw_sampling import SamplingBackend as SamplingBackend
    from tokendraw_sampling import SamplingBatchInfo as SamplingBatchInfo
    from tokendraw_sampling import ScreenedHead as ScreenedHead
    from tokendraw_sampling import create_backend as create_backend
    from tokendraw_sampling import register_backend as register_backend
else:  # hidden from type checkers, which would otherwise accept any misspelt name
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        # Once stored, the name is an ordinary attribute and never comes through here again.
        globals()[name] = value = getattr(importlib.import_module(_HOMES[name]), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})

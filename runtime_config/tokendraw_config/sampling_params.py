"""One request's sampling settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NoReturn, Self

from tokendraw_config import checks
from tokendraw_config.settings import translate_settings

MAX_LOGIT_BIAS_ENTRIES = 1024


@dataclass(frozen=True, kw_only=True)
class SamplingParams:
    """How one request is sampled. The defaults draw from the model's own distribution.

    A value out of range raises a `ValueError` here. Token ids are checked against the vocabulary at admission.
    Lists are copied into tuples, so a caller's later edits change nothing.
    """

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: Mapping[int, float] | None = None
    allowed_token_ids: Sequence[int] | None = None
    banned_token_ids: Sequence[int] = ()
    min_tokens: int = 0
    stop_token_ids: Sequence[int] = ()

    def __post_init__(self) -> None:
        checked = {
            "temperature": checks.number("temperature", self.temperature, "a finite number of at least 0", low=0),
            "top_k": checks.integer("top_k", self.top_k, low=-1),
            "top_p": checks.number("top_p", self.top_p, "a number in [0, 1]", low=0, high=1),
            "min_p": checks.number("min_p", self.min_p, "a number in [0, 1]", low=0, high=1),
            "seed": None if self.seed is None else checks.seed("seed", self.seed),
            "repetition_penalty": checks.number(
                "repetition_penalty", self.repetition_penalty, "a finite number above 0", low=checks.FLOAT32_MIN_NORMAL
            ),
            "frequency_penalty": checks.number("frequency_penalty", self.frequency_penalty, "a finite number"),
            "presence_penalty": checks.number("presence_penalty", self.presence_penalty, "a finite number"),
            "logit_bias": _checked_bias(self.logit_bias),
            "allowed_token_ids": _checked_allowed(self.allowed_token_ids),
            "banned_token_ids": _checked_ids("banned_token_ids", self.banned_token_ids),
            "min_tokens": checks.integer("min_tokens", self.min_tokens, low=0, high=2**31 - 1),
            "stop_token_ids": _checked_ids("stop_token_ids", self.stop_token_ids),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        """Read an OpenAI request body or a `generation_config.json`.

        Nulls and keys that have nothing to do with sampling are skipped. A sampling method that tokendraw
        lacks raises a `ValueError`, unless its value turns it off.
        """
        return cls(**translate_settings(settings, [field.name for field in fields(cls)]))


def check_params(params: object) -> SamplingParams:
    if not isinstance(params, SamplingParams):
        raise TypeError(f"params must be a SamplingParams (see its from_dict), got {type(params).__name__}")
    return params


class _FrozenBias(dict[int, float]):
    """Read-only like `MappingProxyType`, but it can be hashed, pickled and written as JSON."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("logit_bias is read-only; make new SamplingParams with dataclasses.replace")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[object, ...]:
        return _FrozenBias, (dict(self),)


def _checked_bias(bias: object) -> _FrozenBias | None:
    if bias is None:
        return None
    if not isinstance(bias, Mapping):
        raise checks.refusal("logit_bias", bias, "a mapping from token id to bias")
    if len(bias) > MAX_LOGIT_BIAS_ENTRIES:
        raise ValueError(f"logit_bias must have at most {MAX_LOGIT_BIAS_ENTRIES} entries, got {len(bias)}")
    entries: dict[int, float] = {}
    for key, value in bias.items():
        spelled = isinstance(key, str) and key.strip().removeprefix("-").isdecimal()  # JSON keys are strings
        token = checks.integer("each key of logit_bias", int(key) if spelled else key)
        if token in entries:
            raise ValueError(f"logit_bias names token {token} twice")
        entries[token] = checks.number(f"logit_bias[{token}]", value, "a finite number (to ban, use banned_token_ids)")
    return _FrozenBias(entries)


def _checked_allowed(ids: object) -> tuple[int, ...] | None:
    if ids is None:
        return None
    allowed = checks.integers("allowed_token_ids", ids)
    if not allowed:
        raise checks.refusal("allowed_token_ids", ids, "at least one id, or None to allow every token")
    return allowed


def _checked_ids(name: str, ids: object) -> tuple[int, ...]:
    return () if ids is None else checks.integers(name, ids)

"""One request's sampling settings. `SamplingParams` is the table in which each is defined, for all layers.

A row gives a setting's default and its rule. A `_filter` row is all that Python needs to hand a filter to the kernel,
as a number or a tensor; its code is `kernel/csrc/common/filters/<its name>.h`. The `_per_row` ones travel the same
way, but the pipeline itself reads them. The others reach the kernel through a slot.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, Self

from tokendraw_config import checks, token_rules
from tokendraw_config.checks import Flag, Integer, Number
from tokendraw_config.choices import FILTER_ORDERS, FilterOrder
from tokendraw_config.limits import MAX_RUN
from tokendraw_config.settings.dialects import DialectName
from tokendraw_config.settings.translate import translate_settings

Rule = Callable[[str, Any], Any]  # takes a setting's name and value, and returns the value to keep or raises

_FrozenBias = token_rules.FrozenBias  # the name under which version 0.1 pickled it
_INT32_MAX = 2**31 - 1


def _setting(default: object, rule: Rule, *, of: str | None = None) -> Any:
    """`of` names the setting that switches this one's method on."""
    return field(default=default, metadata={"rule": rule, "of": of})


def _per_row(default: float, rule: Number | Integer) -> Any:
    return field(default=default, metadata={"rule": rule, "of": None, "is_filter": False})


def _filter(off: float, rule: Number | Integer, *, of: str | None = None) -> Any:
    return field(default=off, metadata={"rule": rule, "of": of, "is_filter": True})


def _optional(rule: Rule) -> Rule:
    return lambda name, value: None if value is None else rule(name, value)


_not_negative = Number("a finite number of at least 0", low=0)
_filter_order = partial(checks.choice, choices=FILTER_ORDERS)


@dataclass(frozen=True, kw_only=True)
class SamplingParams:
    """How one request is sampled. The defaults draw from the model's own distribution.

    A value out of range raises a `ValueError` here. Token ids are checked against the vocabulary at admission.
    Lists are copied into tuples, so a caller's later edits change nothing.
    """

    temperature: float = _per_row(1.0, _not_negative)
    temperature_last: bool = _per_row(False, Flag())
    seed: int | None = _setting(None, _optional(checks.seed))

    # Filters, in the order in which they run.
    top_n_sigma: float = _filter(0.0, checks.finite)
    top_k: int = _per_row(0, Integer(low=-1))
    top_p: float = _per_row(1.0, checks.fraction)
    min_p: float = _per_row(0.0, checks.fraction)
    typical_p: float = _filter(1.0, checks.fraction)
    epsilon_cutoff: float = _filter(0.0, checks.fraction)
    eta_cutoff: float = _filter(0.0, checks.fraction)
    xtc_probability: float = _filter(0.0, checks.fraction)
    xtc_threshold: float = _filter(0.1, checks.fraction, of="xtc_probability")
    filter_order: FilterOrder | None = _setting(None, _optional(_filter_order))  # noqa: RUF009 (a `field`)

    # Bans.
    allowed_token_ids: Sequence[int] | None = _setting(None, _optional(token_rules.allowed_ids))
    banned_token_ids: Sequence[int] = _setting((), token_rules.ids)
    begin_banned_token_ids: Sequence[int] = _setting((), token_rules.ids)
    banned_sequences: Sequence[Sequence[int]] = _setting((), token_rules.sequences)
    no_repeat_ngram_size: int = _setting(0, Integer(0, MAX_RUN))
    min_tokens: int = _setting(0, Integer(0, _INT32_MAX))
    stop_token_ids: Sequence[int] = _setting((), token_rules.ids, of="min_tokens")

    # Biases and penalties.
    logit_bias: Mapping[int, float] | None = _setting(None, _optional(token_rules.logit_bias))
    sequence_bias: Sequence[tuple[Sequence[int], float]] = _setting((), token_rules.sequence_bias)
    # The kernel multiplies by its inverse, which must be finite too.
    repetition_penalty: float = _setting(1.0, checks.positive)
    frequency_penalty: float = _setting(0.0, checks.finite)
    presence_penalty: float = _setting(0.0, checks.finite)
    penalty_window: int | None = _setting(None, _optional(Integer(1, _INT32_MAX)))
    dry_multiplier: float = _setting(0.0, _not_negative)
    dry_base: float = _setting(1.75, Number("a finite number of at least 1", low=1), of="dry_multiplier")
    dry_allowed_length: int = _setting(2, Integer(0, _INT32_MAX), of="dry_multiplier")
    dry_window: int | None = _setting(None, _optional(Integer(1, _INT32_MAX)), of="dry_multiplier")
    dry_breaker_ids: Sequence[int] = _setting((), token_rules.ids, of="dry_multiplier")

    thinking_budget: int | None = _setting(None, _optional(Integer(0, _INT32_MAX)))
    thinking_start_ids: Sequence[int] = _setting((), token_rules.marker, of="thinking_budget")
    thinking_end_ids: Sequence[int] = _setting((), token_rules.marker, of="thinking_budget")

    # What a backend with `report_on_request` reports. Admission checks them against its widths; -1 asks for all tokens.
    logprobs: int | None = _setting(None, _optional(Integer(low=-1)))
    max_kept: int | None = _setting(None, _optional(Integer(low=0)))

    def __post_init__(self) -> None:
        for name, rule in RULES.items():
            if (value := getattr(self, name)) is not DEFAULTS[name]:
                object.__setattr__(self, name, rule(name, value))

    @classmethod
    def from_dict(
        cls, settings: Mapping[str, Any], *, dialect: DialectName | None = None, tokenizer: Any = None
    ) -> Self:
        """Read another tool's request body, preset or `generation_config.json`.

        `dialect` adds that tool's defaults, filter order and special values, and a transformers `tokenizer` turns words
        into ids. Nulls are skipped, and so are the keys that `unread_keys` lists. A sampling method that tokendraw
        lacks raises a `ValueError` if it would have an effect.
        """
        return cls(**translate_settings(settings, fields(cls), dialect, tokenizer))


@dataclass(frozen=True)
class RowSetting:
    """A number that the kernel reads for each row of logits."""

    name: str
    default: float
    rule: Number | Integer
    is_filter: bool = False
    of: str | None = None  # the filter that it is a further parameter of

    @property
    def is_float(self) -> bool:
        """A float32 to the kernel. The others are int64."""
        return isinstance(self.rule, Number)


DEFAULTS: dict[str, Any] = {row.name: row.default for row in fields(SamplingParams)}
RULES: dict[str, Rule] = {row.name: row.metadata["rule"] for row in fields(SamplingParams)}
# For each parameter of a method, the setting that switches that method on.
SWITCHES: dict[str, str] = {row.name: row.metadata["of"] for row in fields(SamplingParams) if row.metadata["of"]}

# The temperature and every filter, in the order of the table.
DISTRIBUTION_SETTINGS = {
    row.name: RowSetting(row.name, DEFAULTS[row.name], **row.metadata)
    for row in fields(SamplingParams)
    if "is_filter" in row.metadata
}
NOISE_SETTINGS = {
    "seed": RowSetting("seed", 0, checks.seed),
    "position": RowSetting("position", 0, Integer(0, 2**63 - 1)),
}
ROW_SETTINGS = DISTRIBUTION_SETTINGS | NOISE_SETTINGS
# Those that nearly every call has. The ops list them by name, and only rows with another leave the GPU's quick path.
COMMON_SETTINGS = {name: ROW_SETTINGS[name] for name in ("temperature", "top_k", "top_p", "min_p", *NOISE_SETTINGS)}
RARE_SETTINGS = {name: row for name, row in ROW_SETTINGS.items() if name not in COMMON_SETTINGS}


def check_params(params: object) -> SamplingParams:
    if not isinstance(params, SamplingParams):
        raise TypeError(f"params must be a SamplingParams (see its from_dict), got {type(params).__name__}")
    return params


def switched_on(params: SamplingParams) -> dict[str, Any]:
    """The settings that have an effect: not at their defaults, off in another way, or part of a method that is off."""
    changed = {
        name: value
        for name, default in DEFAULTS.items()
        if (value := getattr(params, name)) is not default
        and value != default
        and not (hasattr(value, "__len__") and len(value) == 0)
    }
    is_off = {
        "top_k": params.top_k == -1,
        "top_n_sigma": params.top_n_sigma < 0,
        "temperature_last": params.temperature == 1,
        "filter_order": params.top_p == 1,
        "penalty_window": changed.keys().isdisjoint(("repetition_penalty", "frequency_penalty", "presence_penalty")),
    }
    return {
        name: value for name, value in changed.items() if SWITCHES.get(name, name) in changed and not is_off.get(name)
    }

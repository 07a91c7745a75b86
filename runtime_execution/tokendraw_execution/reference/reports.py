"""What a request is told about each of its tokens, from its own settings and its runner's."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tokendraw_config import SamplingParams, checks
from tokendraw_config.limits import MAX_TOP_LOGPROBS
from tokendraw_execution.reference.config import RunnerConfig

_EVERY_TOKEN = -1  # as a request's `logprobs`


@dataclass(frozen=True)
class Reports:
    """The lengths of a token's two lists. None turns a report off, and 0 leaves its number without a list."""

    logprobs: int | None
    max_kept: int | None


def wanted_reports(params: SamplingParams, config: RunnerConfig) -> Reports:
    """A request's own `max_kept` replaces the config's. Its `logprobs` only adds to what the config gives to all."""
    if config.report_on_request:
        return Reports(params.logprobs, params.max_kept)
    logprobs = _EVERY_TOKEN if params.logprobs == _EVERY_TOKEN else _longest([params.logprobs, config.logprobs])
    return Reports(logprobs, config.max_kept if params.max_kept is None else params.max_kept)


def granted_reports(params: SamplingParams, config: RunnerConfig) -> Reports:
    """What a runner with this config will record, or a `ValueError` if it cannot list the kept sets.

    Too many `logprobs` only get a warning: they come with clients' bodies, which version 0.1 served without them.
    """
    wanted = wanted_reports(params, config)
    if _exceeds(wanted.max_kept, config.max_kept):
        allowed = "None" if config.max_kept is None else f"at most {config.max_kept}"
        raise checks.refusal("max_kept", wanted.max_kept, f"{allowed} on a runner with max_kept={config.max_kept}")
    if wanted.logprobs == _EVERY_TOKEN or _exceeds(wanted.logprobs, config.logprobs):
        shortfall = f"a request asks for logprobs={wanted.logprobs}, but gets its runner's logprobs={config.logprobs}"
        warnings.warn(shortfall, stacklevel=3)
        return replace(wanted, logprobs=config.logprobs)
    return wanted


def fit_reports(config: RunnerConfig, requests: Sequence[SamplingParams]) -> tuple[RunnerConfig, list[SamplingParams]]:
    """A config with room for every request's reports, and the requests, each asking for all that it should get."""
    wanted = [wanted_reports(params, config) for params in requests]
    logprobs = _longest([MAX_TOP_LOGPROBS if one.logprobs == _EVERY_TOKEN else one.logprobs for one in wanted])
    fitted = replace(
        config,
        logprobs=None if logprobs is None else min(logprobs, MAX_TOP_LOGPROBS),
        max_kept=_longest([one.max_kept for one in wanted]),
        report_on_request=True,
    )
    return fitted, [replace(params, **vars(one)) for params, one in zip(requests, wanted, strict=True)]


def _longest(lengths: Sequence[int | None]) -> int | None:
    return max((length for length in lengths if length is not None), default=None)


def _exceeds(length: int | None, limit: int | None) -> bool:
    return length is not None and (limit is None or length > limit)

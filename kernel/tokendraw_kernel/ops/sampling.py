"""`sample`, `verify` and `score`: calls that take every setting as an argument and remember nothing."""

from typing import Any

from torch import Tensor
from torch.compiler import is_compiling

from tokendraw_config import SamplingParams
from tokendraw_config.sampling_params import COMMON_SETTINGS, DISTRIBUTION_SETTINGS, NOISE_SETTINGS, ROW_SETTINGS
from tokendraw_kernel import _C, checks
from tokendraw_kernel._native import allocation
from tokendraw_kernel._native.call import Call, Options
from tokendraw_kernel._native.draw import draw
from tokendraw_kernel.ops.seeds import new_seeds, seed_for
from tokendraw_kernel.ops.traced import draw_traced
from tokendraw_kernel.results import SamplingResult, ScoreResult
from tokendraw_kernel.screening.stages import DeferredLogits, unwrap

# XTC tosses a coin, and `score` has no seed to toss it with.
_SCORE_SETTINGS = {name: row for name, row in DISTRIBUTION_SETTINGS.items() if "xtc_probability" not in (name, row.of)}

# Each does the whole of a call whose arguments need no converting or refusing. For any other it returns None.
_quick_sample = _C.plain_draw("sample", allocation, new_seeds)
_quick_verify = _C.plain_draw("verify", allocation, new_seeds)


def sample(
    logits: Tensor,
    *,
    temperature: Tensor | float = SamplingParams.temperature,
    top_k: Tensor | int = SamplingParams.top_k,
    top_p: Tensor | float = SamplingParams.top_p,
    min_p: Tensor | float = SamplingParams.min_p,
    seed: Tensor | int | None = None,
    position: Tensor | int | None = None,
    vocab_mask: Tensor | None = None,
    vocab_size: int | None = None,
    filter_order: str = "sequential",
    logprobs: int | None = None,
    logprobs_mode: str = "raw",
    max_kept: int | None = None,
    **filters: Tensor | float,
) -> SamplingResult:
    """Draws one token from each row of `logits`, which is `[rows, width]` or one row `[width]`.

    A setting is a number, or a tensor with one value per row. With `seed` and `position`, the index of the token
    in its sequence, a row gives the same token in any batch and on any device. `logprobs=N` adds the drawn token's
    logprobs and the N best tokens; `max_kept=N` adds up to N ids of the set that the filters kept. `filters`
    takes any other filter that `SamplingParams` has, and `temperature_last`.
    """
    common = (temperature, top_k, top_p, min_p, seed, position)
    options = (filter_order, logprobs_mode, logprobs, max_kept)
    if not is_compiling() and (done := _quick_sample(logits, vocab_size, vocab_mask, options, common, filters)):
        return done

    logits, deferred = unwrap(logits)
    logits = checks.logits(logits, (1, 2), "[rows, width] or [width]")
    call = _call("sample", logits, vocab_size, vocab_mask, checks.options(*options))
    fields = _run(call, _by_name(common, filters), deferred)
    if logits.ndim == 1:
        fields = {name: field[0] for name, field in fields.items()}
    return SamplingResult(**fields)


def verify(
    logits: Tensor,
    candidates: Tensor,
    *,
    parents: Tensor | None = None,
    row_starts: Tensor | None = None,
    temperature: Tensor | float = SamplingParams.temperature,
    top_k: Tensor | int = SamplingParams.top_k,
    top_p: Tensor | float = SamplingParams.top_p,
    min_p: Tensor | float = SamplingParams.min_p,
    seed: Tensor | int | None = None,
    position: Tensor | int | None = None,
    vocab_mask: Tensor | None = None,
    vocab_size: int | None = None,
    filter_order: str = "sequential",
    logprobs: int | None = None,
    logprobs_mode: str = "raw",
    max_kept: int | None = None,
    **filters: Tensor | float,
) -> SamplingResult:
    """Accepts the drafts that `sample` would have drawn, and draws one more token.

    `candidates` is `[requests, n]`: the last committed token, then the drafts. Row j of a request's logits is the
    model's output after column j. `parents` makes the candidates a tree, and `row_starts` packs requests of unequal
    length. Settings have one value per request, and `position` is that of its first row.
    """
    common = (temperature, top_k, top_p, min_p, seed, position)
    options = (filter_order, logprobs_mode, logprobs, max_kept)
    drafts = (candidates, parents, row_starts)
    if not is_compiling() and (done := _quick_verify(logits, vocab_size, vocab_mask, options, common, filters, drafts)):
        return done

    logits, deferred = unwrap(logits)
    logits = checks.logits(logits, (2, 3), "[requests * n, width] or [requests, n, width]")
    call = _call("verify", logits, vocab_size, vocab_mask, checks.options(*options), *checks.drafts(logits, *drafts))
    return SamplingResult(**_run(call, _by_name(common, filters), deferred))


def score(
    logits: Tensor,
    token_ids: Tensor,
    *,
    temperature: Tensor | float = SamplingParams.temperature,
    top_k: Tensor | int = SamplingParams.top_k,
    top_p: Tensor | float = SamplingParams.top_p,
    min_p: Tensor | float = SamplingParams.min_p,
    vocab_mask: Tensor | None = None,
    vocab_size: int | None = None,
    filter_order: str = "sequential",
    logprobs: int | None = None,
    logprobs_mode: str = "raw",
    **filters: Tensor | float,
) -> ScoreResult:
    """The logprobs and ranks that `sample` would report for `token_ids`, which is `[rows]` or `[rows, m]`.

    A negative id is padding and scores 0. `logprobs=N` adds each row's N best tokens. The result is not differentiable.
    """
    logits = checks.logits(logits, (1, 2), "[rows, width] or [width]")
    options = checks.options(filter_order, logprobs_mode, 0 if logprobs is None else logprobs, max_kept=None)
    one_row = logits.dim() == 1
    ids = checks.scored_ids(token_ids, one_row, logits.device)
    if one_row:
        ids = ids.reshape(1, ids.numel())
    elif ids.dim() not in (1, 2) or ids.shape[0] != logits.shape[0]:
        rows = logits.shape[0]
        raise ValueError(f"token_ids has shape {tuple(ids.shape)}; it must be [{rows}] or [{rows}, m]")
    elif ids.dim() == 1:
        ids = ids.unsqueeze(1)
    if ids.shape[1] == 0 and options.logprobs:  # the kernel reports only on rows that have a cell
        ids = ids.new_full((ids.shape[0], 1), -1)
    settings = dict(temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p, **filters)
    fields = _run(_call("score", logits, vocab_size, vocab_mask, options, ids), settings)
    scores = {name: fields.pop(name) for name in ("logprob", "raw_logprob", "rank")}
    if ids.numel() != token_ids.numel():
        scores = {name: field[:, :0] for name, field in scores.items()}
    return ScoreResult(
        **{name: field.view(token_ids.shape) for name, field in scores.items()},
        **{name: field[0] if one_row else field for name, field in fields.items()},
    )


def _by_name(common: tuple[Any, ...], filters: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(COMMON_SETTINGS, common, strict=True), **filters)


def _call(
    task: str,
    logits: Tensor,
    vocab_size: int | None,
    vocab_mask: Tensor | None,
    options: Options,
    ids: Tensor | None = None,
    parents: Tensor | None = None,
    row_starts: Tensor | None = None,
) -> Call:
    logits = checks.rows(logits)
    rows, width = logits.shape
    vocab, mask = checks.vocab(vocab_size, width), checks.mask(vocab_mask, rows, logits.device)
    return Call(task, logits, vocab, mask, options, ids, parents, row_starts)


def _run(call: Call, settings: dict[str, Any], deferred: DeferredLogits | None = None) -> dict[str, Tensor]:
    """Checks the settings in place, and draws."""
    checks.keywords(call.task, settings, _SCORE_SETTINGS if call.task == "score" else ROW_SETTINGS)
    logits, requests, compiling = call.logits, call.requests, is_compiling()
    # The extension passes what is plainly good, so a usual call leaves no setting for Python to look at.
    if unchecked := list(settings) if compiling else _C.unchecked_settings(settings, logits, requests):
        _check_settings(settings, unchecked, logits, requests)

    run = deferred.draw if deferred else draw_traced if compiling else draw
    if logits.is_cuda or logits.is_cpu:
        return run(call, settings)
    fields = run(Call(*map(_on_cpu, call)), {name: _on_cpu(value) for name, value in settings.items()})
    return {name: field.to(logits.device) for name, field in fields.items()}


def _check_settings(settings: dict[str, Any], names: list[str], logits: Tensor, requests: int) -> None:
    absent = [name for name in NOISE_SETTINGS if settings.get(name, 0) is None]
    if absent == ["position"]:
        raise ValueError("position is required with seed: without it every step would repeat the same noise")
    for name in names:
        if name not in absent:
            settings[name] = checks.setting(name, settings[name], requests, logits.device)
    if "position" in absent:
        settings["position"] = 0
    if absent:  # last, so that a refused call leaves torch's generator alone
        settings["seed"] = seed_for(logits, requests, settings["temperature"], settings["top_k"], settings)


def _on_cpu(value: Any) -> Any:
    return value.cpu() if isinstance(value, Tensor) else value

"""`sample`, `verify` and `score`: calls that take every setting as an argument and remember nothing."""

from typing import Any

import torch
from torch import Tensor

from . import checks
from .draw import Outputs, draw
from .native import SAMPLE, SCORE, VERIFY, Setting, column, ready_columns
from .results import SamplingResult, ScoreResult
from .traced import draw_traced

_INT64_MAX = 2**63 - 1


def sample(
    logits: Tensor,
    *,
    temperature: Tensor | float = 1.0,
    top_k: Tensor | int = 0,
    top_p: Tensor | float = 1.0,
    min_p: Tensor | float = 0.0,
    seed: Tensor | int | None = None,
    position: Tensor | int | None = None,
    vocab_mask: Tensor | None = None,
    vocab_size: int | None = None,
    filter_order: str = "sequential",
    logprobs: int | None = None,
    logprobs_mode: str = "raw",
    max_kept: int | None = None,
) -> SamplingResult:
    """Draws one token from each row of `logits`, which is `[rows, width]` or one row `[width]`.

    A setting is a number, or a tensor with one value per row. With `seed` and `position`, the index of the token
    in its sequence, a row gives the same token in any batch and on any device. `logprobs=N` adds the drawn token's
    logprobs and the N best tokens; `max_kept=N` adds up to N ids of the set that the filters kept.
    """
    logits = checks.logits(logits, (1, 2), "[rows, width] or [width]")
    options = checks.options(filter_order, logprobs, logprobs_mode, max_kept)
    settings = (temperature, top_k, top_p, min_p, seed, position)
    outputs: list[Any] = _run(SAMPLE, logits, vocab_size, vocab_mask, settings, options)
    if logits.ndim == 1:
        outputs = [None if output is None else output[0] for output in outputs]
    return SamplingResult(*outputs)


def verify(
    logits: Tensor,
    candidates: Tensor,
    *,
    parents: Tensor | None = None,
    row_starts: Tensor | None = None,
    temperature: Tensor | float = 1.0,
    top_k: Tensor | int = 0,
    top_p: Tensor | float = 1.0,
    min_p: Tensor | float = 0.0,
    seed: Tensor | int | None = None,
    position: Tensor | int | None = None,
    vocab_mask: Tensor | None = None,
    vocab_size: int | None = None,
    filter_order: str = "sequential",
    logprobs: int | None = None,
    logprobs_mode: str = "raw",
    max_kept: int | None = None,
) -> SamplingResult:
    """Accepts the drafts that `sample` would have drawn, and draws one more token.

    `candidates` is `[requests, n]`: the last committed token, then the drafts. Row j of a request's logits is the
    model's output after column j. `parents` makes the candidates a tree, and `row_starts` packs requests of unequal
    length. Settings have one value per request, and `position` is that of its first row.
    """
    logits = checks.logits(logits, (2, 3), "[requests * n, width] or [requests, n, width]")
    options = checks.options(filter_order, logprobs, logprobs_mode, max_kept)
    drafts = checks.drafts(logits, candidates, parents, row_starts)
    settings = (temperature, top_k, top_p, min_p, seed, position)
    outputs: list[Any] = _run(VERIFY, logits, vocab_size, vocab_mask, settings, options, *drafts)
    return SamplingResult(*outputs)


def score(
    logits: Tensor,
    token_ids: Tensor,
    *,
    temperature: Tensor | float = 1.0,
    top_k: Tensor | int = 0,
    top_p: Tensor | float = 1.0,
    min_p: Tensor | float = 0.0,
    vocab_mask: Tensor | None = None,
    vocab_size: int | None = None,
    filter_order: str = "sequential",
    logprobs_mode: str = "raw",
) -> ScoreResult:
    """The logprobs and ranks that `sample` would report for `token_ids`, which is `[rows]` or `[rows, m]`.

    A negative id is padding and scores 0. The result is not differentiable.
    """
    logits = checks.logits(logits, (1, 2), "[rows, width] or [width]")
    options = checks.options(filter_order, 0, logprobs_mode, None)
    ids = checks.integers("token_ids", token_ids, None, logits.device)
    one_row = logits.dim() == 1
    if one_row:
        ids = ids.reshape(1, ids.numel())
    elif ids.dim() not in (1, 2) or ids.shape[0] != logits.shape[0]:
        rows = logits.shape[0]
        raise ValueError(f"token_ids has shape {tuple(ids.shape)}; it must be [{rows}] or [{rows}, m]")
    elif ids.dim() == 1:
        ids = ids.unsqueeze(1)
    settings = (temperature, top_k, top_p, min_p, 0, 0)
    outputs: list[Any] = _run(SCORE, logits, vocab_size, vocab_mask, settings, options, ids)
    logprob, raw_logprob, rank = (output.view(token_ids.shape) for output in outputs[4:7])
    return ScoreResult(logprob, raw_logprob, rank, outputs[1][0] if one_row else outputs[1])


def _run(
    task: int,
    logits: Tensor,
    vocab_size: int | None,
    vocab_mask: Tensor | None,
    settings: tuple[Any, ...],
    options: list[int],
    *ids: Any,
) -> Outputs:
    logits = checks.rows(logits)
    device = logits.device
    rows, width = logits.shape
    requests = ids[0].shape[0] if ids else rows
    vocab, mask = checks.vocab(vocab_size, width), checks.mask(vocab_mask, rows, device)
    native_device, compiling = logits.is_cuda or logits.is_cpu, torch.compiler.is_compiling()
    if native_device and not compiling and (columns := ready_columns(settings, logits, requests)):
        return draw(task, logits, vocab, mask, columns, options, *ids)
    checked = _check_settings(settings, requests, device)
    if not native_device:
        outputs: Outputs = _moved(_run(*_moved((task, logits, vocab, mask, checked, options, *ids), "cpu")), device)
        return outputs
    if compiling:
        return draw_traced(task, logits, vocab, mask, checked, options, *ids)
    return draw(task, logits, vocab, mask, tuple(map(column, checked)), options, *ids)


def _check_settings(settings: tuple[Any, ...], requests: int, device: torch.device) -> list[Setting]:
    temperature, top_k, top_p, min_p, seed, position = settings
    if position is None and seed is not None:
        raise ValueError("position is required with seed: without it every step would repeat the same noise")
    checked = [
        checks.fraction("temperature", temperature, requests, device),
        checks.top_k("top_k", top_k, requests, device),
        checks.fraction("top_p", top_p, requests, device),
        checks.fraction("min_p", min_p, requests, device),
        0 if seed is None else checks.seed(seed, requests, device),
        0 if position is None else checks.position(position, requests, device),
    ]
    if seed is None:  # last, so that a refused call leaves torch's generator alone
        checked[4] = torch.randint(-_INT64_MAX, _INT64_MAX, (requests,), device=device)
    return checked


def _moved(value: Any, device: torch.device | str) -> Any:
    if isinstance(value, list | tuple):
        return [_moved(item, device) for item in value]
    return value.to(device) if isinstance(value, Tensor) else value

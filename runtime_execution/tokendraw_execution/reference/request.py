"""The host's record of a request, and when it ends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tokendraw_config import SamplingParams
from tokendraw_execution.reference.reports import Reports
from tokendraw_kernel import Status


def check_prompt(prompt_ids: Sequence[int], max_length: int, vocab_size: int) -> None:
    """Raises unless the prompt holds real tokens and leaves room for one more."""
    if not 0 < len(prompt_ids) < max_length:
        raise ValueError(f"the prompt has {len(prompt_ids)} tokens; it needs 1 to {max_length - 1}")
    if bad := [token for token in prompt_ids if not 0 <= token < vocab_size]:
        raise ValueError(f"the prompt holds token {bad[0]}; ids run from 0 to {vocab_size - 1}")


@dataclass(eq=False)
class Completion:
    """A request's output so far. It grows until `finish_reason` is set."""

    prompt_ids: list[int]
    tokens: list[int] = field(default_factory=list)  # with the stop token, or the one that completed a stop string
    text: str = ""  # filled by a Generator; a Runner knows no tokenizer
    seed: int | None = None  # known once admitted; with it, the request can be repeated
    logprobs: list[float] = field(default_factory=list)
    top_logprobs: list[dict[int, float]] = field(default_factory=list)  # token id to logprob, best first
    finish_reason: Literal["stop", "length", "error"] | None = None
    status: Status = Status.OK
    error: str | None = None
    drafted: int = 0  # drafts proposed
    accepted: int = 0  # drafts that became tokens
    kept_ids: list[list[int]] = field(default_factory=list)  # of the set each token was drawn from, best first
    kept_count: list[int] = field(default_factory=list)  # that set's size, which may exceed `max_kept`

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of version 0.1 lacks the later fields."""
        vars(self).update(vars(Completion([])) | state)

    def fail(self, error: str) -> None:
        self.finish_reason, self.error = "error", error


@dataclass(eq=False)
class Request:
    completion: Completion
    params: SamplingParams
    reports: Reports
    max_tokens: int
    matcher: Any | None  # xgrammar's, at the end of `completion.tokens`
    stop_when: Callable[[int], bool] | None

    @property
    def length(self) -> int:
        """The prompt and the output that the host has read."""
        return len(self.completion.prompt_ids) + len(self.completion.tokens)

    def record(self, row: dict[str, Any]) -> None:
        """Takes the request's row of a step's outputs, up to the token that ends it."""
        completion, status = self.completion, Status(row["status"])
        completion.drafted += row["drafted"]
        failed = status is not Status.OK  # then the last token is only a placeholder
        for column, token in enumerate(row["tokens"][: row["length"] - failed]):
            completion.tokens.append(token)
            completion.accepted += column < row["length"] - 1
            self._record_reports(row, column)
            self._check_for_end(token)
            if completion.finish_reason:
                return
        if failed:
            completion.status = status
            completion.fail(f"no token could be drawn: status {status.name}")

    def _record_reports(self, row: dict[str, Any], column: int) -> None:
        """The row's lists are as long as any request of the runner may ask for, and padded with id -1."""
        completion, logprobs, max_kept = self.completion, self.reports.logprobs, self.reports.max_kept
        if logprobs is not None and "logprobs" in row:
            completion.logprobs.append(row["logprobs"][column])
        if logprobs and "top_ids" in row:
            best = zip(row["top_ids"][column][:logprobs], row["top_logprobs"][column][:logprobs], strict=True)
            completion.top_logprobs.append({other: logprob for other, logprob in best if other >= 0})
        if max_kept is not None:
            completion.kept_count.append(row["kept_count"][column])
            completion.kept_ids.append([kept for kept in row["kept_ids"][column][:max_kept] if kept >= 0])

    def _check_for_end(self, token: int) -> None:
        if self.matcher is not None and not self.matcher.accept_token(token):
            self.completion.fail(f"the grammar refused token {token}, which its mask allowed")
        elif token in self.params.stop_token_ids or (self.matcher is not None and self.matcher.is_terminated()):
            self.completion.finish_reason = "stop"
        elif self.stop_when is not None:
            try:
                if self.stop_when(token):
                    self.completion.finish_reason = "stop"
            except Exception as error:  # raised from here, it would lose the other requests' tokens of this step
                self.completion.fail(f"stop_when raised {error!r}")
        if not self.completion.finish_reason and len(self.completion.tokens) == self.max_tokens:
            self.completion.finish_reason = "length"

"""Text in, text out: a runner with a tokenizer around it."""

import gc
import itertools
import math
import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from tokendraw_config import SamplingParams, checks, derive_seed
from tokendraw_config.groups import Group
from tokendraw_config.sampling_params import check_params
from tokendraw_execution.reference.config import RunnerConfig
from tokendraw_execution.reference.detokenizer import Detokenizer
from tokendraw_execution.reference.grammar import JsonGrammar
from tokendraw_execution.reference.model import ExtensibleLM, context_length
from tokendraw_execution.reference.prompts import Prompt, encode_prompt, list_prompts
from tokendraw_execution.reference.reports import fit_reports
from tokendraw_execution.reference.request import Completion, check_prompt
from tokendraw_execution.reference.runner import Runner
from tokendraw_execution.reference.sources import Models, ModelSource
from tokendraw_execution.reference.stop_strings import check_stop
from tokendraw_execution.reference.transcript import Transcript
from tokendraw_sampling.distributed.process_groups import ranks_of

_LENGTH_STEP = 256  # runners are sized in these steps, so that similar calls share one and its graphs


class Generator:
    """Generates text with a model from the hub or a folder, or with a live transformers model and its tokenizer.

    A live model is used where it is and left as it was, so it can be trained between calls. It needs no tokenizer if
    prompts are token ids and no text is wanted.

    `options` are the fields of `RunnerConfig`. `max_length` and `max_batch_size` are only upper limits here, since
    the KV pool is sized for each call; `max_length` defaults to the model's context. A request's params may ask for
    `logprobs` and `max_kept` of their own. Threads that share a generator take turns.
    """

    def __init__(
        self,
        model: ModelSource,
        tokenizer: Any | None = None,
        *,
        draft_model: ModelSource | None = None,
        device: str | torch.device | None = None,
        dtype: torch.dtype | None = None,
        tp_group: Group | None = None,
        **options: Any,
    ) -> None:
        config = RunnerConfig(**options)
        self._models = Models(model, tokenizer, draft_model, device, dtype)
        self.device = self._models.device  # a live model's, as of the last call
        self.model: Any = self._models.target
        self.tokenizer: Any = self._models.tokenizer
        context = context_length(self.model.config)
        self._limits = replace(config, max_length=min(options.get("max_length", context), context))
        self._tp_group = tp_group
        self._runner: Runner | None = None
        self._layout: list[Hashable] = []  # of the weights, when the runner was built
        self._in_generate = False
        self._lock = threading.RLock()

    @property
    def default_settings(self) -> dict[str, Any]:
        """The model's generation_config.json, for `SamplingParams.from_dict`, with all of its stop tokens."""
        return {**self.model.generation_config.to_diff_dict(), "eos_token_id": self._stop_tokens()}

    def generate(
        self,
        prompts: Prompt | Sequence[Prompt],
        params: SamplingParams | Sequence[SamplingParams] | None = None,
        **options: Any,
    ) -> list[Completion]:
        """Takes what `stream` takes, and returns the finished completions."""
        with self._turn():  # for the whole call, so that the next thread finds the runner idle and reuses it
            self._in_generate = True
            try:
                *_, completions = self.stream(prompts, params, **options)
            finally:
                self._in_generate = False
        return completions

    def stream(
        self,
        prompts: Prompt | Sequence[Prompt],
        params: SamplingParams | Sequence[SamplingParams] | None = None,
        *,
        n: int = 1,
        max_tokens: int = 256,
        stop: str | Sequence[str] | None = None,
        json_schema: Mapping[str, Any] | None = None,
        chat: bool = True,
        ignore_eos: bool = False,
    ) -> Iterator[list[Completion]]:
        """Yields `n` growing completions of each prompt, in order: once they are queued, and after every step.

        `params` is one for all prompts or a list with one for each. It defaults to the model's own settings, and its
        stop tokens gain the model's unless `ignore_eos`. A prompt is a string, a chat's list of messages, or token ids.
        With `chat`, a string is a user's message in the model's chat template, if it has one. The text is cut before
        the string in `stop` whose match ends first.
        """
        n = checks.integer("n", n, 1)
        max_tokens = checks.integer("max_tokens", max_tokens, 1)
        stop = check_stop(stop)
        if self.tokenizer is None and (stop or json_schema is not None):
            raise ValueError("stop and json_schema need a tokenizer, and this Generator was given none")
        listed = list_prompts(prompts)
        config, each_params = fit_reports(self._limits, self._params_for_each(len(listed), params, ignore_eos))
        if not listed:
            yield []
            return

        with self._turn():
            encoded = [encode_prompt(self.tokenizer, prompt, chat) for prompt in listed]
            for prompt_ids in encoded:  # all of them, before a runner is allocated for any
                check_prompt(prompt_ids, self._limits.max_length, self.model.config.vocab_size)
            grammars = self._grammars(json_schema, each_params)
            runner = self._runner_for(config, len(encoded) * n, max(map(len, encoded)) + max_tokens)
            layout = self._layout
            unfinished: dict[Completion, tuple[Transcript, JsonGrammar | None]] = {}
            for (prompt_ids, own), index in itertools.product(zip(encoded, each_params, strict=True), range(n)):
                grammar = grammars.get(tuple(own.stop_token_ids))
                # To a grammar, a special token inside a string is text like any other.
                detokenizer = Detokenizer(self.tokenizer, skip_special_tokens=grammar is None)
                transcript = Transcript(detokenizer, stop, own.min_tokens)
                completion = runner.submit(
                    prompt_ids, _nth(own, index), max_tokens=max_tokens, grammar=grammar, stop_when=transcript.add
                )
                unfinished[completion] = transcript, grammar
        completions = list(unfinished)
        yield completions

        while unfinished:
            try:
                with self._turn():  # never across a yield, since a stream may be abandoned
                    self._check_unmoved(layout)
                    runner.step()
                    for completion, (transcript, grammar) in unfinished.items():
                        _update_text(completion, transcript, grammar)
            except Exception as error:  # it ends the stream, so nothing else would ever end these
                for completion, (transcript, _) in unfinished.items():
                    if not completion.finish_reason:
                        completion.fail(f"a step raised {error!r}")
                    transcript.show(completion)
                raise
            unfinished = {one: readers for one, readers in unfinished.items() if not one.finish_reason}
            yield completions

    def close(self) -> None:
        """Frees the KV pool and the CUDA graphs. Call it before destroying the process group."""
        with self._lock:
            if self._runner is not None:
                self._runner.close()
                self._runner = None
                gc.collect()  # a decoder and its graph wrapper refer to each other

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Sole use of the model, the tokenizer and the runner, outside any autocast of the caller's."""
        # Ranks must make their calls in one order, and threads that wait would be served in any.
        if not self._lock.acquire(blocking=len(ranks_of(self._tp_group)) < 2):
            raise RuntimeError("another thread is using this Generator; with a tp_group, calls must not overlap")
        try:
            # The KV pool has the weights' dtype, and a graph must not read autocast's cached copies of them.
            with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
                yield
        finally:
            self._lock.release()

    def _params_for_each(self, prompts: int, params: object, ignore_eos: bool) -> list[SamplingParams]:
        if params is None:
            with self._turn():
                settings = self.default_settings | {"ignore_eos": ignore_eos}
                params = SamplingParams.from_dict(settings, tokenizer=self.tokenizer)
        if isinstance(params, Sequence) and not isinstance(params, str):
            listed = [check_params(one) for one in params]
        else:
            listed = [check_params(params)] * prompts
        if len(listed) != prompts:
            raise ValueError(f"params has {len(listed)} entries for {prompts} prompt(s); it needs one for each")
        if ignore_eos:
            return listed
        ends = self._stop_tokens()
        return [replace(one, stop_token_ids=tuple(dict.fromkeys([*one.stop_token_ids, *ends]))) for one in listed]

    def _grammars(
        self, schema: Mapping[str, Any] | None, each_params: Sequence[SamplingParams]
    ) -> dict[tuple[int, ...], JsonGrammar]:
        """The schema, compiled once for each list of stop tokens."""
        if schema is None:
            return {}
        endings = dict.fromkeys(tuple(params.stop_token_ids) for params in each_params)
        return {ends: JsonGrammar(schema, self.tokenizer, self.model.config.vocab_size, ends) for ends in endings}

    def _runner_for(self, limits: RunnerConfig, requests: int, length: int) -> Runner:
        config = replace(
            limits,
            max_batch_size=min(requests, limits.max_batch_size),
            max_length=min(math.ceil(length / _LENGTH_STEP) * _LENGTH_STEP, limits.max_length),
        )
        if self._runner is None or self._runner.busy or self._runner.config != config or self._may_be_stale():
            self.close()
            self._models.prepare()
            self.device = self._models.device
            model, draft = ExtensibleLM(self.model, tp_group=self._tp_group), self._models.draft
            drafter = None if draft is None else ExtensibleLM(draft, tp_group=self._tp_group)
            self._runner, self._layout = Runner(model, config, draft_model=drafter), self._models.layout()
        elif self._models.any_is_live:
            self._runner.refresh_head()
        return self._runner

    def _may_be_stale(self) -> bool:
        """Whether the runner could read weights other than the models' present ones."""
        # A padded shard of the head is a copy, which no update reaches. And all ranks must give the same answer.
        is_sharded = len(ranks_of(self._tp_group)) > 1
        return self._models.any_is_live if is_sharded else self._models.layout() != self._layout

    def _check_unmoved(self, layout: list[Hashable]) -> None:
        """A stream's caller runs between its steps. `generate`'s does not, which saves a walk over every weight."""
        if self._models.any_is_live and not self._in_generate and self._models.layout() != layout:
            raise RuntimeError("the model's weights were moved or replaced in the middle of a stream")

    def _stop_tokens(self) -> list[int]:
        """A config may keep its class's default id after the vocabulary has shrunk, so not every id is real."""
        ends = self.model.generation_config.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        given = [token for token in (*ends, getattr(self.tokenizer, "eos_token_id", None)) if token is not None]
        known = checks.integers("the model's eos_token_id", given)
        return [token for token in dict.fromkeys(known) if 0 <= token < self.model.config.vocab_size]


def _update_text(completion: Completion, transcript: Transcript, grammar: JsonGrammar | None) -> None:
    transcript.show(completion)
    if grammar is None or completion.finish_reason in (None, "error"):
        return
    if violation := grammar.violation(completion.text):
        if transcript.met_stop_string:
            completion.fail("a stop string ended the text inside the JSON")
        elif completion.finish_reason == "length":
            completion.fail(f"the JSON was still incomplete after {len(completion.tokens)} tokens; allow more")
        else:
            completion.fail(f"schema check failed: {violation}")


def _nth(params: SamplingParams, index: int) -> SamplingParams:
    return params if params.seed is None else replace(params, seed=derive_seed(params.seed, index))

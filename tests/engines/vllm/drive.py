"""Runs in vLLM's process: starts an offline engine and puts requests through it."""

import math
import sys
from types import SimpleNamespace

import torch
import vllm
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor


class ForcedToken(LogitsProcessor):
    """A custom processor, which forces the token that `extra_args` has under "forced"."""

    def __init__(self, vllm_config, req_states):
        self.forced = torch.full((req_states.max_num_reqs,), -1, device=req_states.device)

    def add_request(self, req_idx, sampling_params):
        self.forced[req_idx] = (sampling_params.extra_args or {}).get("forced", -1)
        return bool(self.forced[req_idx] >= 0)

    def apply(self, logits, ctx):
        for row, token in enumerate(self.forced[ctx.expanded_idx_mapping].tolist()):
            if token >= 0:
                logits[row, token] = math.inf
        return logits


def generate(options, requests, poisoned_token=None):
    """`requests` maps a name to a prompt's ids and the keywords of vLLM's `SamplingParams`. They all run together."""
    llm = vllm.LLM(**options)
    if poisoned_token is not None:
        llm.apply_model(lambda model: _poison(model, poisoned_token))
    engine, answers = llm.llm_engine, {}
    for name, (prompt, settings) in requests.items():
        try:
            _submit(engine, name, prompt, dict(settings))
        except VLLMValidationError as error:
            answers[name] = SimpleNamespace(refusal=str(error))
    while engine.has_unfinished_requests():
        answers |= {output.request_id: _answer(output) for output in engine.step() if output.finished}
    counters = {metric.name: metric.value for metric in llm.get_metrics() if hasattr(metric, "value")}
    modules = [name for name in sys.modules if name.startswith("tokendraw")]
    return SimpleNamespace(answers=answers, counters=counters, modules=modules)


def _poison(model, token):
    """The model gives NaN after this token. The output layer may share the weights, so they stay as they are."""

    def hook(_module, inputs, embeddings):
        return embeddings.masked_fill((inputs[0] == token)[..., None], math.nan)

    model.model.embed_tokens.register_forward_hook(hook)


def _submit(engine, name, prompt, settings):
    if "regex" in settings:
        settings["structured_outputs"] = StructuredOutputsParams(regex=settings.pop("regex"))
    unchecked = settings.pop("unchecked_extra_args", None)
    request = engine.input_processor.process_inputs(
        name, {"type": "token", "prompt_token_ids": prompt}, vllm.SamplingParams(**settings), ("generate",)
    )
    if unchecked:  # as from a front end that lacks the plug-in
        request.sampling_params.extra_args = unchecked
    engine.add_request(name, request, request.sampling_params)


def _answer(output):
    (completion,) = output.outputs
    return SimpleNamespace(
        tokens=list(completion.token_ids),
        text=completion.text,
        finish_reason=completion.finish_reason,
        logprobs=_plain(completion.logprobs),
        prompt_logprobs=_plain(output.prompt_logprobs and output.prompt_logprobs[1:]),
        kept=completion.sampling_mask and completion.sampling_mask.token_ids,
    )


def _plain(steps):
    return steps and [{token: (entry.logprob, entry.rank) for token, entry in step.items()} for step in steps]

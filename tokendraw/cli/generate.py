"""`tokendraw generate`."""

import argparse
import os
import sys
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from tokendraw.cli import flags, request, settings
from tokendraw.cli.flags import at_least, file_name
from tokendraw.cli.launcher import world_size
from tokendraw.cli.settings import Settings
from tokendraw_config import SamplingParams, read_settings
from tokendraw_config.sampling_params import DEFAULTS
from tokendraw_config.settings.dialects import DIALECT_NAMES
from tokendraw_config.settings.order import active_steps
from tokendraw_config.settings.words import NeedsTokenizerError

_DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(usage_error=parser.error)
    add = parser.add_argument
    add("prompts", nargs="*", metavar="PROMPT", help="decoded in a batch; - reads stdin (default: from --settings)")
    add("--system", metavar="TEXT", help="a system message to put before each prompt")
    add("-n", type=at_least(1), metavar="N", help="completions of each prompt (default: 1)")
    about = f"for each completion; -1 is no limit (default: {request.DEFAULT_MAX_TOKENS})"
    add("--max-tokens", type=at_least(1, unless=-1), metavar="N", help=about)
    add("--stop", type=flags.text, action="append", metavar="TEXT", help="end before this text; may be repeated")
    add("--logprobs", type=at_least(0), metavar="N", help="show each token's logprob and N best alternatives")
    add("--json", action="store_true", help="print one JSON record per completion, with tokens, logprobs and seed")

    add = parser.add_argument_group("model").add_argument
    add("--model", type=file_name, default=_DEFAULT_MODEL, help="a hub name or a folder (default: %(default)s)")
    add("--no-chat", action="store_true", help="continue the prompt as it is, without the chat template")
    add("--device", help="cpu, cuda or cuda:N (default: cuda if there is a GPU)")
    add("--dtype", choices=("float32", "bfloat16", "float16"), help="default: the checkpoint's; float32 on the CPU")
    add("--batch-size", type=at_least(1), default=8, metavar="N", help="completions at once (default: %(default)s)")
    add("--dp-sampling", action="store_true", help="under torchrun, give each rank a share of the requests to sample")

    about = (
        "Flags override --settings, which overrides the model's generation_config.json. If none of them sets"
        " do_sample, a temperature or a filter, and there is no --dialect:"
        f" {settings.describe(SamplingParams.from_dict(settings.FALLBACK))}."
    )
    add = parser.add_argument_group("sampling", about).add_argument
    flags.add_sampling_flags(add)
    add("--settings", type=file_name, metavar="FILE", help="a request body, a preset or a generation_config.json")
    add("--dialect", choices=DIALECT_NAMES, help="use this tool's defaults, filter order and special values")
    add("--json-schema", type=file_name, metavar="FILE", help="output JSON that fits this schema")
    add("--backend", choices=("fused", "flashinfer"), default="fused", help="default: %(default)s")
    add("--screen-head", action="store_true", help="read a one-byte copy of the LM head, and few of its real rows")

    speculation = parser.add_argument_group("speculation")
    add = speculation.add_mutually_exclusive_group().add_argument
    add("--draft-model", type=file_name, metavar="MODEL", help="draft with a smaller model that has the same tokenizer")
    add("--draft-lookup", action="store_true", help="draft by finding the last tokens earlier in the text")
    speculation.add_argument("--draft-tokens", type=at_least(1), metavar="N", help="drafts per step (default: 4)")


def run(args: argparse.Namespace) -> int:
    from_file = read_settings(args.settings) if args.settings else {}
    from_flags = flags.as_settings(args)
    if args.dialect == "transformers" and settings.chooses_distribution(from_flags):
        from_flags["do_sample"] = True  # or that dialect's default would defeat the flag
    chosen = settings.override(from_file, from_flags)

    # Refuse what we can before the model is loaded.
    with suppress(NeedsTokenizerError):
        SamplingParams.from_dict(chosen, dialect=args.dialect)
    request.stream_options(chosen)
    schema = settings.read_schema(args.json_schema) if args.json_schema else None
    options = _runner_options(args)
    if args.system and args.no_chat:
        args.usage_error("--system needs the chat template, which --no-chat leaves out")
    if not (prompts := request.read_prompts(args.prompts, from_file)):
        args.usage_error("give a PROMPT, or --settings with messages or a prompt")
    for key, instead in request.unused_keys(from_file, has_prompts=bool(args.prompts), chat=not args.no_chat).items():
        _warn(f"{key!r} in {args.settings} has no effect" + (f"; use {instead}" if instead else ""))

    # Their advice and progress bars would bury our one-line errors. Downloads still show theirs.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

    import torch

    from tokendraw.cli.printer import Printer
    from tokendraw.cli.torchrun import join_ranks
    from tokendraw_execution import Generator

    dtype = getattr(torch, args.dtype) if args.dtype else None
    with (
        join_ranks(args.device) as place,
        closing(Generator(args.model, device=place.device, dtype=dtype, tp_group=place.ranks, **options)) as generator,
    ):
        merged = settings.override(generator.default_settings, chosen)
        params = _params(args, chosen, merged, generator.tokenizer)
        for name in sorted(active_steps(DEFAULTS | from_flags) - active_steps(vars(params))):
            _warn(f"--{name.replace('_', '-')} has no effect, since other settings switch it off")
        stream = generator.stream(
            prompts if args.no_chat else request.with_system(prompts, chosen),
            params,
            json_schema=schema,
            chat=not args.no_chat,
            **request.stream_options(merged),
        )
        if place.is_first:
            return Printer(prompts, generator.tokenizer, as_json=args.json).show(stream, settings.describe(params))
        for _ in stream:
            pass
        return 0


def _params(args: argparse.Namespace, chosen: Settings, merged: Settings, tokenizer: Any) -> SamplingParams:
    """`chosen` is the user's part of `merged`."""
    read = partial(SamplingParams.from_dict, dialect=args.dialect, tokenizer=tokenizer)
    try:
        params = read(merged if args.dialect else settings.with_fallback(merged))
    except ValueError as error:
        read(chosen)  # raises if the fault is the user's own
        where = f"in {args.model}'s generation_config.json"
        raise ValueError(f"{where}, {error} (or make it null with --settings)") from error
    if params.thinking_budget is not None and not (params.thinking_start_ids and params.thinking_end_ids):
        raise ValueError(f"a thinking budget needs --thinking-start and --thinking-end: {args.model} has no <think>")
    params = replace(params, logprobs=None, max_kept=None)  # the command's reports follow its own flags
    # To `from_dict` some seeds mean none, but a printed seed must repeat its completion.
    return params if args.seed is None else replace(params, seed=args.seed)


def _warn(line: str) -> None:
    print(f"tokendraw: warning: {line}", file=sys.stderr)


def _runner_options(args: argparse.Namespace) -> dict[str, Any]:
    if args.draft_tokens and not (args.draft_model or args.draft_lookup):
        raise ValueError("--draft-tokens needs --draft-model or --draft-lookup")
    if args.dp_sampling and world_size() < 2:
        raise ValueError("--dp-sampling needs two or more ranks: torchrun --nproc-per-node 2 -m tokendraw generate ...")
    options = {
        "draft_model": args.draft_model,
        "draft_lookup": args.draft_lookup,
        "draft_tokens": args.draft_tokens,
        "max_batch_size": args.batch_size,
        "backend": args.backend,
        "logprobs": (args.logprobs or 0) if args.json and not args.screen_head else args.logprobs,
        "dp_sampling": args.dp_sampling,
        "screen_head": args.screen_head,
    }
    return {name: value for name, value in options.items() if value is not None}

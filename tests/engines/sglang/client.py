"""Runs in the engine's first process: starts SGLang, and sends it requests."""

import asyncio
import pkgutil

import sglang
from sglang.srt.arg_groups.model_override_base import resolved_view
from sglang.srt.managers.io_struct import GenerateReqInput
from sglang.srt.server_args import ServerArgs


def generate(options, groups):
    """Each group's requests are sent together, and the groups in turn. Returns the answers under the same names."""
    engine = sglang.Engine(**options)
    try:
        return {name: engine.loop.run_until_complete(_answers(engine, group)) for name, group in groups.items()}
    finally:
        engine.shutdown()


def refusals(options, changes):
    """Starts no engine. For each change to the options, the plug-in's reason for refusing them, or None."""
    from tokendraw.integrations.plugin import PluginError
    from tokendraw.integrations.sglang.start_up import check_options

    reasons = dict.fromkeys(changes)
    for name, change in changes.items():
        try:
            check_options(resolved_view(ServerArgs(**options | change)))
        except PluginError as error:
            reasons[name] = str(error)
    return reasons


async def _answers(engine, requests):
    answers = await asyncio.gather(*(_answer(engine, request) for request in requests.values()))
    return dict(zip(requests, answers, strict=True))


async def _answer(engine, request):
    request = dict(request)
    if processor := request.pop("processor", None):
        request["custom_logit_processor"] = pkgutil.resolve_name(processor).to_str()
    try:
        # `async_generate` lacks some of the fields that the HTTP server takes.
        return await anext(engine.tokenizer_manager.generate_request(GenerateReqInput(**request), None))
    except Exception as error:
        return {"error": str(error)}

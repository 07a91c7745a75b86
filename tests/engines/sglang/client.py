"""Runs in the engine's first process: starts SGLang, and sends it requests."""

import asyncio
import pkgutil

import sglang
from sglang.srt.managers.io_struct import GenerateReqInput


def generate(options, groups):
    """Each group's requests are sent together, and the groups in turn. Returns the answers under the same names."""
    engine = sglang.Engine(**options)
    try:
        return {name: engine.loop.run_until_complete(_answers(engine, group)) for name, group in groups.items()}
    finally:
        engine.shutdown()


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

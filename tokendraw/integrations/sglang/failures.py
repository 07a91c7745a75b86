"""Ends a request whose row failed. The statuses travel to the host beside the tokens, so no step waits for them."""

from http import HTTPStatus
from typing import Any

import torch
from sglang.srt.managers.req_types import FINISH_ABORT
from sglang.srt.utils.device import async_d2h
from torch import Tensor

from tokendraw_kernel import Status

_CAUSES = {
    Status.NON_FINITE: "the logits hold NaN or +inf, or a custom logit processor failed",
    Status.EMPTY: "the request's grammar and bans leave no token",
    Status.BAD_SETTING: "the request's history or drafts are out of range",
}


def send_statuses(status: Tensor, logits_output: Any) -> None:
    on_host, arrived = async_d2h(status), torch.get_device_module(status.device).Event()
    arrived.record()
    logits_output.tokendraw_statuses = on_host, arrived


def abort_failed_requests(batch: Any, logits_output: Any) -> None:
    """Call when the engine reads a step's tokens, before it appends them."""
    if (sent := getattr(logits_output, "tokendraw_statuses", None)) is None:
        return
    on_host, arrived = sent
    arrived.synchronize()
    if not any(statuses := on_host.tolist()):
        return
    for req, status in zip(batch.reqs, map(Status, statuses), strict=True):
        is_token_used = req is not batch.chunked_req and req.beam_group is None
        if status is not Status.OK and is_token_used and not req.finished():
            is_users = status is Status.EMPTY
            code = HTTPStatus.BAD_REQUEST if is_users else HTTPStatus.INTERNAL_SERVER_ERROR
            kind = "BadRequestError" if is_users else "InternalServerError"
            req.request_finish(FINISH_ABORT(f"tokendraw: {_CAUSES[status]}", code, kind))

"""Ends the requests whose rows failed, as with NaN logits, and no others.

vLLM has no field for that. So on the host, a worker writes the negated status over the placeholder token, and the
scheduler takes it out again.
"""

from collections.abc import Callable
from typing import Any

from vllm.outputs import RequestError

from tokendraw.integrations.vllm.log import logger
from tokendraw_config.choices import Status


def mark_failed_requests(get_output: Callable[..., Any], pending: Any) -> Any:
    output = get_output(pending)  # it waits for the step, and so for our copy of the statuses
    statuses = pending.sampler_output.status.numpy()
    for index in statuses.nonzero()[0]:
        output.sampled_token_ids[index][-1] = -int(statuses[index])
    return output


def end_failed_requests(update_from_output: Callable[..., Any], scheduler: Any, scheduled: Any, output: Any) -> Any:
    for request_id, tokens in zip(output.req_ids, output.sampled_token_ids or (), strict=False):
        if tokens and tokens[-1] < 0:
            message = f"no token could be drawn ({Status(-tokens.pop()).name})"
            logger.error("Request %s ends, since %s", request_id, message)
            # The scheduler ends the requests in this table with their errors, whatever the cause.
            scheduler.grammar_compile_error_reqs[request_id] = RequestError(code="sampling_error", message=message)
            if not tokens:  # it takes the prompt's logprobs only along with a token
                output.prompt_logprobs_dict.pop(request_id, None)
                output.prompt_token_id_logprobs_dict.pop(request_id, None)
    return update_from_output(scheduler, scheduled, output)

"""The requests that the engines are sent, by group and name."""

from tests.engines.sglang.cpu_model import NAN_FROM_LENGTH
from tests.runtime_execution.models import EOS, VOCAB
from tokendraw_config import SamplingParams

LENGTH = 24
PROMPT = [5, 9, 5, 9, 5, 200, 3, 41, 17, 8, 8, 8, 90, 2, 5, 9, 5, 9, 7]
# These favour a few tokens, so that the text repeats itself: lookups find drafts, and DRY finds runs. Token 0 is
# the one that pads drafts, and that a failed row gets.
FEW = {0: 6.0, 5: 6.0, 9: 6.0}
_FEW_AS_JSON = {str(token): bias for token, bias in FEW.items()}
PATTERN = "(yes|no), [a-c]{6}!"
_OUR_PROCESSORS = "tests.engines.sglang.processors"
_DISALLOWING = {"processor": "sglang.srt.sampling.custom_logit_processor:DisallowedTokensLogitsProcessor"}


def request(prompt=PROMPT, *, fields=None, **settings):
    defaults = {"max_new_tokens": LENGTH, "ignore_eos": True}
    return {"input_ids": prompt, "sampling_params": defaults | settings, **(fields or {})}


def _alike(seed, **settings):
    """For settings that both sides name alike."""
    return request(sampling_seed=seed, **settings), SamplingParams(seed=seed, filter_order="joint", **settings)


def _extra(seed, **settings):
    ours = SamplingParams(**{"seed": seed, "filter_order": "joint", "logit_bias": FEW} | settings)
    return request(sampling_seed=seed, logit_bias=_FEW_AS_JSON, custom_params=settings), ours


# Each request, and the settings under which tokendraw's own decoder must give its tokens.
SEEDED = {
    "plain": _alike(1),
    "greedy": _alike(2, temperature=0, repetition_penalty=1.5),
    "greedy, whatever the top-k": (request(temperature=0, custom_params={"top_k": 40}), SamplingParams(temperature=0)),
    "filters": _alike(-1, temperature=0.8, top_k=12, top_p=0.3),
    "penalties": _alike(2**63 - 1, temperature=0.5, repetition_penalty=1.3, frequency_penalty=0.4, presence_penalty=1),
    "bias": (
        request(sampling_seed=5, logit_bias=_FEW_AS_JSON, frequency_penalty=0.2),
        SamplingParams(seed=5, logit_bias=FEW, frequency_penalty=0.2),
    ),
    "min_new_tokens": (
        request(
            sampling_seed=6, logit_bias={str(EOS): 30, "7": 20}, stop_token_ids=[7], min_new_tokens=9, ignore_eos=False
        ),
        SamplingParams(seed=6, logit_bias={EOS: 30, 7: 20}, stop_token_ids=[7, EOS], min_tokens=9),
    ),
    "dry": _extra(7, dry_multiplier=0.8, dry_allowed_length=1, dry_breaker_ids=[9]),
    "xtc": _extra(8, xtc_probability=0.5, xtc_threshold=0.05, min_p=0.02),
    "filter_order": _extra(9, top_k=3, top_p=0.7, filter_order="sequential", no_repeat_ngram_size=4),
    "thinking_budget": _extra(10, thinking_budget=5, thinking_start_ids=[7], thinking_end_ids=[100, 101]),
    "banned_sequences": (
        request(
            sampling_seed=11,
            logit_bias=_FEW_AS_JSON,
            custom_params={"tokendraw": '{"banned_sequences": [[5, 9], [0, 0]]}'},  # it lets no list of lists through
        ),
        SamplingParams(seed=11, logit_bias=FEW, banned_sequences=[[5, 9], [0, 0]]),
    ),
}

GRAMMARS = {
    "sampled": request(sampling_seed=1, regex=PATTERN, ignore_eos=False, presence_penalty=0.5),
    "greedy": request(temperature=0, regex=PATTERN, ignore_eos=False),
    "bystander": SEEDED["plain"][0],
}

PROCESSORS = {
    "unaware": request(fields={"processor": f"{_OUR_PROCESSORS}:Cycle"}, custom_params={}),
    "aware": request(fields={"processor": f"{_OUR_PROCESSORS}:CycleThroughDrafts"}, custom_params={}),
    "engine's": request(
        fields=_DISALLOWING,
        sampling_seed=3,
        logit_bias=_FEW_AS_JSON,
        custom_params={"token_ids": [5, 9], "thinking_budget": 4},  # beside a processor, the budget is the processor's
    ),
    "bystander": SEEDED["plain"][0],
}
DISALLOWED = SamplingParams(seed=3, logit_bias=FEW, banned_token_ids=[5, 9])


def with_logprobs(count, named_ids=None, **settings):
    fields = {"return_logprob": True, "top_logprobs_num": count, "token_ids_logprob": named_ids}
    return request(fields=fields, **{"temperature": 0, "max_new_tokens": 10} | settings)


# All of these take the best token, so the stock engine gives the same ones. The groups' batches take different routes.
_BEST_ONLY = 1e-6  # as top-p: unlike greedy sampling, it leaves a temperature for the logprobs
LOGPROBS = {
    "short lists": {
        "none": with_logprobs(0),
        "tempered": with_logprobs(3, temperature=0.7, top_p=_BEST_ONLY),
        "edited": with_logprobs(5, logit_bias=_FEW_AS_JSON, frequency_penalty=0.7, presence_penalty=0.3),
    },
    "one length": {"first": with_logprobs(2), "second": with_logprobs(2, logit_bias=_FEW_AS_JSON)},
    "long lists": {
        "long": with_logprobs(70, temperature=1.5, top_p=_BEST_ONLY),
        "named": with_logprobs(1, [4, 200]),
        "masked": with_logprobs(2, regex="[a-c]{10}"),
    },
}


def _with_masks(mode="support", **settings):
    return request(fields={"return_sampling_mask": True, "sampling_logprobs_mode": mode}, **settings)


# These ask for one token, or take the best, so the stock engine's answers do not depend on its noise either.
WITHOUT_DRAFTS = {
    "masks": {
        "nucleus": _with_masks(max_new_tokens=1, temperature=1.2, top_k=20, top_p=0.6, logit_bias={"7": 3}),
        "min_p": _with_masks(max_new_tokens=1, top_k=40, min_p=0.2),
        "greedy": _with_masks("selected", temperature=0, frequency_penalty=1),
    },
    "beams": {"beams": request(beam_width=3, n=2, max_new_tokens=5), "greedy": request(temperature=0)},
    "prompt": {"logprobs": with_logprobs(2, max_new_tokens=1) | {"logprob_start_len": 0}},
    "no output": {"scores": with_logprobs(0, [4, 200], max_new_tokens=0)},
}
# What the stock engine's noise would change.
SAMPLED_WITHOUT_DRAFTS = {
    "sampled": {
        "masks": _with_masks(sampling_seed=-1, temperature=0.8, top_k=12, top_p=0.3),
        "completions": request(sampling_seed=1, n=3),
        "masks and DRY": _with_masks(top_k=5, custom_params={"dry_multiplier": 1}),
        "masks and repetition": _with_masks(top_k=5, repetition_penalty=1.2),
    }
}

# Each request, and what its error must say.
REFUSED = {
    "out of range": (request(custom_params={"dry_multiplier": -1}), "dry_multiplier must be"),
    "wrong type": (request(custom_params={"typical_p": "high"}), "typical_p must be"),
    "misspelt": (request(custom_params={"xtc_probabilty": 0.5}), "did you mean 'xtc_probability'"),
    "lacking": (request(custom_params={"mirostat": 2}), "mirostat"),
    "unknown token": (request(custom_params={"banned_token_ids": [VOCAB]}), "banned_token_ids must hold ids"),
    "no markers": (request(custom_params={"thinking_budget": 3}), "thinking_budget needs both"),
    "bad JSON": (request(custom_params={"tokendraw": "{"}), "'tokendraw' is not JSON"),
    "bad processor": (request(fields={"custom_logit_processor": "{"}), "custom_logit_processor cannot be loaded"),
    "bad index": (request(fields=_DISALLOWING, custom_params={"token_ids": [VOCAB]}), "token_ids must be under"),
    "engine's seed": (request(custom_params={"seed": 1}), "seed cannot be set"),
    "engine's stops": (request(custom_params={"stop_token_ids": [7]}), "stop_token_ids cannot be set"),
    "engine's reports": (request(custom_params={"logprobs": 3}), "logprobs cannot be set"),
    "beams": (request(beam_width=3, custom_params={"allowed_token_ids": [3, 4]}), "cannot follow allowed_token_ids"),
}
# The engine refuses this one itself, before its processor has been looked at.
_STUB = request(fields={"custom_logit_processor": "{", "return_logprob": True, "logprob_start_len": 100})
# These two share a processor, which fails for the second once they decode together.
SHARERS = {
    "sharer": request(
        fields={"processor": f"{_OUR_PROCESSORS}:Shift"}, temperature=0, custom_params={"most": LENGTH + 1}
    ),
    "spoiler": request(fields={"processor": f"{_OUR_PROCESSORS}:Shift"}, temperature=0, custom_params={"most": 4}),
}
FAILING = {
    "NaN in the prompt": (request([5] * NAN_FROM_LENGTH), "NaN"),
    "NaN later": (request([5] * (NAN_FROM_LENGTH - 3), frequency_penalty=2), "NaN"),
    "NaN with logprobs": (with_logprobs(2) | {"input_ids": [5] * (NAN_FROM_LENGTH - 1)}, "NaN"),
    "NaN under a grammar": (request([5] * (NAN_FROM_LENGTH - 2), regex=PATTERN), "NaN|Grammar"),
    "no token left": (request(custom_params={"allowed_token_ids": [3], "no_repeat_ngram_size": 2}), "leave no token"),
    "broken processor": (request(fields={"processor": f"{_OUR_PROCESSORS}:Broken"}), "processor failed"),
}


def _requests_of(table):
    return {name: sent for name, (sent, _) in table.items()}


# The troublemakers go first, so that every other request shows that they left no harm in their slots.
EVERYTHING = {
    "troublemakers": _requests_of(REFUSED | FAILING) | {"stub": _STUB, "bystander": SEEDED["penalties"][0]},
    "sharers": SHARERS,
    "sharer alone": {"sharer": SHARERS["sharer"]},
    "seeded": _requests_of(SEEDED),
    "grammars": GRAMMARS,
    "processors": PROCESSORS,
    "unseeded": {"first": request(), "second": request()},
    **LOGPROBS,
}
PROBE = {
    "probe": {
        "seeded": SEEDED["greedy"][0],
        "import": request(fields={"processor": f"{_OUR_PROCESSORS}:IsKernelImported"}, max_new_tokens=1),
    }
}

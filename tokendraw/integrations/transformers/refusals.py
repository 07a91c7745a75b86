"""What a call of `generate` may ask for that `TransformersLoop` does not do."""

from transformers import GenerationConfig, GenerationMixin

from tokendraw.integrations.transformers.call import GenerateCall
from tokendraw_config.sampling_params import DEFAULTS, SamplingParams, switched_on

# For each of transformers' other ways to decode, how to switch it off.
_REMEDIES = {
    "beam_search": "pass num_beams=1",
    "beam_sample": "pass num_beams=1",
    "group_beam_search": "pass num_beams=1",
    "constrained_beam_search": "leave out constraints and force_words_ids",
    "contrastive_search": "leave out penalty_alpha",
    "dola_generation": "leave out dola_layers",
    "assisted_generation": "leave out assistant_model, prompt_lookup_num_tokens, assistant_early_exit and use_mtp",
}
# A generation config can carry these as entries of its own, but transformers builds no processor for them.
_UNKNOWN_TO_TRANSFORMERS = DEFAULTS.keys() - vars(GenerationConfig()).keys()


def check_supported(call: GenerateCall) -> None:
    if type(call.model)._sample is not GenerationMixin._sample:
        raise ValueError(f"TransformersLoop cannot replace the sampling loop that {type(call.model).__name__} brings")

    mode = call.config.get_generation_mode(call.assistant_model).value
    if mode not in ("greedy_search", "sample"):
        remedy = _REMEDIES.get(mode, "switch it off")
        raise ValueError(f"TransformersLoop does not do {mode.replace('_', ' ')}; {remedy}")

    entries = {name: value for name in _UNKNOWN_TO_TRANSFORMERS if (value := vars(call.config).get(name)) is not None}
    if names := ", ".join(switched_on(SamplingParams(**entries))):
        raise ValueError(
            f"TransformersLoop reads only transformers' own settings, and the generation config also has {names}; "
            "set each to None"
        )

"""Sampling settings as other tools write them: request bodies, generation configs and JSON files."""

import difflib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tokendraw_config import checks

SYNONYMS = {"min_new_tokens": "min_tokens", "sampling_seed": "seed"}
_TRANSLATED = ("do_sample", "ignore_eos", "eos_token_id", "suppress_tokens", "bad_words_ids")

# Other samplers' methods that we lack, each with the values that turn it off. Saved configs list many of them.
_LACKING: dict[str, tuple[object, ...]] = {
    # transformers
    "begin_suppress_tokens": ([],),
    "constraints": ([],),
    "diversity_penalty": (0,),
    "dola_layers": (),
    "encoder_no_repeat_ngram_size": (0,),
    "encoder_repetition_penalty": (1,),
    "epsilon_cutoff": (0,),
    "eta_cutoff": (0,),
    "exponential_decay_length_penalty": (),
    "force_words_ids": ([],),
    "forced_bos_token_id": (),
    "forced_decoder_ids": ([],),
    "forced_eos_token_id": (),
    "guidance_scale": (1,),
    "length_penalty": (1,),
    "min_length": (0,),
    "no_repeat_ngram_size": (0,),
    "num_beam_groups": (1,),
    "num_beams": (1,),
    "penalty_alpha": (0,),
    "sequence_bias": ([], {}),
    "top_h": (),
    "typical_p": (1,),
    "watermarking_config": (),
    # OpenAI-compatible servers
    "bad_words": ([],),
    "best_of": (1,),
    "custom_logit_processor": (),
    "dry_multiplier": (0,),
    "dynatemp_range": (0,),
    "logits_processors": ([],),
    "mirostat": (0,),
    "mirostat_mode": (0,),
    "repeat_penalty": (1,),
    "smoothing_factor": (0,),
    "tfs": (1,),
    "tfs_z": (1,),
    "top_a": (0,),
    "top_n_sigma": (-1, 0),
    "typ_p": (1,),
    "use_beam_search": (False,),
    "xtc_probability": (0,),
}


def read_json(path: str | os.PathLike[str]) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a JSON file for `SamplingParams.from_dict`. UTF-8, -16 and -32 work, with or without a byte-order mark."""
    settings = read_json(path)
    if not isinstance(settings, dict):
        raise checks.refusal(str(path), settings, 'a JSON object such as {"temperature": 0.7}')
    return settings


def translate_settings(settings: Mapping[str, Any], field_names: Sequence[str]) -> dict[str, Any]:
    """Turn `settings` into keywords for the fields in `field_names`."""
    if not isinstance(settings, Mapping):
        raise checks.refusal("settings", settings, "a mapping from name to value")
    given = {key: value for key, value in settings.items() if value is not None}
    keywords: dict[str, Any] = {}
    for key, value in given.items():
        name = SYNONYMS.get(key, key)
        if name in _TRANSLATED:
            continue
        if name not in field_names:
            _refuse_if_it_samples(key, value, field_names)
        elif keywords.setdefault(name, value) is not value and keywords[name] != value:
            raise ValueError(f"{name} is given under two names, as {keywords[name]!r} and as {value!r}")

    bias = keywords.get("logit_bias")
    if isinstance(bias, Mapping):
        keywords["logit_bias"] = {token: value for token, value in bias.items() if value is not None}
    elif isinstance(bias, list) and not bias:  # how some languages write an empty map
        del keywords["logit_bias"]
    if not checks.flag("do_sample", given.get("do_sample", True)):
        keywords["temperature"] = 0.0
    stops = _ids(given, "stop_token_ids")
    if not checks.flag("ignore_eos", given.get("ignore_eos", False)):
        stops += _ids(given, "eos_token_id")
    bans = _ids(given, "banned_token_ids") + _ids(given, "suppress_tokens") + _bad_words(given.get("bad_words_ids", []))
    return keywords | {"stop_token_ids": tuple(dict.fromkeys(stops)), "banned_token_ids": tuple(dict.fromkeys(bans))}


def _refuse_if_it_samples(key: str, value: object, field_names: Sequence[str]) -> None:
    if key in _LACKING and value not in _LACKING[key]:
        raise ValueError(f"{key}={value!r} is a sampling setting that tokendraw does not have; remove it")
    # Skipping "topP" or "temprature" as unrelated would silently sample from another distribution.
    names = {_letters(name): name for name in (*field_names, *SYNONYMS, *_TRANSLATED)}
    if near := difflib.get_close_matches(_letters(str(key)), names, n=1, cutoff=0.93):
        raise ValueError(f"{key!r} is not a setting; did you mean {names[near[0]]!r}?")


def _letters(key: str) -> str:
    return "".join(filter(str.isalnum, key)).lower()


def _ids(given: Mapping[str, Any], key: str) -> tuple[int, ...]:
    ids = checks.plain(given.get(key, ()))
    return checks.integers(key, [ids] if isinstance(ids, int | float) else ids)


def _bad_words(words: object) -> tuple[int, ...]:
    """A bad word of one token is a ban. Longer ones depend on the tokens before them."""
    if not isinstance(words, list | tuple) or not all(isinstance(ids, list | tuple) and len(ids) == 1 for ids in words):
        raise checks.refusal("bad_words_ids", words, "words of one token each, such as [[5], [9]]")
    return checks.integers("bad_words_ids", [ids[0] for ids in words])

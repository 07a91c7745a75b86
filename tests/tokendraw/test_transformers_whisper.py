"""Whisper calls `generate` for each window and each retry, with only the rows that need it."""

import pytest
import torch

from tests.tokendraw.seq2seq import WINDOW, recordings, tiny_whisper
from tokendraw import TransformersLoop, TransformersSampler, derive_seed

TEMPERATURES = (0.0, 0.4, 0.8)


def transcribe(features, **options):
    """The tokens of each row, and the number of rows in each attempt."""
    model, attempts = tiny_whisper(), []
    model.model.encoder.register_forward_hook(lambda module, inputs, output: attempts.append(len(output[0])))
    rows = model.generate(features, **options).tolist()
    return [[token for token in row if token != model.config.pad_token_id] for row in rows], attempts


@pytest.mark.parametrize(("threshold", "attempts"), [(-0.1, [2, 2, 2]), (-9.0, [2])])
def test_it_retries_as_it_does_without_us(threshold, attempts):
    options = {"temperature": TEMPERATURES, "logprob_threshold": threshold}
    assert transcribe(recordings(2), **options)[1] == attempts
    tokens, ours = transcribe(recordings(2), custom_generate=TransformersLoop(7), **options)
    assert ours == attempts
    last = TEMPERATURES[len(attempts) - 1]
    assert tokens == transcribe(recordings(2), custom_generate=TransformersLoop(7), temperature=last)[0]


@pytest.mark.parametrize(("threshold", "is_skipped"), [(0.0, True), (1.0, False)])
def test_it_skips_silence_as_it_does_without_us(threshold, is_skipped):
    options = {"temperature": 0.0, "logprob_threshold": -0.1, "no_speech_threshold": threshold}
    tokens, _ = transcribe(recordings(1), custom_generate=TransformersLoop(), **options)
    assert tokens == transcribe(recordings(1), **options)[0]
    assert (tokens == [[]]) is is_skipped


@pytest.mark.parametrize("cache", [None, "static"])
def test_a_recording_keeps_its_seed_when_only_some_are_retried(cache):
    options = {"temperature": (0.0, 1.5), "logprob_threshold": THRESHOLD, "cache_implementation": cache}
    features, seeds = recordings(4), [5, 6, 7, 8]
    tokens, attempts = transcribe(features, custom_generate=TransformersLoop(seeds), **options)
    alone = [transcribe(features[[row]], custom_generate=TransformersLoop(seeds[row]), **options) for row in range(4)]
    assert tokens == [rows[0] for rows, _ in alone]
    assert len(attempts) == 2 and len(alone[0][1]) == 1  # so the rows that were retried have moved


def test_a_recording_keeps_its_seed_when_a_shorter_one_ends():
    features, lengths, seeds = recordings(2, 3 * WINDOW), [WINDOW + 2, 3 * WINDOW], [5, 6]
    mask = torch.arange(3 * WINDOW) < torch.tensor(lengths)[:, None]
    options = {"temperature": 1.0, "return_timestamps": True}
    tokens, attempts = transcribe(features, attention_mask=mask, custom_generate=TransformersLoop(seeds), **options)
    assert (attempts[0], attempts[-1]) == (2, 1)
    assert tokens[1:] == transcribe(features[1:], custom_generate=TransformersLoop(6), **options)[0]


def test_the_sequences_of_a_recording_get_derived_seeds():
    features, seeds = recordings(2), torch.tensor([5, 6])
    options = {"temperature": 1.0, "top_k": 0}
    expected = [
        transcribe(features[[row]], custom_generate=TransformersLoop(derive_seed(5 + row, index)), **options)[0][0]
        for row in range(2)
        for index in range(2)
    ]
    assert expected[0] != expected[1]
    for ours in ({"custom_generate": TransformersLoop(seeds)}, {"logits_processor": [TransformersSampler(seed=seeds)]}):
        assert transcribe(features, num_return_sequences=2, **options, **ours)[0] == expected


@pytest.mark.parametrize("options", [{"temperature": TEMPERATURES}, {"temperature": 0.0, "no_speech_threshold": 0.6}])
def test_the_sampler_refuses_a_logprob_threshold_that_could_act(options):
    with pytest.raises(ValueError, match="logprob_threshold.*TransformersLoop"):
        transcribe(recordings(1), logits_processor=[TransformersSampler()], logprob_threshold=-0.1, **options)


def test_the_sampler_accepts_one_that_could_not():
    options = {"logits_processor": [TransformersSampler(seed=7)], "temperature": 0.0}
    assert transcribe(recordings(1), logprob_threshold=-0.1, **options) == transcribe(recordings(1), **options)

"""Whisper calls `generate` for each window and each retry, with only the rows that need it."""

import pytest
import torch
import transformers

from tests.tokendraw.seq2seq import WINDOW, recordings, tiny_whisper, whisper_pipeline
from tokendraw import TransformersLoop, TransformersSampler, derive_seed

TEMPERATURES = (0.0, 0.4, 0.8)


def transcribe(features, **options):
    """The tokens of each row, and the number of rows in each attempt."""
    model, attempts = tiny_whisper(timestamps=options.get("return_timestamps", False)), []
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
    """Greedily, the first recording's mean logprob is -1.07, and the others' are under -1.27."""
    options = {"temperature": (0.0, 1.5), "logprob_threshold": -1.2, "cache_implementation": cache}
    features, seeds = recordings(4), [5, 6, 7, 8]
    tokens, attempts = transcribe(features, custom_generate=TransformersLoop(seeds), **options)
    alone = [transcribe(features[[row]], custom_generate=TransformersLoop(seeds[row]), **options) for row in range(4)]
    assert tokens == [rows[0] for rows, _ in alone]
    assert len(attempts) == 2 and [len(own) for _, own in alone] == [1, 2, 2, 2]  # so the retried rows have moved


def test_a_recording_keeps_its_seed_when_a_shorter_one_ends():
    features, lengths, seeds = recordings(2, 3 * WINDOW), [WINDOW + 2, 3 * WINDOW], [5, 6]
    mask = torch.arange(3 * WINDOW) < torch.tensor(lengths)[:, None]
    options = {"temperature": 1.0, "return_timestamps": True}
    tokens, attempts = transcribe(features, attention_mask=mask, custom_generate=TransformersLoop(seeds), **options)
    assert (attempts[0], attempts[-1]) == (2, 1)
    assert tokens[1:] == transcribe(features[1:], custom_generate=TransformersLoop(6), **options)[0]


def test_the_sequences_of_a_recording_get_derived_seeds():
    features, seeds = recordings(2), torch.tensor([5, 6])
    options = {"do_sample": True, "temperature": 1.0, "top_k": 0}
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


def test_the_samplers_seeds_follow_their_recordings():
    """A later window has as many rows as there are seeds, but both rows belong to one recording."""
    features, lengths = recordings(2, 3 * WINDOW), torch.tensor([WINDOW + 2, 3 * WINDOW])
    options = {"return_timestamps": True, "num_return_sequences": 2, "do_sample": True, "temperature": 1.0, "top_k": 0}
    options["attention_mask"] = torch.arange(3 * WINDOW) < lengths[:, None]
    ours = transcribe(features, logits_processor=[TransformersSampler(seed=torch.tensor([5, 6]))], **options)
    assert ours == transcribe(features, custom_generate=TransformersLoop([5, 6]), **options)
    assert 2 in ours[1]


def test_the_padding_of_a_recording_does_not_reach_an_assistant_that_has_no_encoder():
    assistant = transformers.WhisperForCausalLM(tiny_whisper().config).eval()
    mask = torch.arange(WINDOW)[None] < 10
    options = {"attention_mask": mask, "logits_processor": [TransformersSampler(attention_mask=mask, seed=7)]}
    assert transcribe(recordings(1), assistant_model=assistant, **options)[0] == transcribe(recordings(1), **options)[0]


def test_a_pipeline_retries_and_gives_the_same_texts_in_any_batches():
    pipeline, attempts = whisper_pipeline(), []
    pipeline.model.model.encoder.register_forward_hook(lambda module, inputs, output: attempts.append(len(output[0])))
    sounds = list(
        torch.randn(2, pipeline.feature_extractor.n_samples, generator=torch.Generator().manual_seed(1)).numpy()
    )

    def texts(seed, batch_size, **options):
        options |= {"custom_generate": TransformersLoop(seed), "num_beams": 1, "max_new_tokens": 8}
        return [output["text"] for output in pipeline(sounds, batch_size=batch_size, generate_kwargs=options)]

    retried = texts(7, 2, temperature=TEMPERATURES, logprob_threshold=-0.1)
    assert attempts == [2, 2, 2]
    assert retried == texts(7, 1, temperature=0.8) != texts(8, 1, temperature=0.8)


@pytest.mark.parametrize(
    "ours", [{"custom_generate": TransformersLoop()}, {"logits_processor": [TransformersSampler()]}]
)
def test_the_beams_that_a_pipeline_has_by_default_are_refused(ours):
    pipeline = whisper_pipeline()
    with pytest.raises(ValueError, match="pass num_beams=1"):
        pipeline(torch.zeros(100).numpy(), generate_kwargs=ours | {"max_new_tokens": 8})

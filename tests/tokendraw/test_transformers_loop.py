import math
import subprocess
import sys

import pytest
import torch
import transformers

import tokendraw
from tests.runtime_execution.models import PROMPTS, complete, new_runner, save_tiny_model, tiny_model, tokens_of
from tests.tokendraw.seq2seq import padded, tiny_t5
from tokendraw import SamplingParams, TransformersLoop, derive_seed

STEPS = 8
WITH_SCORES = {"return_dict_in_generate": True, "output_scores": True}


def generate(model, prompts, seed=7, pad=0, **options):
    inputs = padded(prompts, "right" if model.config.is_encoder_decoder else "left", pad, model.device)
    options = {"do_sample": True, "max_new_tokens": STEPS, "custom_generate": TransformersLoop(seed)} | options
    output = model.generate(**inputs, **options)
    if options.get("return_dict_in_generate"):
        return output
    return output[:, 1 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1] :].tolist()


@pytest.fixture(params=[tiny_model, tiny_t5])
def model(request):
    return request.param()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.7, "top_k": 5},
        {"temperature": 1.5, "top_k": 0, "top_p": 0.9, "min_p": 0.02},
        {"typical_p": 0.6, "epsilon_cutoff": 0.01, "eta_cutoff": 0.02},
        {"repetition_penalty": 1.7, "no_repeat_ngram_size": 2, "suppress_tokens": list(range(100, 200))},
        {"do_sample": False, "repetition_penalty": 1.3},
    ],
)
def test_a_padded_batch_gets_the_runners_tokens(settings, device):
    model = tiny_model(device=device)
    params = SamplingParams.from_dict({"do_sample": True, "seed": 7} | settings, dialect="transformers")
    expected = complete(new_runner(model), params=params, max_tokens=STEPS)
    assert generate(model, PROMPTS, **settings) == tokens_of(expected)


def test_the_settings_may_come_from_the_models_config_or_the_calls(model):
    settings = {"do_sample": True, "temperature": 3.0, "top_k": 4, "max_new_tokens": STEPS}
    expected = generate(model, PROMPTS[:1], **settings)[0]
    assert expected != generate(model, PROMPTS[:1])[0]
    inputs = padded(PROMPTS[:1]) | {"custom_generate": TransformersLoop(7)}
    given = model.generate(**inputs, generation_config=transformers.GenerationConfig(**settings))
    model.generation_config.update(**settings)
    assert given[0, -STEPS:].tolist() == model.generate(**inputs)[0, -STEPS:].tolist() == expected


class Replay(transformers.StoppingCriteria):
    """Makes transformers' own loop follow given sequences, by overwriting each token that it picks."""

    def __init__(self, sequences):
        self.sequences = sequences

    def __call__(self, input_ids, scores, **_):
        input_ids.copy_(self.sequences[:, : input_ids.shape[1]])
        return input_ids.new_zeros(len(input_ids), dtype=torch.bool)


@pytest.mark.parametrize(
    "settings",
    [
        {"do_sample": False},
        {"top_k": 0, "temperature": 0.6},
        {"temperature": 0.8, "top_k": 20, "top_p": 0.9, "min_p": 0.05},
        {"top_k": 0, "typical_p": 0.3},
        {"top_k": 0, "epsilon_cutoff": 0.004, "eta_cutoff": 0.02},
        {"temperature": 1.3, "top_h": 0.6, "top_p": 0.9},
        {"temperature": 0.8, "renormalize_logits": True},
        {"temperature": 0.8, "watermarking_config": transformers.WatermarkingConfig(bias=3.0)},
        {"sequence_bias": [[[3], 4.0], [[3, 3], -9.0]], "bad_words_ids": [[4]], "begin_suppress_tokens": [3]},
        {"encoder_repetition_penalty": 2.0, "encoder_no_repeat_ngram_size": 2, "repetition_penalty": 1.2},
        {"eos_token_id": 1, "min_new_tokens": 7, "forced_eos_token_id": 1, "exponential_decay_length_penalty": (7, 2)},
        {"prefix_allowed_tokens_fn": lambda row, ids: range(row, 200, len(ids))},
        {"logits_processor": [transformers.TopKLogitsWarper(2, min_tokens_to_keep=9)], "top_k": 0},
        {"logits_processor": [lambda ids, scores: -scores], "repetition_penalty": 2.0, "temperature": 0.5},
    ],
    ids="+".join,
)
def test_scores_are_those_of_transformers_own_loop(model, settings, device):
    model, prompts = model.to(device), [PROMPTS[0], PROMPTS[3]]
    options = settings | WITH_SCORES | {"output_logits": True}
    ours = generate(model, prompts, **options)
    theirs = generate(model, prompts, custom_generate=None, stopping_criteria=[Replay(ours.sequences)], **options)
    assert type(ours) is type(theirs) and list(ours) == list(theirs)
    torch.testing.assert_close(ours.logits, theirs.logits)
    torch.testing.assert_close(ours.scores, theirs.scores)
    assert model.compute_transition_scores(ours.sequences, ours.scores).isfinite().all()


def test_guidance_runs():
    model, options = tiny_model(), {"do_sample": False, "guidance_scale": 3.0}
    guided = generate(model, PROMPTS[:1], **options)
    assert guided == generate(model, PROMPTS[:1], custom_generate=None, **options)
    assert guided != generate(model, PROMPTS[:1], do_sample=False)


def test_transition_scores_are_the_drawn_tokens_logprobs(model):
    settings = {"temperature": 2.0, "top_k": 30, "top_p": 0.99}
    output = generate(model, PROMPTS, output_logits=True, **settings, **WITH_SCORES)
    tokens = output.sequences[:, -STEPS:].T
    expected = [tokendraw.score(*step, **settings).logprob for step in zip(output.logits, tokens, strict=True)]
    logprobs = model.compute_transition_scores(output.sequences, output.scores, normalize_logits=True)
    torch.testing.assert_close(logprobs, torch.stack(expected, dim=1), atol=1e-4, rtol=0)
    assert logprobs.mean() < -1


def test_tokens_tied_at_a_cut_all_keep_their_scores():
    level = [lambda ids, scores: torch.zeros_like(scores)]
    output = generate(tiny_model(), PROMPTS, logits_processor=level, top_p=0.1, **WITH_SCORES)
    assert not torch.stack(output.scores).any()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"repetition_penalty": 50.0},
        {"no_repeat_ngram_size": 1},
        {"encoder_repetition_penalty": 0.02},
        {"encoder_no_repeat_ngram_size": 1},
        {"bad_words_ids": [[3, 7, 3]]},
        {"sequence_bias": [[[3], 9.0], [[3, 7, 3], -50.0]]},
        {"forced_bos_token_id": 11},
        {"eos_token_id": 3, "pad_token_id": 3, "min_length": 6},
        {"eos_token_id": 3, "pad_token_id": 3, "min_new_tokens": 2},
    ],
    ids="+".join,
)
def test_a_row_depends_on_neither_its_padding_nor_its_batch(model, settings):
    """The padding is a token that the model is made to like, so it shows if that is taken for history."""
    options = {"pad": 3, "sequence_bias": [[[3], 9.0]], "num_return_sequences": 2} | settings
    alone = [
        generate(model, [prompt], derive_seed(7, index), **options | {"num_return_sequences": 1})[0]
        for prompt in PROMPTS
        for index in range(2)
    ]
    together = generate(model, PROMPTS, **options)
    assert [row[: len(own)] for row, own in zip(together, alone, strict=True)] == alone


def test_an_encoder_decoder_counts_positions_in_its_own_unpadded_prompt():
    model, starts = tiny_t5(), [[0, 4, 5, 6], [0, 9]]
    ids, mask = padded(starts).values()
    options = {"decoder_input_ids": ids, "decoder_attention_mask": mask, "top_k": 0, "output_logits": True}
    output = generate(model, PROMPTS[:2], [7, 8], **options, **WITH_SCORES)
    for step, logits in enumerate(output.logits):
        drawn = tokendraw.sample(logits, seed=torch.tensor([7, 8]), position=torch.tensor([4, 2]) + step)
        assert drawn.tokens.tolist() == output.sequences[:, 4 + step].tolist()


@pytest.mark.parametrize("seeds", [[5, 2**64 - 1], torch.tensor([5, -1])])
def test_each_prompts_seed_is_derived_for_its_sequences(model, seeds):
    derived = [derive_seed(seed, index) for seed in (5, -1) for index in range(2)]
    expected = [generate(model, [PROMPTS[row // 2]], seed, temperature=3.0)[0] for row, seed in enumerate(derived)]
    assert len(set(map(tuple, expected))) == 4
    for given in (seeds, derived):
        assert generate(model, PROMPTS[:2], given, temperature=3.0, num_return_sequences=2) == expected


def test_without_a_seed_torchs_generator_decides(device):
    model = tiny_model(device=device)
    torch.manual_seed(1)
    first, second = (generate(model, [[7], [7]], None) for _ in range(2))
    torch.manual_seed(1)
    assert generate(model, [[7], [7]], None) == first != second
    assert first[0] != first[1]


@pytest.mark.parametrize("options", [{"use_cache": False}, {"cache_implementation": "static", "disable_compile": True}])
def test_the_cache_changes_nothing(model, options):
    assert generate(model, PROMPTS, **options) == generate(model, PROMPTS)


def test_a_call_can_continue_from_the_cache_of_another():
    model = tiny_model()
    start = generate(model, PROMPTS[:1], max_new_tokens=3, return_dict_in_generate=True)
    rest = generate(model, start.sequences.tolist(), max_new_tokens=STEPS - 3, past_key_values=start.past_key_values)
    assert rest[0] == generate(model, PROMPTS[:1])[0][3:]


def test_embeddings_get_the_tokens_that_their_ids_get():
    model = tiny_model()
    ids, mask = padded(PROMPTS).values()
    options = {"do_sample": True, "max_new_tokens": STEPS, "custom_generate": TransformersLoop(7)}
    output = model.generate(inputs_embeds=model.get_input_embeddings()(ids), attention_mask=mask, **options)
    assert output.tolist() == generate(model, PROMPTS)


def test_a_streamer_gets_every_token_and_a_criterion_the_true_scores():
    seen, streamed = [], []

    class Streamer(transformers.generation.BaseStreamer):
        def put(self, value):
            streamed.extend(value.flatten().tolist())

        def end(self):
            streamed.append(None)

    def after_three(input_ids, scores, **_):
        seen.append(int(scores[-1].isfinite().sum()))
        return torch.tensor([len(scores) == 3])

    model = tiny_model()
    generate(model, [[7]], top_k=5, streamer=Streamer(), stopping_criteria=[after_three], **WITH_SCORES)
    assert streamed == [7, *generate(model, [[7]], top_k=5)[0][:3], None]
    assert seen == [5, 5, 5]


def test_synced_gpus_reaches_the_loop(monkeypatch):
    model, seen = tiny_model(), set()

    def has_unfinished(finished, synced_gpus, device):
        seen.add(synced_gpus)
        return not finished

    monkeypatch.setattr(model, "_has_unfinished_sequences", has_unfinished)
    generate(model, [[7]], synced_gpus=True)
    assert seen == {True}


def test_a_bad_row_raises_unless_it_has_finished():
    def spoil_after_one_token(ids, scores):
        return scores if ids.shape[1] == 1 else scores.index_fill(0, torch.tensor([0]), math.nan)

    model = tiny_model()
    first, second = generate(model, [[7], [8]])
    with pytest.raises(tokendraw.SamplingError, match="NON_FINITE"):
        generate(model, [[7], [8]], logits_processor=[spoil_after_one_token])
    options = {"eos_token_id": first[0], "pad_token_id": 0, "logits_processor": [spoil_after_one_token]}
    output = generate(model, [[7], [8]], **options, **WITH_SCORES)
    assert output.sequences[:, 1:].tolist() == [[first[0]] + [0] * (STEPS - 1), second]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_beams": 3}, "beam sample; pass num_beams=1"),
        ({"num_beams": 3, "do_sample": False}, "beam search; pass num_beams=1"),
        ({"penalty_alpha": 0.6, "top_k": 4, "do_sample": False}, "contrastive search"),
        ({"dola_layers": "high"}, "dola"),
        ({"force_words_ids": [[3]]}, "constrained beam search"),
        ({"prompt_lookup_num_tokens": 3}, "assisted generation"),
        ({"assistant_model": tiny_model}, "assisted generation"),
        ({"generation_config": transformers.GenerationConfig(presence_penalty=1.5)}, "also has presence_penalty;"),
        ({"seed": [1, 2]}, "seed has 2 rows, but the batch has 1 prompts"),
    ],
)
def test_what_it_cannot_do_is_refused_before_the_model_runs(options, message):
    model = tiny_model()
    model.register_forward_pre_hook(lambda *_: pytest.fail("the model ran"))
    with pytest.raises(ValueError, match=message):
        generate(model, [[7]], **{name: value() if callable(value) else value for name, value in options.items()})


def test_another_tools_setting_that_is_off_is_accepted():
    model = tiny_model()
    expected = generate(model, [[7]])
    model.generation_config.presence_penalty = 0.0
    assert generate(model, [[7]]) == expected


def test_a_model_with_a_loop_of_its_own_is_refused():
    class OwnLoop(transformers.LlamaForCausalLM):
        def _sample(self, *args, **kwargs):
            pytest.fail("its loop ran")

    with pytest.raises(ValueError, match="the sampling loop that OwnLoop brings"):
        generate(OwnLoop(tiny_model().config), [[7]])


def test_it_runs_only_inside_generate():
    with pytest.raises(ValueError, match="only as the custom_generate"):
        TransformersLoop()(tiny_model(), torch.tensor([[7]]), [], [], transformers.GenerationConfig())


@pytest.mark.parametrize("seed", ["7", 1.5, 2**64, [1, None], torch.ones(2, 2).long()])
def test_a_bad_seed_is_refused_at_once(seed):
    with pytest.raises(ValueError, match="seed"):
        TransformersLoop(seed)


def test_a_pipeline_gives_the_same_texts_in_any_batches(tmp_path):
    pipeline = transformers.pipeline("text-generation", save_tiny_model(tmp_path), device="cpu")
    pipeline.tokenizer.pad_token, pipeline.tokenizer.padding_side = "</s>", "left"
    texts, settings = ["a", "a longer prompt", "short"], {"temperature": 0.9, "repetition_penalty": 1.3}
    ids = [generate(pipeline.model, [prompt], **settings)[0] for prompt in pipeline.tokenizer(texts).input_ids]
    for batch_size in (1, 2):
        options = {"custom_generate": TransformersLoop(7), "max_new_tokens": STEPS, "return_tensors": True}
        outputs = pipeline(texts, batch_size=batch_size, **options, **settings)
        assert [output[0]["generated_token_ids"][-STEPS:] for output in outputs] == ids


def test_stop_strings_work_as_a_criterion(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(save_tiny_model(tmp_path))
    model, letters = tiny_model(), {"suppress_tokens": [*range(64), *range(90, 257)]}
    (tokens,) = generate(model, [[7]], **letters)
    stop = transformers.StopStringCriteria(tokenizer, [tokenizer.decode(tokens[2:4])])
    assert generate(model, [[7]], stopping_criteria=[stop], **letters) == [tokens[:4]]
    # The manual says why: `generate` drops the tokenizer whenever it is given a loop.
    with pytest.raises(ValueError, match="could not locate a tokenizer"):
        generate(model, [[7]], stop_strings=["a"], tokenizer=tokenizer)


def test_both_names_load_without_transformers():
    code = "import sys; sys.modules['transformers'] = None; from tokendraw import TransformersLoop, TransformersSampler"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=300)

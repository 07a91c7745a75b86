import math

import pytest
import torch

import tokendraw
from tests.runtime_execution.models import PROMPTS, complete, new_runner, tiny_model
from tests.tokendraw.seq2seq import padded, tiny_t5

SETTINGS = {"temperature": 0.9, "top_p": 0.95, "seed": 7}


def generate(model, prompts, mask=None, **options):
    ids = torch.tensor(prompts, device=model.device)
    mask = torch.ones_like(ids) if mask is None else torch.tensor(mask, device=model.device)
    hook = tokendraw.TransformersSampler(attention_mask=mask, **SETTINGS)
    output = model.generate(ids, attention_mask=mask, logits_processor=[hook], max_new_tokens=8, **options)
    return output[:, ids.shape[1] :].tolist()


@pytest.mark.parametrize("options", [{"do_sample": False}, {"do_sample": True, "temperature": 5.0, "top_k": 3}])
def test_generate_draws_what_the_runner_draws_whatever_its_own_settings(options, device):
    model = tiny_model(device=device)
    (expected,) = complete(new_runner(model), PROMPTS[:1], tokendraw.SamplingParams(**SETTINGS), max_tokens=8)
    assert generate(model, PROMPTS[:1], **options) == [expected.tokens]


def test_padding_changes_nothing_and_repeats_of_a_prompt_differ():
    model = tiny_model()
    first, second = generate(model, [[0, 0, 7, 8]], [[0, 0, 1, 1]], do_sample=True, num_return_sequences=2)
    assert [first] == generate(model, [[7, 8]])
    assert first != second


def test_streamers_and_stopping_criteria_still_work():
    class Streamer(list):
        def put(self, ids):
            self.append(ids.tolist())

        def end(self):
            self.append("end")

    def after_three(input_ids, scores, **_):
        return torch.tensor([input_ids.shape[1] >= 1 + 3])

    model, streamer = tiny_model(), Streamer()
    (tokens,) = generate(model, [[7]], streamer=streamer, stopping_criteria=[after_three])
    assert tokens == generate(model, [[7]])[0][:3]
    assert streamer == [[[7]], *([token] for token in tokens), "end"]


def test_a_bad_row_raises():
    with pytest.raises(tokendraw.SamplingError, match="NON_FINITE"):
        tokendraw.TransformersSampler()(torch.tensor([[1]]), torch.tensor([[0.0, math.nan]]))


def test_the_mask_of_another_batch_is_named():
    with pytest.raises(ValueError, match="attention_mask has 2 rows, but the batch has 1"):
        tokendraw.TransformersSampler(attention_mask=torch.ones(2, 1))(torch.tensor([[1]]), torch.zeros(1, 4))


def last_tokens(model, inputs, settings, **options):
    hook = tokendraw.TransformersSampler(**SETTINGS | {"temperature": 3.0} | settings)
    return model.generate(**inputs, logits_processor=[hook], max_new_tokens=12, **options)[:, -12:].tolist()


def test_an_encoders_padding_changes_nothing(device):
    model, inputs = tiny_t5(device), padded(PROMPTS, "right", device=device)
    settings = {"attention_mask": inputs["attention_mask"], "seed": torch.full((5,), 7, device=device)}
    alone = [last_tokens(model, padded([prompt], device=device), {})[0] for prompt in PROMPTS]
    assert last_tokens(model, inputs, settings) == alone


def test_a_decoders_own_padding_still_counts_for_nothing():
    model, (ids, mask) = tiny_t5(), padded([[0, 4, 5, 6], [0, 9]]).values()
    inputs = padded([[7], [7]]) | {"decoder_input_ids": ids, "decoder_attention_mask": mask}
    together = last_tokens(model, inputs, {"attention_mask": mask, "seed": torch.tensor([1, 7])})
    assert together[1:] == last_tokens(model, padded([[7]]) | {"decoder_input_ids": ids[1:, 2:]}, {})


def test_the_padding_of_embeddings_changes_nothing():
    model, (ids, mask) = tiny_model(), padded(PROMPTS[:2]).values()
    embeddings = model.get_input_embeddings()(ids)
    settings = {"attention_mask": mask, "seed": torch.tensor([1, 7])}
    together = last_tokens(model, {"inputs_embeds": embeddings, "attention_mask": mask}, settings)
    assert together[1:] == last_tokens(model, {"inputs_embeds": embeddings[1:, -1:]}, {})


def test_a_seed_and_a_setting_for_each_prompt_serve_all_its_sequences(device):
    model, inputs = tiny_model(device=device), padded(PROMPTS[:2], device=device)
    rows = [(0, 5, 0.5), (0, tokendraw.derive_seed(5, 1), 0.5), (1, -1, 2.0), (1, tokendraw.derive_seed(-1, 1), 2.0)]
    alone = [
        last_tokens(model, padded([PROMPTS[prompt]], device=device), {"seed": seed, "temperature": temperature})[0]
        for prompt, seed, temperature in rows
    ]
    settings = {"seed": torch.tensor([5, -1], device=device), "temperature": torch.tensor([0.5, 2.0], device=device)}
    settings["attention_mask"] = inputs["attention_mask"]
    assert last_tokens(model, inputs, settings, do_sample=True, num_return_sequences=2) == alone


def test_seeds_for_another_number_of_prompts_are_refused():
    with pytest.raises(ValueError, match="seed has 2 rows, but the batch has 4 prompts"):
        last_tokens(tiny_model(), padded(PROMPTS[:4]), {"seed": torch.tensor([1, 2])})


@pytest.mark.parametrize("make_model", [tiny_model, tiny_t5])
@pytest.mark.parametrize("do_sample", [False, True])
def test_beams_are_refused(make_model, do_sample):
    with pytest.raises(ValueError, match="num_beams=3"):
        last_tokens(make_model(), padded([[7]]), {}, num_beams=3, do_sample=do_sample)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("temprature", 1, TypeError),
        ("repetition_penalty", torch.ones(2), TypeError),
        ("position", 3, TypeError),
        ("top_p", 2, ValueError),
        ("seed", "7", ValueError),
        ("filter_order", "any", ValueError),
    ],
)
def test_a_bad_setting_is_refused_when_the_sampler_is_made(name, value, error):
    with pytest.raises(error, match=name):
        tokendraw.TransformersSampler(**{name: value})


def test_making_a_sampler_leaves_torchs_generator_alone():
    state = torch.get_rng_state()
    tokendraw.TransformersSampler(seed=None, vocab_size=100)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_small_vocabulary_is_not_assumed_when_the_sampler_is_made():
    assert last_tokens(tiny_model(), padded([[7]]), {"logprobs": 5, "max_kept": 9}) == last_tokens(
        tiny_model(), padded([[7]]), {}
    )


def test_one_row_of_mask_serves_copies_of_a_prompt():
    model, (ids, mask) = tiny_model(), padded([[7, 8], [1, 2, 3]]).values()
    copies = {"input_ids": ids[[0, 0]], "attention_mask": mask[[0, 0]]}
    assert last_tokens(model, copies, {"attention_mask": mask[:1]}) == last_tokens(model, padded([[7, 8]] * 2), {})


def test_the_words_of_a_vocab_mask_are_not_taken_for_rows():
    only_token_two = torch.tensor([0b100, 0, 0], dtype=torch.int32)
    assert last_tokens(tiny_model(), padded([[7]]), {"vocab_mask": only_token_two}) == [[2] * 12]


def test_another_processor_may_call_it_on_each_row():
    model, hook = tiny_model(), tokendraw.TransformersSampler(seed=torch.tensor([7]))

    def row_by_row(input_ids, scores):
        return torch.cat([hook(ids[None], row[None]) for ids, row in zip(input_ids, scores, strict=True)])

    (alone,) = model.generate(**padded([[7]]), logits_processor=[hook], max_new_tokens=8).tolist()
    assert model.generate(**padded([[7], [7]]), logits_processor=[row_by_row], max_new_tokens=8).tolist() == [alone] * 2


def test_it_works_under_a_generate_from_a_folder(monkeypatch):
    def one_step(model, input_ids, logits_processor, **_):
        return logits_processor[0](input_ids, model(input_ids).logits[:, -1]).argmax(dim=1, keepdim=True)

    model = tiny_model()
    monkeypatch.setattr(model, "load_custom_generate", lambda *_, **__: one_step)
    (expected,) = last_tokens(model, padded([[7]]), {})
    assert last_tokens(model, padded([[7]]), {}, custom_generate="folder") == [expected[:1]]


@pytest.mark.parametrize("make_model", [tiny_model, tiny_t5])
def test_an_assistant_changes_nothing(make_model):
    model, inputs = make_model(), padded(PROMPTS[:1])
    settings = {"attention_mask": inputs["attention_mask"], "seed": torch.tensor([7])}
    assert last_tokens(model, inputs, settings, assistant_model=make_model()) == last_tokens(model, inputs, settings)

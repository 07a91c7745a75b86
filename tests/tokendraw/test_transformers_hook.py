import math

import pytest
import torch

import tokendraw
from tests.runtime_execution.models import PROMPTS, complete, new_runner, tiny_model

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

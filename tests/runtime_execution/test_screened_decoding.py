"""A screened head on real models, and in the logits processor and the generator."""

from contextlib import closing
from types import SimpleNamespace

import pytest
import torch
import transformers

from tests.kernel import rows
from tests.kernel.checks import assert_same_bits
from tests.kernel.screening.heads import exact_counts, gaussian
from tests.runtime_execution.models import PROMPTS, complete, drafter_options, new_runner, tiny_model, tokens_of
from tests.runtime_sampling.support import make_backend
from tokendraw_config import SamplingParams
from tokendraw_execution import ExtensibleLM, ForwardMode, Generator, LogitsMetadata, LogitsProcessor
from tokendraw_kernel import sample
from tokendraw_sampling import SamplingBatchInfo, ScreenedHead

TEXT = """The lighthouse keeper climbed the stairs at dusk, as he had for 31 years, and found the lamp already lit.
def mean(values):
    return sum(values) / len(values)
Q: What is the capital of France? A: Paris, which lies on the Seine."""


@pytest.mark.hub
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
@torch.no_grad()
def test_real_hidden_states_need_few_logits_and_get_the_dense_draws(device, name):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
    ids = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids.to(device)
    hidden = model.base_model(ids).last_hidden_state[0]
    calibrated = ExtensibleLM(model).base_lm.new_screened_head()
    for head in (calibrated, ScreenedHead(model.lm_head.weight.bfloat16())):
        logits = head.logits(hidden)
        for settings in (rows.settings(len(hidden)), {"top_p": 0.95, "seed": 1, "position": 0}):
            settings = rows.moved(settings, device)
            assert_same_bits(head.sample(hidden, **settings), sample(logits, **settings), settings)
    for settings, most in [({"temperature": 0}, 10), ({"top_p": 0.95}, 100), ({"top_k": 50}, 400)]:
        with exact_counts() as counts:
            calibrated.sample(hidden, seed=1, position=0, **settings)
        assert torch.tensor(counts).median() <= most, settings


@pytest.mark.parametrize(
    ("config", "has_bias", "is_screened"),
    [
        ({}, True, True),
        ({"logit_scale": 0.25}, False, True),
        ({"logit_scale": 0.25}, True, False),
        ({"final_logit_softcapping": 5.0}, False, False),
    ],
)
def test_the_logits_processor_screens_a_linear_head(device, config, has_bias, is_screened):
    weight, bias = gaussian(2000, 32).to(device), gaussian(2000, seed=1).to(device) if has_bias else None
    processor, hidden = LogitsProcessor(SimpleNamespace(vocab_size=1990, **config)), gaussian(9, 32, seed=2).to(device)
    metadata = LogitsMetadata(ForwardMode.EXTEND, torch.tensor([4, 5], device=device))
    tokens = []
    with exact_counts() as counts:
        for head in (ScreenedHead(weight, bias), SimpleNamespace(weight=weight, bias=bias)):
            backend = make_backend(1990, device)
            for slot in range(2):
                backend.admit(slot, SamplingParams(seed=slot, top_k=10))
            info = SamplingBatchInfo(torch.arange(2, device=device))
            tokens.append([backend.sample(processor(hidden, head, metadata), info)[0].tolist() for _ in range(8)])
    assert tokens[0] == tokens[1]
    assert bool(counts) == is_screened


@pytest.mark.parametrize("drafter", [None, "lookup", "model"])
def test_a_runner_gives_the_same_tokens(device, drafter):
    want = tokens_of(complete(new_runner(tiny_model(device=device))))
    runner = new_runner(tiny_model(device=device), screen_head=True, **drafter_options(drafter, device))
    assert tokens_of(complete(runner)) == want


def test_a_runner_screens_only_if_it_is_asked_to():
    for screen_head in (False, True):
        with exact_counts() as counts:
            complete(new_runner(tiny_model(), screen_head=screen_head), max_tokens=2)
        assert bool(counts) == screen_head


def test_a_runner_follows_an_update_that_torch_counts(device):
    model = tiny_model(device=device)
    runner = new_runner(model, screen_head=True)
    before = tokens_of(complete(runner))
    model.lm_head.weight.detach().neg_()
    assert before != tokens_of(complete(runner)) == tokens_of(complete(new_runner(model)))


def test_a_runner_follows_weights_that_were_replaced():
    model, other = tiny_model(), tiny_model(seed=1)
    runner = new_runner(model, screen_head=True)
    model.load_state_dict(other.state_dict(), assign=True)
    assert tokens_of(complete(runner)) == tokens_of(complete(new_runner(other)))


def test_deferred_logits_refuse_a_weight_that_has_changed_since():
    head, backend = ScreenedHead(gaussian(100, 8)), make_backend(100)
    backend.admit(0, SamplingParams())
    output = LogitsProcessor(SimpleNamespace(vocab_size=100))(gaussian(1, 8), head, LogitsMetadata(ForwardMode.DECODE))
    head.weight.neg_()
    with pytest.raises(RuntimeError, match="call refresh"):
        backend.sample(output, SamplingBatchInfo(torch.tensor([0])))


def test_a_generator_follows_any_update_of_a_live_model(device):
    model, params = tiny_model(device=device), SamplingParams(temperature=0)
    with closing(Generator(model, screen_head=True)) as screened, closing(Generator(model)) as plain:
        before = tokens_of(screened.generate(PROMPTS, params, max_tokens=6))
        model.lm_head.weight.data.neg_()
        after = [tokens_of(each.generate(PROMPTS, params, max_tokens=6)) for each in (screened, plain)]
    assert before != after[0] == after[1]

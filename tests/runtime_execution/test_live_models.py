"""A generator on a model that its caller goes on training."""

import copy
import itertools
from contextlib import closing, nullcontext

import pytest
import torch
import transformers

from tests.ranks import run_ranks
from tests.runtime_execution.models import (
    EOS,
    PROMPTS,
    VOCAB,
    byte_tokenizer,
    save_tiny_model,
    tiny_model,
    tokens_of,
    transformers_greedy,
)
from tokendraw_config import SamplingParams
from tokendraw_execution import Generator

SEEDED = SamplingParams(seed=1, logprobs=0)


def rollouts(generator):
    return [(one.tokens, one.logprobs) for one in generator.generate(PROMPTS[:2], SEEDED, max_tokens=6)]


def rollouts_of_a_copy(model, **options):
    with closing(Generator(copy.deepcopy(model).eval(), **options)) as generator:
        return rollouts(generator)


def backward(model):
    ids = torch.tensor(PROMPTS[2:3], device=model.device)
    torch.manual_seed(0)
    model.zero_grad()
    model(ids, labels=ids, use_cache=False).loss.backward()
    return [weight.grad for weight in model.parameters() if weight.requires_grad]


def state_of(model):
    tensors = itertools.chain(model.parameters(), model.buffers())
    return (
        [(one.training, getattr(one, "gradient_checkpointing", None), sorted(vars(one))) for one in model.modules()],
        [(one.data_ptr(), one.dtype, one.requires_grad, one.is_inference(), one.tolist()) for one in tensors],
        (model.config._attn_implementation, model.config.to_dict(), model.generation_config.to_dict()),
    )


def test_a_live_model_gives_what_its_folder_gives(tmp_path, device):
    folder = save_tiny_model(tmp_path / "model", chat_template="[{{ messages[0].content }}]")
    named = Generator(folder, device=device)
    model, tokenizer = named.model, named.tokenizer
    (expected,) = named.generate("hi", SamplingParams(seed=1), max_tokens=8)
    model.save_pretrained(tmp_path / "bare")
    for generator in [
        Generator(model, tokenizer),
        Generator(model, tokenizer=tokenizer, device=device, dtype=torch.float32),
        Generator(torch.compile(model, backend="eager"), tokenizer, draft_model=folder),
        Generator(tmp_path / "bare", tokenizer, device=device, draft_model=model),
    ]:
        (completion,) = generator.generate("hi", SamplingParams(seed=1), max_tokens=8)
        assert (completion.tokens, completion.text) == (expected.tokens, expected.text)
    assert completion.accepted


@pytest.mark.parametrize("context", ["plain", "inference", "autocast"])
@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_rollouts_have_no_dropout_and_leave_a_model_in_training_as_it_was(model_type, context, device):
    def in_training():
        model = tiny_model(model_type, device, attention_dropout=0.5).train()
        model.set_attn_implementation("eager")
        model.gradient_checkpointing_enable()
        next(module for name, module in model.named_modules() if name.endswith("1.mlp")).eval().requires_grad_(False)
        model.get_input_embeddings().register_forward_hook(lambda table, _, output: output + table.training)
        return model

    model, untouched = in_training(), in_training()
    expected, before = rollouts_of_a_copy(model, draft_model=untouched), state_of(model)
    contexts = {"plain": nullcontext(), "inference": torch.inference_mode(), "autocast": torch.autocast(device)}
    with contexts[context]:
        generator = Generator(model, draft_model=model)
        assert rollouts(generator) == expected
    assert state_of(model) == before
    torch.testing.assert_close(backward(model), backward(untouched))
    assert rollouts(generator) == expected


def test_a_rollout_may_come_between_a_forward_pass_and_its_backward(device):
    model = tiny_model(device=device).train()
    model.gradient_checkpointing_enable()
    expected, ids = backward(copy.deepcopy(model)), torch.tensor(PROMPTS[2:3], device=device)
    loss = model(ids, labels=ids, use_cache=False).loss
    rollouts(Generator(model))
    loss.backward()
    torch.testing.assert_close([weight.grad for weight in model.parameters()], expected)


def optimizer_step(model):
    backward(model)
    torch.optim.SGD(model.parameters(), lr=0.1).step()


def replace_storage(model):
    for weight in model.parameters():
        weight.data = weight.data * 1.5


def replace_parameters(model):
    model.load_state_dict(tiny_model(device=model.device, seed=1).state_dict(), assign=True)


def replace_head(model):
    model.lm_head = torch.nn.Linear(64, VOCAB, device=model.device)


CHANGES = {
    "step": optimizer_step,
    "storage": replace_storage,
    "parameters": replace_parameters,
    "head": replace_head,
    "dtype": lambda model: model.bfloat16(),
    "vocabulary": lambda model: model.resize_token_embeddings(400, mean_resizing=False),
}


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_the_next_call_sees_new_weights(change, tied, device):
    model = tiny_model(device=device, tie_word_embeddings=tied)
    generator = Generator(model)
    before, runner = rollouts(generator), generator._runner
    CHANGES[change](model)
    assert before != rollouts(generator) == rollouts_of_a_copy(model)
    assert (generator._runner is runner) == (change == "step")  # which keeps its graphs, and nothing else may


def test_the_next_call_sees_a_draft_models_new_storage(device):
    model, draft = tiny_model(device=device), tiny_model(device=device, seed=1)
    generator = Generator(model, draft_model=draft)
    assert generator.generate(PROMPTS[0], SEEDED, max_tokens=6)[0].accepted < 4
    replace_parameters(model)
    assert generator.generate(PROMPTS[0], SEEDED, max_tokens=6)[0].accepted == 4
    runner = generator._runner
    replace_storage(draft)
    generator.generate(PROMPTS[0], SEEDED, max_tokens=6)
    assert generator._runner is not runner


@pytest.mark.gpu
def test_a_generator_and_its_own_draft_model_follow_a_model_that_moves(tmp_path):
    model = tiny_model()
    generator = Generator(model, draft_model=save_tiny_model(tmp_path))
    expected = [transformers_greedy(model, PROMPTS[0], 6)]
    for device in ("cuda", "cpu", "cuda"):
        model.to(device)
        assert tokens_of(generator.generate(PROMPTS[0], SamplingParams(temperature=0), max_tokens=6)) == expected
        assert generator.device.type == device


def test_a_stream_refuses_to_go_on_over_replaced_weights(device):
    model = tiny_model(device=device)
    generator = Generator(model)
    stream = generator.stream(PROMPTS[0], SEEDED)
    (completion,) = next(stream)
    replace_storage(model)
    with pytest.raises(RuntimeError, match="moved or replaced"):
        next(stream)
    assert completion.finish_reason == "error"
    assert rollouts(generator) == rollouts_of_a_copy(model)


def train_on_ranks(rank):
    model = tiny_model(device=rank.device, tie_word_embeddings=True).train()
    before = state_of(model)
    with closing(Generator(model, tp_group=rank.group)) as generator:
        first = rollouts(generator)
        assert state_of(model) == before
        with torch.no_grad():
            model.lm_head.weight[VOCAB // 2 + 1 :] *= 2  # the shard that is padded
        second = rollouts(generator)
    for old, new, alone in zip(first, second, rollouts_of_a_copy(model), strict=True):
        assert old[0] != new[0] == alone[0]
    if rank.device.type == "cpu":
        assert Generator(torch.nn.parallel.DistributedDataParallel(model)).model is model


def test_ranks_that_share_the_head_leave_it_whole_and_see_its_updates(device):
    run_ranks(2, train_on_ranks, device=device)


def test_token_ids_need_no_tokenizer():
    generator = Generator(tiny_model(eos_token_id=EOS))
    (completion,) = generator.generate([1], SamplingParams(min_tokens=2, logit_bias={EOS: 100}))
    assert (len(completion.tokens), completion.text, completion.finish_reason) == (3, "", "stop")
    for prompt, options in [("a", {}), ([1], {"stop": "a"}), ([1], {"json_schema": {}})]:
        with pytest.raises(ValueError, match="a tokenizer, and this Generator was given none"):
            generator.generate(prompt, **options)


def with_hook(module):
    module.register_forward_hook(lambda _module, _inputs, output: -output)
    return module


def altered(name, alter):
    model = tiny_model()
    model.set_submodule(name, alter(model.get_submodule(name)))
    return model


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: Generator(torch.nn.Linear(1, 1)), TypeError, "model must be .* a transformers model, not Linear"),
        (lambda: Generator(tiny_model(), draft_model=3), TypeError, "draft_model must be"),
        (lambda: Generator(tiny_model(), "gpt2"), TypeError, "tokenizer must be"),
        (lambda: Generator(byte_tokenizer()), TypeError, "model must be"),
        (lambda: Generator(tiny_model("gpt_neox")), ValueError, "not supported"),
        (lambda: Generator(transformers.AutoModel.from_config(tiny_model().config)), ValueError, "no LM head"),
        (lambda: Generator(tiny_model(), dtype=torch.bfloat16), ValueError, "never cast"),
        (lambda: Generator(tiny_model(device="meta")), ValueError, "weights on meta;"),
        (lambda: Generator(altered("model.norm", lambda norm: norm.to("meta"))), ValueError, "on cpu and meta"),
        (lambda: Generator(altered("lm_head", torch.nn.Sequential)), ValueError, "not a plain Linear"),
        (lambda: Generator(altered("lm_head", with_hook)), ValueError, "has a hook"),
        (lambda: Generator(altered("model.norm", torch.nn.Module.double)), ValueError, "differ in dtype"),
        pytest.param(lambda: Generator(tiny_model(), device="cuda"), ValueError, "never moved", marks=pytest.mark.gpu),
    ],
)
def test_a_live_model_that_cannot_be_used_is_refused(make, kind, message):
    with pytest.raises(kind, match=message):
        make()

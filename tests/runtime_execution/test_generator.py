import itertools
from pathlib import Path

import pytest
import torch
import transformers

from tests.runtime_execution.models import EOS, save_tiny_model, tiny_model, tokens_of, transformers_greedy
from tokendraw_config import SamplingParams, derive_seed
from tokendraw_execution import Generator
from tokendraw_execution.reference.attention import KVPool

TEMPLATE = "[{{ messages[0].content }}]{% if add_generation_prompt %}:{% endif %}"


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    settings = {"do_sample": True, "top_k": 1}
    folder = save_tiny_model(tmp_path_factory.mktemp("model"), chat_template=TEMPLATE, generation_config=settings)
    return Generator(folder, device="cpu")


def test_the_chat_template_and_the_models_settings_are_the_defaults(generator):
    (chat,) = generator.generate("hi", max_tokens=6)
    (plain,) = generator.generate("hi", max_tokens=6, chat=False)
    assert [generator.tokenizer.decode(one.prompt_ids) for one in (chat, plain)] == ["[hi]:", "hi"]
    assert chat.tokens == transformers_greedy(generator.model, chat.prompt_ids, 6)


def test_each_completion_has_a_seed_that_repeats_it_alone(generator):
    completions = generator.generate(["a", "b"], SamplingParams(seed=-3), n=2, max_tokens=6)
    assert len({tuple(tokens) for tokens in tokens_of(completions)}) == 4
    assert [completion.seed for completion in completions] == [derive_seed(-3, 0), derive_seed(-3, 1)] * 2
    for prompt, completion in zip("aabb", completions, strict=True):
        assert generator.generate(prompt, SamplingParams(seed=completion.seed), max_tokens=6)[0].text == completion.text


def test_streamed_text_only_grows_though_characters_span_tokens(generator):
    params = SamplingParams(seed=1, temperature=50, allowed_token_ids=generator.tokenizer.encode("é"))
    texts = [completions[0].text for completions in generator.stream("x", params, max_tokens=20)]
    assert "é" in texts[-1]
    assert all(later.startswith(earlier) for earlier, later in itertools.pairwise(texts))


def test_the_models_stop_token_ends_the_text_unless_ignored(generator):
    params = SamplingParams(logit_bias={EOS: 100})
    (stopped,) = generator.generate("x", params)
    assert (stopped.tokens, stopped.text, stopped.finish_reason) == ([EOS], "", "stop")
    assert generator.generate("x", params, max_tokens=3, ignore_eos=True)[0].tokens == [EOS] * 3


def test_an_abandoned_stream_does_not_disturb_the_next_call(generator):
    expected = generator.generate("b", max_tokens=6)
    abandoned = generator.stream("a", max_tokens=6)
    next(abandoned), next(abandoned)
    assert tokens_of(generator.generate("b", max_tokens=6)) == tokens_of(expected)
    assert len(list(abandoned)[-1][0].tokens) == 6


def test_a_call_in_inference_mode_does_not_spoil_the_next_outside_it(generator):
    generator.close()
    with torch.inference_mode():
        expected = generator.generate("a", max_tokens=3)
    assert tokens_of(generator.generate("a", max_tokens=3)) == tokens_of(expected)


@pytest.mark.parametrize("params", [{}, {"temperature": 0}])
def test_a_dict_of_settings_is_refused(generator, params):
    with pytest.raises(TypeError, match="from_dict"):
        generator.generate("a", params)


@pytest.mark.parametrize("prompts", [{"role": "user", "content": "hi"}, {}, [{"content": "hi"}], b"hi", None, [[[1]]]])
def test_prompts_of_other_types_are_refused(generator, prompts):
    with pytest.raises(TypeError, match="must be a string"):
        generator.generate(prompts)


def test_a_prompt_may_be_a_list_of_messages(tmp_path):
    template = "{% for message in messages %}{{ message.role }}={{ message.content }};{% endfor %}"
    generator = Generator(save_tiny_model(tmp_path, chat_template=template), device="cpu")
    parts = [{"type": "text", "text": "b"}, {"type": "text", "text": "c"}]
    chat = [{"role": "system", "content": "a"}, {"role": "user", "content": parts}]

    def prompts_of(prompts):
        return [generator.tokenizer.decode(one.prompt_ids) for one in generator.generate(prompts, max_tokens=1)]

    assert prompts_of(chat) == ["system=a;user=b\nc;"]
    assert prompts_of(["d", chat]) == ["user=d;", "system=a;user=b\nc;"]
    with pytest.raises(TypeError, match="parts that are all text"):
        generator.generate([{"role": "user", "content": [{"type": "image_url"}]}])
    with pytest.raises(ValueError, match="chat is off"):
        generator.generate(chat, chat=False)
    for template, message in [(None, "the model has none"), ("{{ raise_exception('no system') }}", "no system")]:
        generator.tokenizer.chat_template = template
        with pytest.raises(ValueError, match=message):
            generator.generate(chat)


def test_any_iterable_of_strings_is_a_batch(generator):
    assert tokens_of(generator.generate(iter("ab"), max_tokens=2)) == tokens_of(
        generator.generate(["a", "b"], max_tokens=2)
    )
    assert generator.generate([]) == []


def test_a_step_that_raises_ends_every_completion_of_its_stream(generator):
    expected = generator.generate("a", max_tokens=3)
    stream = generator.stream(["a", "b"], max_tokens=3)
    completions = next(stream)
    with generator.model.base_model.register_forward_pre_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        next(stream)
    assert [(one.finish_reason, "ZeroDivisionError" in one.error) for one in completions] == [("error", True)] * 2
    assert tokens_of(generator.generate("a", max_tokens=3)) == tokens_of(expected)


def test_a_prompt_past_the_context_is_refused_before_a_pool_is_allocated(generator, monkeypatch):
    generator.close()
    monkeypatch.setattr(KVPool, "__init__", lambda *_: pytest.fail("a pool was allocated"))
    with pytest.raises(ValueError, match="the prompt has 9000 tokens; it needs 1 to 255"):
        generator.generate(["short", "x" * 9000], n=8, chat=False)


def test_memory_follows_what_is_generated_and_not_max_tokens(tmp_path):
    folder = save_tiny_model(tmp_path, max_position_embeddings=2**17)
    generator = Generator(folder, draft_model=folder, device="cpu")

    def lengths_after(prompt):
        params = SamplingParams(logit_bias={EOS: 100}, min_tokens=20)
        assert len(generator.generate(prompt, params, max_tokens=100_000)[0].tokens) == 21
        decoder = generator._runner._decoder
        return decoder._kv_pool.length, decoder._drafter._kv_pool.length, decoder._sequences.tokens.shape[1]

    assert all(length < 600 for length in lengths_after("x"))
    assert all(521 <= length < 1100 for length in lengths_after("x" * 500))


def test_the_models_file_may_hold_settings_that_transformers_lacks(tmp_path):
    folder, file = save_tiny_model(tmp_path), tmp_path / "generation_config.json"
    file.write_text('{"_from_model_config": true, "allowed_token_ids": [7]}')
    assert Generator(folder, device="cpu").generate("a", max_tokens=3)[0].tokens == [7, 7, 7]
    file.unlink()
    assert Generator(folder, device="cpu").default_settings["eos_token_id"] == [EOS]
    file.write_text('{"eos_token_id": "</s>"}')
    with pytest.raises(ValueError, match="eos_token_id .* '</s>'"):
        Generator(folder, device="cpu").generate("a")


def test_models_that_cannot_be_used_are_refused(tmp_path):
    target, other = save_tiny_model(tmp_path / "target"), save_tiny_model(tmp_path / "other")
    vocabulary = Path(other, "tokenizer.json")
    vocabulary.write_text(vocabulary.read_text().replace('"a":', '"ab":'))
    with pytest.raises(ValueError, match="tokenizers differ"):
        Generator(target, draft_model=other, device="cpu")

    transformers.AutoConfig.from_pretrained(target, num_hidden_layers=3).save_pretrained(target)
    with pytest.raises(OSError, match="checkpoint lacks model.layers.2"):
        Generator(target, device="cpu")
    tiny_model("gpt2").save_pretrained(tmp_path / "bare")
    with pytest.raises(OSError, match="no tokenizer"):
        Generator(tmp_path / "bare", device="cpu")
    Path(other, "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(OSError, match="cannot load model"):
        Generator(other, device="cpu")


@pytest.mark.hub
def test_real_weights_give_transformers_greedy_output():
    generator = Generator("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu", draft_lookup=True, draft_tokens=2)
    (completion,) = generator.generate("What is the capital of France?", SamplingParams(temperature=0), max_tokens=12)
    assert completion.tokens == transformers_greedy(generator.model, completion.prompt_ids, 12)
    assert "Paris" in completion.text
    assert completion.accepted

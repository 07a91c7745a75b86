"""Tiny random models, a byte-level tokenizer, and short ways to run them."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tokendraw_config import SamplingParams
from tokendraw_execution import ExtensibleLM, Runner, RunnerConfig

VOCAB = 257  # every byte and one stop token; no number of ranks divides it
EOS = 256
PROMPTS = [[5, 9, 5, 9, 5], [7], [200, 3, 41, 17, 8, 8, 8, 90, 2], [1, 2, 3, 1, 2], [66, 67]]


def tiny_model(model_type="llama", device="cpu", *, seed=0, dtype=torch.float32, **overrides):
    """Its weights are large enough for the next token to depend sharply on the whole context."""
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 256}
    if model_type != "gpt2":
        sizes |= {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 16}
    tokens = {"vocab_size": VOCAB, "bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(model_type, initializer_range=0.2, **sizes | tokens | overrides)
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).to(device).eval()


def byte_tokenizer(chat_template=None):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>")
    tokenizer.chat_template = chat_template
    return tokenizer


def save_tiny_model(folder, *, chat_template=None, generation_config=None, **options):
    byte_tokenizer(chat_template).save_pretrained(folder)
    model = tiny_model(eos_token_id=EOS, **options)
    model.generation_config.update(**generation_config or {})
    model.save_pretrained(folder)
    return str(folder)


def new_runner(model, draft_model=None, tp_group=None, **options):
    drafter = draft_model and ExtensibleLM(draft_model, tp_group=tp_group)
    config = RunnerConfig(**{"max_length": 64, "max_batch_size": 4} | options)
    return Runner(ExtensibleLM(model, tp_group=tp_group), config, draft_model=drafter)


def drafter_options(name, device="cpu", **model_options):
    """For `new_runner`. The draft model is the target with its weights disturbed, so it is right now and then."""
    if name != "model":
        return {"draft_lookup": name == "lookup"}
    model = tiny_model(**model_options)
    for weight in model.parameters():
        weight.data += 0.01 * torch.randn_like(weight)
    return {"draft_model": model.to(device), "draft_tokens": 3}


def mixed_params(index):
    return [
        SamplingParams(seed=1, temperature=0.8, top_k=20, repetition_penalty=1.3),
        SamplingParams(seed=2, temperature=0),
        SamplingParams(seed=2**64 - 1, top_p=0.9, frequency_penalty=0.5, presence_penalty=0.2),
        SamplingParams(seed=4, allowed_token_ids=[1, 2, 3]),
        SamplingParams(seed=5, min_p=0.1, top_k=2**31, logit_bias={66: 3.0}),
    ][index]


def complete(runner, prompts=PROMPTS, params=mixed_params, max_tokens=16):
    """`params` is the same for all, or a function of the prompt's index."""
    completions = [
        runner.submit(prompt, params(index) if callable(params) else params, max_tokens=max_tokens)
        for index, prompt in enumerate(prompts)
    ]
    runner.run()
    return completions


def tokens_of(completions):
    return [completion.tokens for completion in completions]


def transformers_greedy(model, prompt, max_tokens):
    ids = torch.tensor([prompt], device=model.device)
    output = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=max_tokens)
    return output[0, len(prompt) :].tolist()

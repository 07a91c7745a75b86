"""Logprobs and kept sets under drafts, in each of vLLM's modes, and thinking budgets."""

import pytest
import torch
import transformers

import tokendraw
from tests.engines.vllm.engine import NGRAM_DRAFTS, SEEDED, generate, seeded_params, seeded_requests
from tests.runtime_execution.models import save_tiny_model

LENGTH = 12


def replay(model_folder, name, tokens, **config):
    """For each of a request's tokens, the model's logits and a backend's result."""
    prompt, params = SEEDED[name][0], seeded_params(name, logprobs=2, max_kept=config.get("max_kept"))
    model = transformers.AutoModelForCausalLM.from_pretrained(model_folder)
    with torch.no_grad():
        logits = model(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :]
    config |= {"vocab_size": logits.shape[1], "max_bs": 1, "max_req_pool_size": 1, "num_top_logprobs": 2}
    backend = tokendraw.create_backend(tokendraw.SamplingBackendConfig(**config))
    backend.admit(0, params, prompt)
    results = [backend.step(row[None], torch.tensor([0])) for row in logits]
    assert [result.tokens.item() for result in results] == tokens
    return zip(logits, results, strict=True)


def values(step):
    return {token: value for token, (value, _) in step.items() if value > -torch.inf}


def with_drafts(folder, model, requests, **options):
    run = generate(folder, model, requests, speculative_config=NGRAM_DRAFTS, **options).value
    assert run.counters["vllm:spec_decode_num_accepted_tokens"] > 0
    return run.answers


def test_processed_logprobs_and_sampling_masks_are_the_backends(tmp_path, tiny_model):
    requests = seeded_requests(LENGTH, logprobs=2)
    for name in ("counts", "few_tokens"):
        requests[name][1]["top_k"] = 2048  # which vLLM demands with masks, and is over the vocabulary
    refused = {"wide": {"logprobs": 65}, "named": {"logprob_token_ids": [1]}, "long": {"top_k": 2049}}
    requests |= {name: ([1], {"top_k": 5} | settings) for name, settings in refused.items()}
    options = {"logprobs_mode": "processed_logprobs", "return_sampling_mask": True, "max_logprobs": 65}
    answers = with_drafts(tmp_path, tiny_model, requests, **options)

    for name in SEEDED:
        answer = answers[name]
        steps = replay(tiny_model, name, answer.tokens, logprobs_mode="processed", max_kept=257)
        for (_, result), step, kept in zip(steps, answer.logprobs, answer.kept, strict=True):
            expected = dict(zip(result.top_ids[0].tolist(), result.top_logprobs[0].tolist(), strict=True))
            expected.pop(-1, None)
            assert values(step) == pytest.approx(expected | {result.tokens.item(): result.logprob.item()}, abs=1e-4)
            assert step[result.tokens.item()][1] == result.rank
            assert kept == sorted(result.kept_ids[0, : result.kept_count].tolist())
    assert "logprobs can be at most 64" in answers["wide"].refusal
    assert "logprob_token_ids cannot be used" in answers["named"].refusal
    assert "top_k can be at most 2048" in answers["long"].refusal


def test_a_greedy_requests_processed_logprobs_are_those_at_temperature_one(tmp_path, tiny_model):
    greedy = {"temperature": 0, "max_tokens": 1, "logprobs": 3}
    requests = {"plain": ([5, 6], greedy), "penalised": ([5, 6], greedy | {"presence_penalty": 0.1})}
    answers = generate(tmp_path, tiny_model, requests, logprobs_mode="processed_logprobs").value.answers

    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_model)
    best, ids = (each.tolist() for each in model(torch.tensor([[5, 6]])).logits[0, -1].log_softmax(0).topk(3))
    assert values(answers["plain"].logprobs[0]) == pytest.approx(dict(zip(ids, best, strict=True)), abs=1e-4)
    assert values(answers["penalised"].logprobs[0]) == {ids[0]: 0}


@pytest.mark.parametrize("mode", ["raw_logprobs", "raw_logits"])
def test_raw_reports_are_right_whoever_makes_them(tmp_path, tiny_model, mode):
    requests = seeded_requests(LENGTH)
    asked = {"repetition": {"logprobs": 2}, "few_tokens": {"logprobs": -1}, "story": {"logprob_token_ids": [3, 200]}}
    for name, settings in asked.items():
        requests[name][1].update(settings)
    answers = with_drafts(tmp_path, tiny_model, requests, logprobs_mode=mode, max_logprobs=-1)

    assert answers["counts"].logprobs is None
    for name in asked:
        steps = replay(tiny_model, name, answers[name].tokens)
        for (logits, result), step in zip(steps, answers[name].logprobs, strict=True):
            listed = {"repetition": logits.topk(2).indices.tolist(), "few_tokens": range(257), "story": [3, 200]}[name]
            scores = logits.log_softmax(0) if mode == "raw_logprobs" else logits
            expected = {token: scores[token].item() for token in [result.tokens.item(), *listed]}
            assert values(step) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("forced", ["</think>", "Enough.</think>"], ids=["ours", "handed back"])
def test_a_thinking_budget_forces_vllms_closing_words(tmp_path, forced):
    model = save_tiny_model(tmp_path / "model", head_dim=32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.save_pretrained(model)
    network = transformers.AutoModelForCausalLM.from_pretrained(model)
    network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    network.save_pretrained(model)

    closing = tokenizer.encode(forced)
    settings = {"seed": 1, "thinking_token_budget": 4, "max_tokens": 4 + len(closing), "ignore_eos": True}
    reasoning = {"reasoning_parser": "deepseek_r1", "reasoning_start_str": "<think>", "reasoning_end_str": forced}
    bans = {
        "none": {},
        "of other words": {"bad_words": ["Qq"]},
        "of the last token": {"logit_bias": {closing[-1]: -torch.inf}},
        "of a sequence": {"extra_args": {"banned_sequences": [[7, closing[0]]]}},
        "of all but a few": {"allowed_token_ids": [40, 41]},
        "of n-grams": {"extra_args": {"no_repeat_ngram_size": 1}},
    }
    requests = {name: (tokenizer.encode("Hi<think>"), settings | ban) for name, ban in bans.items()}
    answers = generate(tmp_path, model, requests, reasoning_config=reasoning).value.answers
    for name, answer in answers.items():
        if forced == "</think>" or name in ("none", "of other words"):
            assert answer.tokens[4:] == closing, name
        else:
            assert "may hit the words that end thinking" in answer.refusal, name
    assert answers.keys() == bans.keys()

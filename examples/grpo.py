"""Teach a small model to answer sums briefly, by GRPO on rollouts whose kept sets the trainer replays.

python examples/grpo.py

A rollout is drawn from the nucleus, so the trainer must score it there too. Before a step's first update the two are
one policy, and their ratio should be 1. Each step prints it with the kept sets, and over the whole vocabulary.
"""

import argparse
import random
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokendraw

PROMPTS = 4  # in each step
GROUP = 6  # rollouts of each prompt
UPDATES = 2  # in each step, each on its share of the rollouts
MAX_TOKENS = 12
TEMPERATURE, TOP_P, MAX_KEPT = 1.0, 0.9, 128
CLIP = 0.2
LEARNING_RATE = 1e-5


def reward(rollout: tokendraw.Completion, answer: int) -> float:
    """1 for a reply that ends in time, and whose last number is the answer."""
    return float(rollout.finish_reason == "stop" and re.findall(r"\d+", rollout.text)[-1:] == [str(answer)])


def padded(rows: list[list[Any]], fill: int, device: torch.device) -> Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=fill).to(device)


def score(model: Any, rollouts: list[tokendraw.Completion]) -> tuple[Tensor, Tensor]:
    """Each token's logprob in its kept set, and in the whole vocabulary. Both are `[rollouts, time]`, padded with 0."""
    device, head = model.device, model.get_output_embeddings().weight
    inputs = padded([one.prompt_ids + one.tokens[:-1] for one in rollouts], 0, device)
    states = model.base_model(inputs, use_cache=False).last_hidden_state  # padding comes last, so nothing attends to it
    # The state at a position predicts the next token.
    spans = [row[len(one.prompt_ids) - 1 :][: len(one.tokens)] for row, one in zip(states, rollouts, strict=True)]
    hidden = pad_sequence(spans, batch_first=True)
    tokens = padded([one.tokens for one in rollouts], -1, device)
    kept_ids = padded([[ids + [-1] * (MAX_KEPT - len(ids)) for ids in one.kept_ids] for one in rollouts], -1, device)
    kept_count = padded([one.kept_count for one in rollouts], 0, device)

    replayed = tokendraw.linear_logprobs(
        hidden, head, tokens, temperature=TEMPERATURE, kept_ids=kept_ids, kept_count=kept_count
    )
    replayed.raise_for_status()
    with torch.no_grad():  # only to show what replay mends
        unreplayed = tokendraw.linear_logprobs(hidden, head, tokens, temperature=TEMPERATURE)
    return replayed.logprob, unreplayed.logprob


def train(model: Any, tokenizer: Any, steps: int) -> Iterator[tuple[float, float, float]]:
    """Yields each step's mean reward, and its mean on-policy sequence ratio with replay and without."""
    generator = tokendraw.Generator(
        model, tokenizer, max_batch_size=PROMPTS * GROUP, logprobs=0, logprobs_mode="processed", max_kept=MAX_KEPT
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, weight_decay=0, fused=True)
    rng = random.Random(0)
    for _ in range(steps):
        sums = [(rng.randint(1, 9), rng.randint(1, 9)) for _ in range(PROMPTS)]
        chats = [
            [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"What is {a} + {b}?"}]
            for a, b in sums
        ]
        params = [
            tokendraw.SamplingParams(temperature=TEMPERATURE, top_p=TOP_P, seed=rng.getrandbits(63)) for _ in sums
        ]
        rollouts = generator.generate(chats, params, n=GROUP, max_tokens=MAX_TOKENS)

        answers = [a + b for a, b in sums for _ in range(GROUP)]
        rewards = torch.tensor(list(map(reward, rollouts, answers)), device=model.device).view(PROMPTS, GROUP)
        advantages = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)

        for update in range(UPDATES):
            batch, advantage = rollouts[update::UPDATES], advantages.view(-1, 1)[update::UPDATES]
            sampled = padded([one.logprobs for one in batch], 0, model.device)
            is_token = padded([one.tokens for one in batch], -1, model.device) >= 0
            replayed, unreplayed = score(model, batch)
            if update == 0:
                ratios = [(new.detach() - sampled).sum(1).exp().mean().item() for new in (replayed, unreplayed)]

            ratio = (replayed - sampled).exp()
            gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
            (-gain[is_token].mean()).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        yield rewards.mean().item(), ratios[0], ratios[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    model: Any = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    figures = train(model.to(args.device), AutoTokenizer.from_pretrained(args.model), args.steps)
    for step, (mean_reward, with_replay, without) in enumerate(figures, 1):
        print(
            f"step {step:2}  reward {mean_reward:.2f}  ratio with replay {with_replay:.4f}, without {without:.4f}",
            flush=True,
        )


if __name__ == "__main__":
    main()

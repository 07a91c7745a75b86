"""How often a draft is accepted: with shared noise, with the drafter's own noise, and by the ratio test.

    python -m benchmarks.acceptance

The target writes texts at each temperature. At every position both models' logits are then drawn from with many seeds.
The ratio test of speculative sampling accepts with probability sum(min(p, q)), which no exact method can exceed.
"""

import math

import torch
import transformers
from torch import Tensor

import tokendraw
from tokendraw.bench.report import markdown_table

PROMPTS = (
    "The town council met on Tuesday to discuss",
    "She opened the letter and",
    "Photosynthesis is the process by which",
    "To make a good loaf of bread, first",
    "def merge(left, right):",
    "In the second half, the visitors",
    "Q: Why do prices rise?\nA:",
    "The history of the railway begins",
)
TEMPERATURES = (0.5, 0.7, 1.0)
SEEDS = 8  # draws at each position, so that the texts and not the draws limit the precision


def rates(target: Tensor, draft: Tensor, temperature: float, first_position: int = 0) -> list[float]:
    """Of the three methods, over `[positions, vocab]` logits."""
    positions = first_position + torch.arange(len(target))

    def tokens(logits: Tensor, seeds: range) -> Tensor:
        return torch.stack(
            [tokendraw.sample(logits, temperature=temperature, seed=s, position=positions).tokens for s in seeds]
        )

    drawn = tokens(target, range(SEEDS))
    shared, own = ((tokens(draft, seeds) == drawn).double().mean() for seeds in (range(SEEDS), range(SEEDS, 2 * SEEDS)))
    overlap = torch.minimum((target / temperature).softmax(1), (draft / temperature).softmax(1)).sum(1).mean()
    return [float(overlap), float(shared), float(own)]


def write(model: transformers.PreTrainedModel, ids: Tensor, temperature: float, seed: int, length: int) -> Tensor:
    """`[1, prompt]` ids and `length` more."""
    cache, unread = None, ids
    for _ in range(length):
        output = model(unread, past_key_values=cache, use_cache=True)
        token = tokendraw.sample(output.logits[:, -1], temperature=temperature, seed=seed, position=ids.shape[1]).tokens
        cache, unread = output.past_key_values, token.long()[None]
        ids = torch.cat([ids, unread], 1)
    return ids


@torch.inference_mode()
def main(
    target_name: str = "openai-community/gpt2", draft_name: str = "distilbert/distilgpt2", length: int = 128
) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(target_name)
    target, draft = (transformers.AutoModelForCausalLM.from_pretrained(name) for name in (target_name, draft_name))
    lines = [["temperature", "ratio test", "shared noise", "own noise"]]
    for temperature in TEMPERATURES:
        of_texts = []
        for index, prompt in enumerate(PROMPTS):
            # With a seed that `rates` does not use, so that no draw there is tied to the text.
            ids = write(
                target, tokenizer(prompt, return_tensors="pt").input_ids, temperature, 2 * SEEDS + index, length
            )
            target_logits, draft_logits = (model(ids[:, :-1]).logits[0, -length:] for model in (target, draft))
            of_texts.append(rates(target_logits, draft_logits, temperature, index * length))
        errors, means = torch.std_mean(torch.tensor(of_texts), dim=0)
        cells = (
            f"{mean:.3f} ± {error / math.sqrt(len(PROMPTS)):.3f}" for mean, error in zip(means, errors, strict=True)
        )
        lines.append([str(temperature), *cells])
    print(f"Share of drafts accepted, and its standard error over texts. {draft_name} for {target_name}\n")
    print(markdown_table(lines))


if __name__ == "__main__":
    main()

"""From hidden states to tokens: a screened head beside torch's product followed by `sample`.

python -m benchmarks.screened_head           # on synthetic heads, and on a GPU a decoder with random weights
python -m benchmarks.screened_head MODEL     # on that model's own states, and then its whole decoder
"""

import itertools
import statistics
import sys
import time
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

import tokendraw
from benchmarks.training import realistic_head
from tokendraw.bench.measure import describe_machine
from tokendraw.bench.report import markdown_table
from tokendraw.bench.timing import microseconds
from tokendraw_execution import ExtensibleLM
from tokendraw_execution.reference.loading import choose_device

WORKLOADS: dict[str, dict[str, Any]] = {
    "Greedy": {"temperature": 0},
    "No filter": {},
    "Top-k 50, top-p 0.9": {"temperature": 0.7, "top_k": 50, "top_p": 0.9},
    "Top-p 0.95": {"top_p": 0.95},
}
CALLS = 16  # in a round, each on other states and with other noise
PROMPT, PROMPT_IDS, TOKENS, ROUNDS = "Tell me a long story about a lighthouse.", 16, 128, 5
PARAMS = tokendraw.SamplingParams(seed=0, **WORKLOADS["Top-k 50, top-p 0.9"])


def table(head: tokendraw.ScreenedHead, states: Tensor, batches: tuple[int, ...]) -> str:
    def dense(hidden: Tensor, **settings: Any) -> tokendraw.SamplingResult:
        return tokendraw.sample(torch.nn.functional.linear(hidden, head.weight, head.bias), **settings)

    def time_of(draw: Any, requests: int) -> float:
        positions = torch.arange(CALLS * requests, device=states.device).split(requests)
        inputs = [(states[each * len(states) // (CALLS * requests)], each) for each in positions]
        return microseconds(lambda hidden, position: draw(hidden, seed=0, position=position), inputs)

    lines = [["screened / dense", *(f"batch {requests}" for requests in batches)]]
    for name, settings in WORKLOADS.items():
        draws = [partial(draw, **settings) for draw in (head.sample, dense)]
        lines.append([name, *(" / ".join(f"{time_of(draw, size):,.0f}" for draw in draws) for size in batches)])
    title = (
        f"Microseconds for a {head.weight.dtype} head of {list(head.weight.shape)}. {describe_machine(states.device)}"
    )
    return f"{title}\n\n{markdown_table(lines)}"


def decoder_rates(model: Any, prompt: list[int]) -> str:
    def tokens_per_second(generator: tokendraw.Generator) -> float:
        steps = generator.stream(prompt, PARAMS, max_tokens=TOKENS, ignore_eos=True)
        ends = [time.perf_counter() for _ in steps]
        return 1 / statistics.median(end - start for start, end in itertools.pairwise(ends))

    generators = [tokendraw.Generator(model, screen_head=screens) for screens in (True, False)]
    rounds = [[tokens_per_second(generator) for generator in generators] for _ in range(ROUNDS)]
    rates = " / ".join(f"{statistics.median(each):.1f}" for each in zip(*rounds, strict=True))
    return f"The whole decoder, one request, in tokens per second: {rates}"


@torch.no_grad()
def on_model(name: str) -> None:
    dense = tokendraw.Generator(name)
    (story,) = dense.generate(PROMPT, PARAMS, max_tokens=TOKENS, ignore_eos=True)
    states = dense.model.base_model(torch.tensor([story.tokens], device=dense.device)).last_hidden_state[0]
    print(table(ExtensibleLM(dense.model).base_lm.new_screened_head(), states, (1, 8)))
    print(f"\n{decoder_rates(dense.model, story.tokens[:PROMPT_IDS])}")


def random_qwen3(vocab: int, device: torch.device) -> Any:
    """Of Qwen3-0.6B's shape."""
    shape = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "head_dim": 128}
    config = AutoConfig.for_model("qwen3", vocab_size=vocab, num_attention_heads=16, num_key_value_heads=8, **shape)
    with device:
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def main(vocab: int = 151_936) -> None:
    device = choose_device(None)
    widths, batches = ((1024, 4096), (1, 8, 32, 128)) if device.type == "cuda" else ((256,), (1,))
    torch.manual_seed(0)
    for width in widths:
        states, weight = realistic_head(256, vocab, width, device)
        print(f"\n{table(tokendraw.ScreenedHead(weight), states, batches)}")
    if device.type == "cuda":
        print(f"\n{decoder_rates(random_qwen3(vocab, device), list(range(PROMPT_IDS)))}")


if __name__ == "__main__":
    on_model(sys.argv[1]) if sys.argv[1:] else main()

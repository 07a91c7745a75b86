"""Decoding speed with and without CUDA graphs, on a model of SmolLM2-135M's shape with random weights.

python benchmarks/graph_decode.py [--requests 1 8] [--steps 32]
"""

import argparse
import statistics
import sys
import time

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from tokendraw_config import SamplingParams
from tokendraw_execution import ExtensibleLM, Runner, RunnerConfig
from tokendraw_kernel import current_platform

SHAPE = {
    "vocab_size": 49_152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
PROMPT = range(32)
WARM_UP_STEPS = 4
ROUNDS = 3


def milliseconds_per_step(model: ExtensibleLM, requests: int, steps: int, cuda_graphs: bool) -> float:
    """The median round's wall-clock time per step of the whole runner, reading tokens back included."""
    tokens = WARM_UP_STEPS + ROUNDS * steps + 2
    config = RunnerConfig(max_batch_size=requests, max_length=len(PROMPT) + tokens, cuda_graphs=cuda_graphs)
    runner = Runner(model, config)
    params = SamplingParams(temperature=0.8, top_k=50, top_p=0.9)
    completions = [runner.submit(PROMPT, params, max_tokens=tokens) for _ in range(requests)]

    def timed(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            runner.step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1000 / count

    timed(WARM_UP_STEPS)
    median = statistics.median(timed(steps) for _ in range(ROUNDS))
    if ended := [completion for completion in completions if completion.finish_reason]:
        raise RuntimeError(f"a request ended during the timing: {ended[0].error or ended[0].finish_reason}")
    return median


def main() -> None:
    parser = argparse.ArgumentParser(description="Time decoding with and without CUDA graphs.")
    parser.add_argument("--requests", type=int, nargs="+", default=[1, 8], help="batch sizes")
    parser.add_argument("--steps", type=int, default=32, help=f"steps in each of {ROUNDS} rounds")
    args = parser.parse_args()
    if problem := current_platform().problem:
        sys.exit(f"this benchmark needs a GPU, but {problem}")

    torch.manual_seed(0)
    with torch.device("cuda"):
        model = ExtensibleLM(AutoModelForCausalLM.from_config(LlamaConfig.from_dict(SHAPE), dtype=torch.bfloat16))
    print(f"Milliseconds per decode step on {current_platform().device_name}, bfloat16, torch {torch.__version__}\n")
    print("| Requests | Eager | Graph | Speed-up | Tokens/s with graphs |\n| --- | --- | --- | --- | --- |")
    for requests in args.requests:
        eager, graph = (milliseconds_per_step(model, requests, args.steps, graphs) for graphs in (False, True))
        print(f"| {requests} | {eager:.2f} | {graph:.2f} | {eager / graph:.1f} | {1000 * requests / graph:.0f} |")


if __name__ == "__main__":
    main()

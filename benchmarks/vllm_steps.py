"""Milliseconds per decode step of vLLM on a GPU, on a model of Qwen3-0.6B's shape with random weights.

Run it twice, to compare the stock sampler with the plug-in:

python -m benchmarks.vllm_steps [--requests 1 32 256] [--drafts 3]
TOKENDRAW_PLUGIN=1 python -m benchmarks.vllm_steps
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import vllm
from transformers import Qwen3Config

SHAPE = {
    "architectures": ["Qwen3ForCausalLM"],
    "vocab_size": 151_936,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "dtype": "bfloat16",
}
LAYERS, DRAFTER_LAYERS = 28, 1
LOGIT_DEVIATION = 5  # a few hundred tokens then hold most of a row's mass

_FILTERS = {"temperature": 0.7, "top_k": 50, "top_p": 0.9}
WORKLOADS: dict[str, dict[str, float]] = {
    "Greedy": {"temperature": 0},
    "Top-k, top-p": _FILTERS,
    "Those, min-p, penalties": _FILTERS | {"min_p": 0.02, "repetition_penalty": 1.1, "frequency_penalty": 0.2},
    "Top-p, logprob": {"top_p": 0.95, "logprobs": 0},
}
PROMPT_LENGTH, MAX_LENGTH = 16, 512
WARM_UP_STEPS, STEPS, ROUNDS = 8, 64, 5
CACHE_BYTES_PER_TOKEN = 2**17  # of which this shape needs 116 KiB, with the drafter's layer


def save_config(folder: Path, layers: int) -> str:
    Qwen3Config.from_dict(SHAPE | {"num_hidden_layers": layers}).save_pretrained(folder)
    return str(folder)


def fill_weights(model: torch.nn.Module) -> None:
    """vLLM's own dummy weights give logits that are all but equal, which no sampler meets in use."""
    torch.manual_seed(1)
    for name, weight in model.named_parameters():
        if "norm" in name:
            torch.nn.init.ones_(weight)
        else:
            gain = LOGIT_DEVIATION if "lm_head" in name else 1
            torch.nn.init.normal_(weight, std=gain * weight.shape[1] ** -0.5)


def start_engine(folder: Path, batch_sizes: list[int], drafts: int) -> Any:
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # so that a call of `step` is one step of the core
    os.environ["VLLM_NO_USAGE_STATS"] = "1"
    speculation = None
    if drafts:
        drafter = save_config(folder / "drafter", DRAFTER_LAYERS)
        speculation = {"method": "draft_model", "model": drafter, "num_speculative_tokens": drafts}
    graph_sizes = sorted({size * rows for size in batch_sizes for rows in (1, drafts + 1)})
    llm = vllm.LLM(
        save_config(folder / "target", LAYERS),
        load_format="dummy",
        skip_tokenizer_init=True,
        enable_prefix_caching=False,
        max_model_len=MAX_LENGTH,
        max_num_seqs=max(batch_sizes),
        kv_cache_memory_bytes=max(batch_sizes) * (PROMPT_LENGTH + 2 * STEPS) * CACHE_BYTES_PER_TOKEN + 2**30,
        speculative_config=speculation,
        compilation_config={"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY", "cudagraph_capture_sizes": graph_sizes},
        kernel_config={"enable_jit_warmup": False},
    )
    llm.apply_model(fill_weights)
    return llm.llm_engine


def milliseconds_per_step(engine: Any, requests: int, settings: dict[str, float]) -> float:
    """Wall-clock time while every request decodes, so the scheduler and the handling of outputs count too."""
    names = [str(index) for index in range(requests)]
    for index, name in enumerate(names):
        params = vllm.SamplingParams(seed=index, max_tokens=None, ignore_eos=True, detokenize=False, **settings)
        engine.add_request(name, {"type": "token", "prompt_token_ids": [index] * PROMPT_LENGTH}, params)
    for _ in range(WARM_UP_STEPS):
        engine.step()
    start = time.perf_counter()
    for _ in range(STEPS):
        outputs = engine.step()
    seconds = time.perf_counter() - start
    if len(outputs) != requests:
        raise RuntimeError(f"only {len(outputs)} of {requests} requests were decoding at the end")
    engine.abort_request(names)
    return seconds * 1000 / STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description="Time vLLM's decode steps, with or without TOKENDRAW_PLUGIN=1.")
    parser.add_argument("--requests", type=int, nargs="+", default=[1, 32, 256], help="batch sizes")
    parser.add_argument("--drafts", type=int, default=0, help="tokens that a one-layer model drafts in each step")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        engine = start_engine(Path(folder), args.requests, args.drafts)

    print(f"Milliseconds per decode step of vLLM {vllm.__version__} on {torch.cuda.get_device_name()}\n")
    print("| Requests |", " | ".join(WORKLOADS), "|\n" + "| ---: " * (1 + len(WORKLOADS)) + "|")
    for requests in args.requests:
        # The workloads take turns, so that a slow spell of the host hits them alike.
        rounds = [[milliseconds_per_step(engine, requests, each) for each in WORKLOADS.values()] for _ in range(ROUNDS)]
        medians = (statistics.median(times) for times in zip(*rounds, strict=True))
        print(f"| {requests} |", " | ".join(f"{median:.2f}" for median in medians), "|", flush=True)


if __name__ == "__main__":
    main()

"""How the tests start vLLM, and the seeded requests that every configuration of it must answer alike."""

import os

from tests.engines import launch
from tests.engines.decoder import decoder_tokens
from tokendraw_config import SamplingParams

ON_GPU = os.environ.get("TEST_VLLM_ON_GPU") == "1"

OPTIONS = {
    "dtype": "float32",
    "enforce_eager": True,
    "max_model_len": 128,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 128,
    "kv_cache_memory_bytes": 64 << 20,
    "async_scheduling": False,
    "compilation_config": {"custom_ops": ["none"]},
    "kernel_config": {"enable_jit_warmup": False},
}
if ON_GPU:
    OPTIONS |= {
        "enforce_eager": False,
        "compilation_config": {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"},
        "attention_backend": "TRITON_ATTN",  # it takes float32
        "gpu_memory_utilization": 0.05,  # several engines share the card
    }
NGRAM_DRAFTS = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 3}

# A prompt, vLLM's own settings, and ours for its extra arguments. The ids are in every model's vocabulary.
SEEDED = {
    "repetition": (
        [5, 9, 5, 9, 5, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52, 53, 5],
        {"seed": 1, "temperature": 0.8, "top_k": 20, "repetition_penalty": 1.3},
        {},
    ),
    "counts": (
        [70],
        {"seed": 2**64 - 2, "top_p": 0.9, "min_p": 0.05, "frequency_penalty": 0.5, "presence_penalty": 0.2},
        {},
    ),
    # So few tokens that n-gram drafts are often right, and often wrong.
    "few_tokens": (
        [31, 32, 33, 31, 32, 31, 33, 33, 32, 32, 31],
        {"seed": -4, "allowed_token_ids": [31, 32, 33], "frequency_penalty": 0.3, "logit_bias": {32: 1.0}},
        {},
    ),
    "story": (
        [66, 67, 68, 66, 67],
        {"seed": 5, "allowed_token_ids": [66, 67, 68, 69], "repetition_penalty": 1.1, "top_k": 3, "top_p": 0.9},
        {"dry_multiplier": 0.8, "xtc_probability": 0.5, "penalty_window": 4, "filter_order": "joint"},
    ),
}


def environment(folder, **options):
    variables = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_RPC_BASE_PATH": "/tmp"}  # a socket's path must be short
    if ON_GPU:
        return launch.environment(folder, on_gpu=True, **variables | options)
    variables |= {"VLLM_TARGET_DEVICE": "cpu", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    stand_ins = {"vllm.general_plugins": {"stand_ins": "tests.engines.vllm.stand_ins:register"}}
    return launch.environment(folder, test_entry_points=stand_ins, **variables | options)


def generate(folder, model, requests, *, poisoned_token=None, variables=None, **options):
    options = OPTIONS | {"model": model, "disable_log_stats": False} | options
    env = environment(folder, **variables or {})
    return launch.call(folder, env, "tests.engines.vllm.drive:generate", options, requests, poisoned_token)


def seeded_requests(length, **more):
    common = {"max_tokens": length, "ignore_eos": True} | more
    return {name: (prompt, own | common | {"extra_args": extra}) for name, (prompt, own, extra) in SEEDED.items()}


def seeded_params(name, **more):
    _, own, extra = SEEDED[name]
    return SamplingParams(**{"filter_order": "min_p_first"} | own | extra | more)


def seeded_tokens(model, length):
    """What our own decoder makes of `seeded_requests`."""
    requests = [(prompt, seeded_params(name), length) for name, (prompt, _, _) in SEEDED.items()]
    return dict(zip(SEEDED, decoder_tokens(model, requests), strict=True))


def tokens_of(run):
    return {name: run.answers[name].tokens for name in SEEDED}

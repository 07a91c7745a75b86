"""However vLLM schedules a seeded request, it gets the tokens of our own decoder."""

import pytest

from tests.engines.vllm.engine import NGRAM_DRAFTS, generate, seeded_requests, seeded_tokens, tokens_of

LENGTH = 24


@pytest.fixture(scope="module")
def expected(tiny_model):
    return seeded_tokens(tiny_model, LENGTH)


@pytest.fixture
def run(tmp_path, tiny_model):
    return lambda **options: generate(tmp_path, tiny_model, seeded_requests(LENGTH), **options).value


def accepted_share(result):
    accepted, drafted = (result.counters[f"vllm:spec_decode_num_{kind}_tokens"] for kind in ("accepted", "draft"))
    return accepted / drafted


def test_ngram_drafts_beside_chunks_of_prefill_with_overlapped_steps(run, expected):
    result = run(speculative_config=NGRAM_DRAFTS, max_num_batched_tokens=10, async_scheduling=True)
    assert tokens_of(result) == expected
    assert 0 < accepted_share(result) < 1


def test_preemption_and_chunked_prefill(run, expected):
    result = run(block_size=32, num_gpu_blocks_override=5, max_model_len=64, max_num_batched_tokens=8)
    assert tokens_of(result) == expected
    assert result.counters["vllm:num_preemptions"] > 0


def test_two_ranks(run, expected):
    assert tokens_of(run(tensor_parallel_size=2, speculative_config=NGRAM_DRAFTS)) == expected


def test_two_stages_of_a_pipeline(run, expected):
    assert tokens_of(run(pipeline_parallel_size=2)) == expected


def test_a_drafter_that_samples_shares_the_requests_noise(tmp_path, tiny_model):
    """The target drafts for itself, with no filter. So with the same noise, and only then, it is always right."""
    drafts = {"method": "draft_model", "model": tiny_model, "num_speculative_tokens": 3}
    requests = {"seeded": ([1, 2, 3], {"seed": 7, "temperature": 1.5}), "unseeded": ([4, 5], {})}
    requests = {name: (prompt, own | {"ignore_eos": True}) for name, (prompt, own) in requests.items()}
    options = {"speculative_config": drafts | {"draft_sample_method": "probabilistic"}}
    assert accepted_share(generate(tmp_path, tiny_model, requests, **options).value) == 1

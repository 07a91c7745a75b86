"""The launch plans of schedule.h, for GPUs that the machine need not have."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokendraw_config.limits import MAX_DRAFT_TOKENS, MAX_KEPT, MAX_SCORED_IDS, MAX_VOCAB_SIZE
from tokendraw_kernel import _C, fused_topk_topp_workspace_size

STATIC_BYTES = 3072
GPUS = {
    name: dict(multiprocessors=count, max_cluster=cluster, max_shared=shared * 1024 - STATIC_BYTES, bytes_per_ns=speed)
    for name, count, cluster, shared, speed in [
        ("H100", 132, 16, 227, 3352),
        ("A100", 108, 1, 163, 2039),
        ("RTX 3090", 82, 1, 99, 936),
        ("RTX 5090", 170, 8, 99, 1792),
        ("a green context", 8, 2, 227, 3352),
        ("one multiprocessor", 1, 1, 227, 3352),
    ]
}
H100_WAVE = 264


def launches(gpu="H100", **job):
    plain = dict(requests=1, rows_per_request=1, vocab=151_936, logprobs=False, max_kept=0, forced_cluster=0)
    return _C.plan_launches(**plain | dict(scored_ids=0, masked=False) | job, **GPUS[gpu])


def spread(most):
    """As often small as large."""
    return st.floats(0, 1).map(lambda share: round(most**share)) | st.just(most)


@pytest.mark.parametrize("gpu", GPUS)
@given(
    requests=spread(3000),
    rows_per_request=st.just(1) | spread(MAX_DRAFT_TOKENS),
    vocab=spread(MAX_VOCAB_SIZE),
    logprobs=st.booleans(),
    max_kept=st.just(0) | spread(MAX_KEPT),
    scored_ids=st.just(0) | spread(MAX_SCORED_IDS),
    masked=st.booleans(),
    forced_cluster=st.just(0) | st.integers(1, _C.MAX_CLUSTER),
)
def test_every_job_is_covered_once_by_launches_that_fit(gpu, **job):
    parts, taken = launches(gpu, **job), 0
    for part in parts:
        assert part["first_request"] == taken < (taken := taken + part["requests"])
        assert 1 <= part["cluster"] <= GPUS[gpu]["max_cluster"]
        assert part["cluster"] * part["tokens_per_cta"] >= job["vocab"]
        assert part["shared_bytes"] <= GPUS[gpu]["max_shared"]
        assert part["capacity"] >= max(job["max_kept"], 1024)
        assert part["spill_bytes"] <= parts[0]["spill_bytes"]  # the workspace is sized for the first
        assert not (part["skips_rejected"] and part["cluster"] > 1)
    assert taken == job["requests"]


@pytest.mark.parametrize("gpu", GPUS)
@given(requests=spread(3000), vocab=spread(MAX_VOCAB_SIZE))
def test_the_stated_workspace_is_enough_for_any_renormalisation(gpu, requests, vocab):
    needed = launches(gpu, requests=requests, vocab=vocab)[0]["spill_bytes"] + 16  # with room to align it
    assert needed <= fused_topk_topp_workspace_size(requests, vocab)


def test_small_batches_share_rows_and_still_fit_one_wave():
    clusters = {requests: launches(requests=requests)[0]["cluster"] for requests in range(1, H100_WAVE)}
    assert clusters[1] == 13
    assert list(clusters.values()) == sorted(clusters.values(), reverse=True)
    assert all((cluster > 1) == (requests <= H100_WAVE / 2) for requests, cluster in clusters.items())
    assert all(requests * cluster <= H100_WAVE for requests, cluster in clusters.items())


def test_a_short_row_is_not_shared():
    assert launches(vocab=8000)[0]["cluster"] == 1


def test_left_over_long_rows_get_a_launch_of_their_own_only_with_details():
    first, rest = launches(requests=H100_WAVE + 3, logprobs=True)
    assert (first["requests"], first["cluster"], rest["requests"]) == (H100_WAVE, 1, 3)
    assert rest["cluster"] > 1
    for other in (dict(logprobs=False), dict(vocab=50_257), dict(gpu="A100"), dict(requests=H100_WAVE + 100)):
        assert len(launches(**dict(requests=H100_WAVE + 3, logprobs=True) | other)) == 1


def test_only_more_than_a_wave_of_long_rows_starts_late():
    assert launches(requests=H100_WAVE + 1)[0]["stagger_ns"] == 132 * 151_936 * 2 // 3352
    assert launches(requests=H100_WAVE)[0]["stagger_ns"] == 0
    assert launches(requests=H100_WAVE + 1, vocab=50_257)[0]["stagger_ns"] == 0


def test_only_more_than_a_wave_of_verified_rows_looks_for_rejections():
    jobs = [(H100_WAVE // 4 + 1, 4), (H100_WAVE // 4, 4), (H100_WAVE + 1, 1)]
    assert [launches(requests=n, rows_per_request=rows)[0]["skips_rejected"] for n, rows in jobs] == [
        True,
        False,
        False,
    ]


def test_only_scored_ids_that_outgrow_the_list_take_a_workspace():
    (listed,) = launches(requests=600, logprobs=True, scored_ids=1024)
    assert listed["spill_bytes"] == 0
    parts = launches(requests=600, logprobs=True, scored_ids=1025)
    assert [(part["requests"], part["cluster"]) for part in parts] == [(256, 1), (256, 1), (88, 1)]
    assert parts[0]["spill_bytes"] == 256 * 1280 * 16  # two entries for each id, padded to whole threads


def test_a_longer_list_still_leaves_room_for_two_ctas():
    for requests in (128, 512):
        (part,) = launches(requests=requests, logprobs=True, max_kept=256)
        assert part["capacity"] > 1024
        assert 2 * (part["shared_bytes"] + STATIC_BYTES) <= 227 * 1024


def test_a_huge_vocabulary_takes_a_larger_cluster_or_else_a_bounded_workspace():
    (shared,) = launches(requests=1000, vocab=MAX_VOCAB_SIZE)
    assert (shared["cluster"] > 1, shared["spill_bytes"]) == (True, 0)
    spilled = launches("A100", requests=1000, vocab=MAX_VOCAB_SIZE)
    assert [part["requests"] for part in spilled] == [256, 256, 256, 232]
    assert spilled[0]["spill_bytes"] == 256 * MAX_VOCAB_SIZE // 32 * 11  # two floats, an index and a bound per chunk

"""Logprobs, sampling masks and beams are the stock engine's."""

import pytest

from tests.engines.sglang.answers import assert_same_reports
from tests.engines.sglang.modes import modes_with
from tests.engines.sglang.workload import LENGTH, LOGPROBS, WITHOUT_DRAFTS


@pytest.mark.parametrize("group", LOGPROBS)
@pytest.mark.parametrize("mode", modes_with("short lists"))
def test_logprobs_match_the_stock_engines(served, stock, mode, group):
    assert all(len(answer["meta_info"]["output_token_logprobs"]) == 10 for answer in stock.value[group].values())
    assert_same_reports(served(mode).value[group], stock.value[group])


@pytest.mark.parametrize("group", WITHOUT_DRAFTS)
def test_masks_beams_and_prompts_match_the_stock_engines(served, stock, group):
    ours, theirs = served("plain").value[group], stock.value[group]
    if group == "masks":  # the one token that these draw is each engine's own affair
        for name in ("nucleus", "min_p"):
            assert len(theirs[name]["meta_info"]["output_token_sampling_mask"][0]) > 2
            ours, theirs = (side | {name: side[name] | {"output_ids": []}} for side in (ours, theirs))
    assert_same_reports(ours, theirs)


def test_asking_for_masks_changes_no_token_and_each_mask_holds_its_token(served):
    answers = served("plain").value
    answer = answers["sampled"]["masks"]
    masks = answer["meta_info"]["output_token_sampling_mask"]
    assert answer["output_ids"] == answers["seeded"]["filters"]["output_ids"]
    assert [token in mask for token, mask in zip(answer["output_ids"], masks, strict=True)] == [True] * LENGTH


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("masks and DRY", "return_sampling_mask cannot follow dry_multiplier"),
        ("masks and repetition", "return_sampling_mask cannot follow repetition_penalty"),
    ],
)
def test_the_engines_code_is_not_given_settings_that_it_would_drop(served, name, reason):
    assert reason in served("plain").value["sampled"][name]["error"]

"""Compares two engines' answers."""

import pytest


def reports_of(answer):
    """Every id and logprob in an answer, flat, under the name of its field."""
    if isinstance(answer, list):
        return {f"{index}.{name}": part for index, one in enumerate(answer) for name, part in reports_of(one).items()}
    fields = {name: value for name, value in answer["meta_info"].items() if "logprob" in name or "mask" in name}
    return {name: flat(value) for name, value in (fields | {"output_ids": answer["output_ids"]}).items()}


def flat(value):
    return [item for part in value for item in flat(part)] if isinstance(value, list | tuple) else [value]


def assert_same_reports(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, answer in theirs.items():
        expected = {field: pytest.approx(values, abs=1e-4) for field, values in reports_of(answer).items()}
        assert reports_of(ours[name]) == expected, name

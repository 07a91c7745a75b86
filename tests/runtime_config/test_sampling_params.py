import copy
import dataclasses
import json
import math
import pickle

import numpy as np
import pytest

from tokendraw_config import SamplingParams


@pytest.mark.parametrize(
    ("field", "value", "allowed"),
    [
        ("temperature", -0.1, "at least 0"),
        ("temperature", math.nan, "finite"),
        ("temperature", math.inf, "finite"),
        ("temperature", 1e39, "finite"),
        ("temperature", "0.7", "number"),
        ("temperature", True, "number"),
        ("temperature", None, "number"),
        ("top_k", -2, "at least -1"),
        ("top_k", 1.5, "integer"),
        ("top_k", math.inf, "integer"),
        ("top_p", 1.01, "[0, 1]"),
        ("min_p", -0.01, "[0, 1]"),
        ("seed", 2**64, str(2**64 - 1)),
        ("seed", 0.5, "integer"),
        ("repetition_penalty", 0, "above 0"),
        ("repetition_penalty", 1e-50, "above 0"),
        ("frequency_penalty", math.nan, "finite"),
        ("presence_penalty", -math.inf, "finite"),
        ("min_tokens", -1, "from 0"),
        ("logit_bias", [[1, 2.0]], "mapping"),
        ("allowed_token_ids", [], "at least one"),
        ("banned_token_ids", "12", "list"),
        ("stop_token_ids", 7, "list"),
    ],
)
def test_an_error_names_the_field_the_value_and_the_range(field, value, allowed):
    with pytest.raises(ValueError, match=field) as error:
        SamplingParams(**{field: value})
    assert repr(value) in str(error.value)
    assert allowed in str(error.value)


@pytest.mark.parametrize(
    ("bias", "message"),
    [
        ({"hello": 1}, "key of logit_bias .* 'hello'"),
        ({3: math.nan}, r"logit_bias\[3\]"),
        ({3: -math.inf}, "banned_token_ids"),
        ({3: 1, "3": 2}, "token 3 twice"),
        (dict.fromkeys(range(1025), 1.0), "at most 1024 entries, got 1025"),
    ],
)
def test_bad_biases_are_refused(bias, message):
    with pytest.raises(ValueError, match=message):
        SamplingParams(logit_bias=bias)


def test_the_ends_of_each_range_are_allowed():
    assert SamplingParams(temperature=0, top_k=-1, top_p=0, min_p=1, seed=-(2**63)).top_k == -1
    assert SamplingParams(top_k=2**31, seed=2**64 - 1).seed == 2**64 - 1
    assert len(SamplingParams(logit_bias=dict.fromkeys(range(1024), -100)).logit_bias) == 1024


def test_nothing_changes_it_after_construction():
    bias, banned = {1: 2.0}, [3]
    params = SamplingParams(logit_bias=bias, banned_token_ids=banned)
    bias[1] = math.nan
    banned.append(4)
    assert (params.logit_bias, params.banned_token_ids) == ({1: 2.0}, (3,))
    with pytest.raises(dataclasses.FrozenInstanceError):
        params.top_k = 3
    with pytest.raises(TypeError):
        params.logit_bias[1] = 0.0


def test_it_can_be_hashed_copied_and_sent_to_another_process():
    params = SamplingParams(logit_bias={1: 2.0}, allowed_token_ids=range(3), seed=5)
    copies = [pickle.loads(pickle.dumps(params)), copy.deepcopy(params), dataclasses.replace(params)]
    assert {params, *copies, SamplingParams.from_dict(dataclasses.asdict(params))} == {params}


def test_it_survives_a_round_trip_through_json():
    params = SamplingParams(logit_bias={1: 2.0}, allowed_token_ids=range(3), seed=2**64 - 1)
    assert SamplingParams.from_dict(json.loads(json.dumps(dataclasses.asdict(params)))) == params


@pytest.mark.filterwarnings("error")
def test_array_scalars_count_as_numbers():
    given = dict(
        temperature=np.float16(0.5), top_k=np.array(3), banned_token_ids=[np.array(1)], eos_token_id=np.int8(2)
    )
    expected = SamplingParams(temperature=0.5, top_k=3, banned_token_ids=[1], stop_token_ids=[2])
    assert SamplingParams.from_dict(given) == expected

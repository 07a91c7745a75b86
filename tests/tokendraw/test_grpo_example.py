"""A few steps of examples/grpo.py, on a tiny model."""

import importlib.util
import re
import sys
from pathlib import Path

import pytest

from tests.runtime_execution.models import save_tiny_model
from tokendraw import Completion

SCRIPT = Path(__file__).parents[2] / "examples/grpo.py"
LINE = r"step +\d+  reward (\S+)  ratio with replay (\S+), without (\S+)"


@pytest.fixture
def grpo():
    spec = importlib.util.spec_from_file_location("grpo", SCRIPT)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def share_of_even_tokens(rollout, answer):
    """A random model gets no sum right, and so would have nothing to learn from."""
    return sum(token % 2 == 0 for token in rollout.tokens) / len(rollout.tokens)


def test_the_reward_rises_and_only_replay_gives_a_ratio_of_one(grpo, device, tmp_path, monkeypatch, capsys):
    folder = save_tiny_model(tmp_path, chat_template="{{ messages[-1].content }}")
    monkeypatch.setattr(sys, "argv", ["grpo.py", "--model", folder, "--steps", "12", "--device", device])
    grpo.reward, grpo.LEARNING_RATE = share_of_even_tokens, 3e-3
    grpo.MAX_KEPT = 64  # so that some lists are whole and others are cut short
    grpo.main()

    steps = [tuple(map(float, figures)) for figures in re.findall(LINE, capsys.readouterr().out)]
    rewards, with_replay, without = zip(*steps, strict=True)
    assert with_replay == pytest.approx([1] * 12, abs=2e-3)
    assert without[0] < 0.5  # about 0.9 for each of 12 tokens
    assert min(rewards[-3:]) > rewards[0] + 0.1


@pytest.mark.parametrize(
    ("text", "finish_reason", "expected"),
    [("3 + 4 = 7.", "stop", 1), ("3 + 4 = 7", "length", 0), ("7 is not 17", "stop", 0), ("Seven", "stop", 0)],
)
def test_a_reply_is_rewarded_if_it_ends_on_the_answer(grpo, text, finish_reason, expected):
    assert grpo.reward(Completion([1], text=text, finish_reason=finish_reason), 7) == expected

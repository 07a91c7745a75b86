"""Masks filled by xgrammar and rolled forward over the drafts, as an engine does it."""

import json
import random
import string

import pytest
import torch

from tests.runtime_sampling.support import make_backend, step
from tokendraw_config import SamplingParams

xgrammar = pytest.importorskip("xgrammar")

VOCAB = ["</s>", *string.printable[:95], "true", "false", '{"', '":', ', "', "ok", "size", "]}"]
SCHEMA = {
    "type": "object",
    "properties": {
        "ok": {"type": "boolean"},
        "size": {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": 99}, "maxItems": 4},
    },
    "required": ["ok", "size"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def grammar():
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(VOCAB, stop_token_ids=[0]), max_threads=1)
    return compiler.compile_json_schema(json.dumps(SCHEMA), any_whitespace=False)


def masks_over(matcher, drafts):
    """A row for the committed token and for each draft. Rows after an illegal draft are unreachable, so ban all."""
    masks = xgrammar.allocate_token_bitmask(1 + len(drafts), len(VOCAB)).zero_()
    matcher.fill_next_token_bitmask(masks, 0)
    accepted = 0
    for draft in drafts:
        if draft < 0 or not matcher.accept_token(draft):
            break
        accepted += 1
        matcher.fill_next_token_bitmask(masks, accepted)
    matcher.rollback(accepted)
    return masks


def generate(grammar, seed, propose):
    backend, matcher = make_backend(len(VOCAB)), xgrammar.GrammarMatcher(grammar)
    backend.admit(0, SamplingParams(seed=seed, top_p=0.95, frequency_penalty=0.3, min_tokens=3, stop_token_ids=[0]))
    logits = torch.randn(80, len(VOCAB), generator=torch.Generator().manual_seed(seed))
    output, steps = [], 0
    while not matcher.is_terminated():
        drafts = [draft or -1 for draft in propose(len(output))]  # nothing may follow the stop token
        rows = logits[len(output) :][: 1 + len(drafts)]
        result = step(backend, [0], rows, [[1, *drafts]] if drafts else None, mask=masks_over(matcher, drafts))
        result.raise_for_status()
        for token in result.tokens.flatten()[: result.accept_length].tolist():
            assert matcher.accept_token(token)
            output.append(token)
        steps += 1
    return output, steps


@pytest.mark.parametrize("seed", range(6))
def test_speculation_under_a_grammar_changes_nothing(grammar, seed):
    plain, plain_steps = generate(grammar, seed, lambda done: [])
    value = json.loads("".join(VOCAB[token] for token in plain[:-1]))
    assert isinstance(value["ok"], bool)
    assert all(0 <= size <= 99 for size in value["size"])

    rng, future = random.Random(seed), [*plain, 1, 1, 1]

    def mostly_right(done):
        return [token if rng.random() < 0.8 else rng.randrange(len(VOCAB)) for token in future[done : done + 3]]

    speculated, steps = generate(grammar, seed, mostly_right)
    assert speculated == plain
    assert steps < plain_steps

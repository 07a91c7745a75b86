"""However many ids `score` is given on the CPU, each gets what it would get alone."""

from typing import Any

import pytest
import torch

from tests.kernel import rows
from tests.kernel.checks import assert_same_bits, fields
from tokendraw_kernel import score

VOCAB = 1100


def id_lists() -> dict[str, torch.Tensor]:
    """Up to 64 distinct values are ranked in one way, and more in another."""
    shuffled = torch.randperm(VOCAB, generator=rows.generator())
    repeated = torch.randint(VOCAB, (3 * VOCAB,), generator=rows.generator())
    return {f"{count} ids": shuffled[:count] for count in (2, 63, 64, 65, 66, 127, 128, 256, VOCAB)} | {
        "repeated": repeated,
        "one, repeated": torch.full((500,), 7),
        "padded": repeated.where(repeated % 3 > 0, -1),
        "only padding": torch.full((200,), -1),
    }


@pytest.mark.parametrize("mode", ["raw", "processed"])
@pytest.mark.parametrize(
    "settings", [{}, dict(temperature=0), dict(top_p=0.95), dict(top_k=300, typical_p=0.9)], ids=str
)
def test_each_id_scores_as_it_does_alone(settings: dict[str, Any], mode: str) -> None:
    alone = torch.arange(VOCAB + 1).where(torch.arange(VOCAB + 1) < VOCAB, -1)  # so index -1 is padding
    mask = rows.random_mask(1, VOCAB)
    for index, kind in enumerate(rows.KINDS):
        logits = rows.make(kind, 1, VOCAB, rows.DTYPES[index % 3])
        arguments = dict(settings, logprobs_mode=mode)
        want = fields(score(logits.expand(len(alone), -1), alone, vocab_mask=mask.expand(len(alone), -1), **arguments))
        for name, ids in id_lists().items():
            got = score(logits, ids[None], vocab_mask=mask, **arguments)
            expected = {field: value[:1] if field == "status" else value[ids][None] for field, value in want.items()}
            assert_same_bits(got, expected, dict(kind=kind, ids=name))


@pytest.mark.parametrize("dtype", rows.DTYPES, ids=str)
def test_every_id_of_a_large_vocabulary_is_ranked_as_by_a_sort(dtype: torch.dtype) -> None:
    logits = rows.make("peaked", 1, 151_936, dtype)
    ascending = logits.float().sort().values
    betters = logits.shape[1] - torch.searchsorted(ascending, logits.float(), right=True)
    assert torch.equal(score(logits, torch.arange(logits.shape[1])[None]).rank.long(), 1 + betters)

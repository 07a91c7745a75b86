"""What a seed means. A failure here means that seeds would give users other text than they did before."""

import itertools
import math

import numpy as np
import pytest
import torch

from tests import reference
from tokendraw_kernel import _C, sample

# (key, counter's low half, word 2, word 3) -> output: the known answers published with Random123.
PHILOX = {
    (0, 0, 0, 0): [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8],
    (2**64 - 1, 2**64 - 1, 2**32 - 1, 2**32 - 1): [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD],
    (0x299F31D0A4093822, 0x85A308D3243F6A88, 0x13198A2E, 0x03707344): [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
}
# (seed, position) -> the token of each row of `golden_rows`, as the reference computes it.
GOLDEN = {
    (0, 0): [1, 13, 314, 122999, 13],
    (1, 0): [0, 28, 583, 111938, 3],
    (0, 1): [1, 27, 378, 140755, 12],
    (42, 1000): [1, 12, 302, 34756, 12],
    (2**32, 0): [1, 22, 101, 57249, 3],
    (0, 2**32): [0, 9, 153, 17193, 9],
    (2**64 - 1, 2**62): [1, 24, 763, 141543, 24],
}


def golden_rows():
    flat = [(torch.zeros(vocab), {}) for vocab in (2, 33, 1000, 151_936)]
    return [*flat, (-torch.arange(1000) / 16, dict(temperature=1.5, top_k=50, top_p=0.9))]


@pytest.mark.parametrize("philox", [_C.philox, reference.philox], ids=["native", "reference"])
def test_philox_known_answers(philox):
    for arguments, words in PHILOX.items():
        assert list(philox(*arguments)) == words


@pytest.mark.parametrize(("seed", "position"), GOLDEN)
def test_golden_tokens(seed, position, device):
    for (logits, settings), token in zip(golden_rows(), GOLDEN[seed, position], strict=True):
        assert reference.Row(logits, **settings).draw(seed, position) == token
        assert sample(logits.to(device), seed=seed, position=position, **settings).tokens == token


def test_noise_follows_its_definition_at_every_magnitude():
    rng = np.random.default_rng(0)
    for shift, lane in itertools.product(range(64), range(32)):
        bits, word = int(rng.integers(2**64, dtype=np.uint64)) >> shift, int(rng.integers(2**32)) >> shift // 2
        if lane % 2:  # as close to 1 as the others are to 0
            bits, word = 2**64 - 1 - bits, 2**32 - 1 - word
        assert _C.noise(bits, word, lane) == pytest.approx(reference.noise_from_words(bits, word, lane), 2e-6, 0)


def test_the_least_and_greatest_words_give_finite_positive_noise():
    noise = [_C.noise(*words) for words in itertools.product([0, 2**64 - 1], [0, 2**32 - 1], [0, 2, 31])]
    assert 0 < min(noise) < 2**-40
    assert max(noise) < math.inf
    assert math.log(max(noise) / min(noise)) < 60  # so a token 60 below the best never wins


def test_a_far_token_and_a_banned_one_are_never_drawn(device):
    logits = torch.tensor([0, -math.inf, -60], device=device).expand(20_000, -1)
    assert not sample(logits, seed=0, position=0).tokens.any()


def test_filters_share_the_noise_of_the_unfiltered_draw(device):
    logits = (-torch.arange(500, device=device) / 20).expand(2000, -1)
    free, filtered = (sample(logits, top_k=k, seed=3, position=8).tokens for k in (0, 25))
    assert 500 < (free < 25).sum() < 2000
    assert torch.equal(filtered[free < 25], free[free < 25])

import random

import pytest
import torch

from tokendraw.integrations.sglang.trees import parents_of


def links_of(parents):
    def first_with_parent(parent, after):
        return next((node for node in range(after + 1, len(parents)) if parent == parents[node] >= 0), -1)

    nodes = range(len(parents))
    return [first_with_parent(node, node) for node in nodes], [first_with_parent(parents[node], node) for node in nodes]


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 6, 7, 10, 11, 128])
def test_parents_are_recovered_from_children_and_siblings(size):
    chance = random.Random(size)
    star, chain, unlinked = [-1] + [0] * (size - 1), list(range(-1, size - 1)), [-1] * size
    trees = [star, chain, unlinked, *([-1] + [chance.randrange(node) for node in range(1, size)] for _ in range(20))]
    first_child, next_sibling = map(torch.tensor, zip(*map(links_of, trees), strict=True))
    assert parents_of(first_child, next_sibling).tolist() == trees

"""From hidden states, with a whole list of each row's kept tokens. Only those rows of the weight are read.

Each row gets a small vocabulary of its own: a column for each cell of its list, and one more for an id that the list
lacks. A column that stands for no token, or for one on another rank, is -inf.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from tokendraw_kernel.training import from_logits
from tokendraw_kernel.training.head import Gradients, Head, Needs, scale_and_cap_
from tokendraw_kernel.training.records import Measures, Options, Saved, Targets
from tokendraw_kernel.training.shards import WORD_BITS
from tokendraw_kernel.training.sparse_products import gathered_dots, weighted_sums


class _Compact(NamedTuple):
    places: Tensor  # [rows, K + 1]: each column's row of the weight, or -1
    logits: Tensor  # float32
    targets: Targets
    options: Options


def measure(head: Head, targets: Targets, options: Options, out: Measures) -> None:
    compact = _compact(head, targets, options)
    from_logits.measure(compact.logits, compact.targets, compact.options, out._replace(edges=None))


def differentiate(head: Head, targets: Targets, options: Options, saved: Saved, needs: Needs) -> Gradients:
    places, logits, targets, options = _compact(head, targets, options)
    rows, columns = places.shape
    factors = from_logits.differentiate(logits, targets, options, saved._replace(edges=None), out=logits).flatten()
    places = places.flatten().masked_fill(factors == 0, -1)  # what such a factor would multiply may be NaN

    of_hidden = of_weight = of_bias = None
    if needs.hidden:
        starts = torch.arange(0, (rows + 1) * columns, columns, device=places.device)
        of_hidden = weighted_sums(head.weight, places, factors, starts, torch.float32)
    if needs.weight or needs.bias:
        # Sorted by token, the terms of each sum are neighbours, and in the same order on every run.
        places, order = places.sort(stable=True)
        starts = torch.searchsorted(
            places, torch.arange(len(head.weight) + 1, dtype=places.dtype, device=places.device)
        )
        terms = (order // columns, factors[order], starts)
        if needs.weight:
            of_weight = weighted_sums(head.hidden, *terms, head.weight.dtype)
        if needs.bias:
            of_bias = weighted_sums(factors.new_ones(rows, 1), *terms, torch.float32)[:, 0]
    return Gradients(of_hidden, of_weight, of_bias)


def _compact(head: Head, targets: Targets, options: Options) -> _Compact:
    ids, listed = targets.ids, targets.kept_ids
    assert listed is not None
    count = listed.shape[1]

    # Each id's column is the first that lists it, or else the last.
    first = torch.searchsorted(listed, ids).clamp_(max=count - 1)
    is_listed = listed.gather(1, first) == ids
    own_ids = first.masked_fill_(~is_listed, count).masked_fill_(ids < 0, -1)
    tokens = (
        torch.cat([listed, ids.masked_fill(is_listed, -1)], dim=1)
        if options.keeps_scored
        else pad(listed, (0, 1), value=-1)
    )
    has_unknown_id = torch.cat([ids, listed[:, -1:]], dim=1).amax(dim=1) >= options.vocab

    places = tokens - options.first_id
    is_absent = (places < 0) | (places >= head.real_tokens(options))
    is_absent[:, 1:count] |= listed[:, 1:] == listed[:, :-1]
    if targets.mask is not None:
        is_absent |= ~_is_allowed(targets.mask, tokens)
    places = places.masked_fill_(is_absent, -1).int()

    logits = gathered_dots(head.hidden, head.weight, places)
    if head.bias is not None:
        logits += head.bias[places]
    logits = scale_and_cap_(logits.to(head.hidden.dtype), options).float().masked_fill_(is_absent, -torch.inf)
    own_targets = Targets(own_ids, targets.temperature).refusing(has_unknown_id)
    return _Compact(places, logits, own_targets, options._replace(vocab=count + 1, first_id=0))


def _is_allowed(mask: Tensor, tokens: Tensor) -> Tensor:
    words = (tokens // WORD_BITS).long()
    bits = mask.gather(1, words.clamp(0, mask.shape[1] - 1)) >> tokens % WORD_BITS
    return (bits & 1 == 1) & (words < mask.shape[1])

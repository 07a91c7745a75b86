"""From hidden states, with a whole list of each row's kept tokens. Only those rows of the weight are read.

Each row gets a small vocabulary of its own: a column for each cell of its list, and one more for an id that the list
lacks. A column that stands for no token, or for one on another rank, is -inf.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from tokendraw_kernel.training import from_logits
from tokendraw_kernel.training.head import Gradients, Head, Needs, scale_and_cap_
from tokendraw_kernel.training.records import Measures, Options, Saved, Targets
from tokendraw_kernel.training.shards import WORD_BITS
from tokendraw_kernel.training.sparse_products import gathered_dots, weighted_sums


def measure(head: Head, targets: Targets, options: Options, out: Measures) -> None:
    assert targets.kept_ids is not None and out.own_ids is not None
    assert out.places is not None and out.own_logits is not None
    tokens = _lay_out(targets.ids, targets.kept_ids, options, out.own_ids)
    is_absent = _is_absent(head, tokens, targets.mask, options)
    torch.sub(tokens, options.first_id, out=out.places).masked_fill_(is_absent, -1)

    logits = gathered_dots(head.hidden, head.weight, out.places)
    if head.bias is not None:
        logits += head.bias[out.places]
    out.own_logits.copy_(scale_and_cap_(logits.to(head.hidden.dtype), options)).masked_fill_(is_absent, -torch.inf)

    has_unknown_id = torch.cat([targets.ids, targets.kept_ids[:, -1:]], dim=1).amax(dim=1) >= options.vocab
    own_targets = Targets(out.own_ids, targets.temperature).refusing(has_unknown_id)
    from_logits.measure(out.own_logits, own_targets, _own_options(options, out.places), out._replace(edges=None))


def differentiate(head: Head, targets: Targets, options: Options, saved: Saved, needs: Needs) -> Gradients:
    assert saved.own_ids is not None and saved.places is not None and saved.own_logits is not None
    places, logits = saved.places, saved.own_logits
    rows, columns = places.shape
    found = Gradients(  # first, so that a GPU clears them while the host prepares the rest
        logits.new_zeros(head.hidden.shape) if needs.hidden else None,
        head.weight.new_zeros(head.weight.shape) if needs.weight else None,
        logits.new_zeros(len(head.weight)) if needs.bias else None,
    )
    own_targets, own_options = Targets(saved.own_ids, targets.temperature), _own_options(options, places)
    factors = from_logits.differentiate(
        logits, own_targets, own_options, saved._replace(edges=None), out=torch.empty_like(logits)
    ).flatten()
    places = places.flatten().masked_fill(factors == 0, -1)  # what such a factor would multiply may be NaN

    if found.hidden is not None:
        starts = torch.arange(0, (rows + 1) * columns, columns, device=places.device)
        weighted_sums(head.weight, places, factors, starts, found.hidden)
    if needs.weight or needs.bias:
        # Sorted by token, the terms of each sum are neighbours, and in the same order on every run.
        places, order = places.sort(stable=True)
        starts = torch.searchsorted(
            places, torch.arange(len(head.weight) + 1, dtype=places.dtype, device=places.device)
        )
        terms = (order // columns, factors[order], starts)
        if found.weight is not None:
            weighted_sums(head.hidden, *terms, found.weight)
        if found.bias is not None:
            weighted_sums(factors.new_ones(rows, 1), *terms, found.bias[:, None])
    return found


def _own_options(options: Options, places: Tensor) -> Options:
    return options._replace(vocab=places.shape[1], first_id=0)


def _lay_out(ids: Tensor, listed: Tensor, options: Options, own_ids: Tensor) -> Tensor:
    """Returns each column's token. `own_ids` gets each id's column: the first that lists it, or else the last."""
    count = listed.shape[1]
    torch.searchsorted(listed, ids, out=own_ids).clamp_(max=count - 1)
    is_listed = listed.gather(1, own_ids) == ids
    own_ids.masked_fill_(~is_listed, count).masked_fill_(ids < 0, -1)
    if not options.keeps_scored:
        return pad(listed, (0, 1), value=-1)
    return torch.cat([listed, ids.masked_fill(is_listed, -1)], dim=1)


def _is_absent(head: Head, tokens: Tensor, mask: Tensor | None, options: Options) -> Tensor:
    """Padding, repeats, masked tokens and those of other ranks."""
    is_absent = (tokens < options.first_id) | (tokens >= options.first_id + head.real_tokens(options))
    is_absent[:, 1:].logical_or_(tokens[:, 1:] == tokens[:, :-1])
    return is_absent if mask is None else is_absent | ~_is_allowed(mask, tokens)


def _is_allowed(mask: Tensor, tokens: Tensor) -> Tensor:
    words = (tokens // WORD_BITS).long()
    bits = mask.gather(1, words.clamp(0, mask.shape[1] - 1)) >> tokens % WORD_BITS
    return (bits & 1 == 1) & (words < mask.shape[1])

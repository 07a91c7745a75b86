"""Both passes from hidden states. A row with a whole list takes the sparse head, and any other the tiled one."""

import torch.distributed as dist
from torch import Tensor

from tokendraw_kernel.training import sparse_head, tiled_head
from tokendraw_kernel.training.head import Gradients, Head, Needs
from tokendraw_kernel.training.records import Measures, Options, Saved, Targets, take


def measure(head: Head, targets: Targets, options: Options, out: Measures) -> None:
    if out.places is None:
        return tiled_head.measure(head, targets, options, out)
    sparse_head.measure(head, targets, options, out)
    if (rows := _rows_cut_short(targets)) is not None:
        theirs = take(out, rows)
        tiled_head.measure(head._replace(hidden=head.hidden[rows]), take(targets, rows), options, theirs)
        for field, part in zip(out, theirs, strict=True):
            if field is not None and part is not None:
                field[rows] = part


def differentiate(head: Head, targets: Targets, options: Options, saved: Saved, needs: Needs) -> Gradients:
    if saved.places is None:
        found = tiled_head.differentiate(head, targets, options, saved, needs)
    elif (rows := _rows_cut_short(targets)) is None:
        found = sparse_head.differentiate(head, targets, options, saved, needs)
    else:
        found = _differentiate_both(head, targets, options, saved, needs, rows)
    if options.group is not None and found.hidden is not None:  # every shard's logits depend on them
        dist.all_reduce(found.hidden, group=options.group)
    return found


def _differentiate_both(
    head: Head, targets: Targets, options: Options, saved: Saved, needs: Needs, rows: Tensor
) -> Gradients:
    their_head = head._replace(hidden=head.hidden[rows])
    tiled = tiled_head.differentiate(their_head, take(targets, rows), options, take(saved, rows), needs)
    without_them = saved._replace(masses=saved.masses.index_fill(0, rows, 0))
    found = sparse_head.differentiate(head, targets, options, without_them, needs)
    if found.hidden is not None and tiled.hidden is not None:
        found.hidden[rows] = tiled.hidden
    for total, part in [(found.weight, tiled.weight), (found.bias, tiled.bias)]:
        if total is not None and part is not None:
            total += part
    return found


def _rows_cut_short(targets: Targets) -> Tensor | None:
    """It waits for the device, unless there are no counts."""
    if targets.kept_count is None:
        return None
    is_wanted = (targets.ids >= 0).any(dim=1) & ~targets.temperature.isnan()  # neither padding nor refused
    rows = (targets.is_cut_short() & is_wanted).nonzero()[:, 0]
    return rows if len(rows) else None

"""Stands in for `sgl_kernel`, whose build for the CPU is not published. These keep the cache's books; none samples."""

import ctypes


def __getattr__(name):
    """The engine imports many more than it calls."""
    if name.startswith("__"):
        raise AttributeError(name)

    def absent(*_arguments, **_keywords):
        raise NotImplementedError(f"the tests have no stand-in for sgl_kernel.{name}")

    return absent


def _cells(slots, starts, ends):
    """Rows and columns in the table of cache locations: for each slot, those from its start to its end."""
    spans = zip(slots.tolist(), starts.tolist(), ends.tolist(), strict=True)
    cells = [(slot, column) for slot, start, end in spans for column in range(start, end)]
    return [slot for slot, _ in cells], [column for _, column in cells]


def assign_req_to_token_pool_cpu(slots, table, starts, ends, locations, _width):
    rows, columns = _cells(slots, starts, ends)
    table[rows, columns] = locations[: len(rows)].to(table.dtype)


def assign_extend_cache_locs_cpu(slots, table, starts, ends, locations, _width):
    rows, columns = _cells(slots, starts, ends)
    locations[: len(rows)] = table[rows, columns]


def assign_draft_cache_locs_contiguous_cpu(slots, table, lengths, locations, width, branches, steps):
    assign_extend_cache_locs_cpu(slots, table, lengths, lengths + branches * steps, locations, width)


def fill_accept_out_cache_loc_cpu(accepted_rows, locations, accepted_locations):
    for place, row in enumerate(row for row in accepted_rows.flatten().tolist() if row >= 0):
        accepted_locations[place] = locations[row]


def fill_bonus_tokens_cpu(tokens, lengths, last_tokens, width):
    for request, length in enumerate(lengths.tolist()):
        last_tokens[request] = tokens.view(-1, width)[request, length - 1]


def copy_all_layer_kv_cache_cpu(buffers, row_sizes, targets, sources):
    import torch

    row_count = int(max(targets.max(), sources.max())) + 1
    for address, size in zip(buffers.tolist(), row_sizes.tolist(), strict=True):
        memory = (ctypes.c_byte * (row_count * size)).from_address(address)
        rows = torch.frombuffer(memory, dtype=torch.int8).view(row_count, size)
        rows[targets] = rows[sources]


# For these two the engine has Triton kernels, which Triton's interpreter runs.


def reconstruct_indices_from_tree_mask(*arguments):
    from sglang.kernels.ops.speculative import reconstruct_tree

    reconstruct_tree.reconstruct_indices_from_tree_mask_triton(*arguments)


def build_tree_kernel_efficient_cpu(*arguments):
    from sglang.kernels.ops.speculative import spec_tree

    spec_tree.sgl_build_tree_kernel_triton(*arguments)

"""The bytes that a rank sends and receives in one verify step: Batch-DP against all-gather.

    python -m benchmarks.batch_dp_bytes

Real processes run the step over gloo, and Linux's counters on their TCP sockets say what crossed, framing included.
"""

import argparse
import os
import socket
import struct
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import start_processes

from tokendraw import SamplingBackendConfig, SamplingBatchInfo, create_backend
from tokendraw_config import DpSamplingRuntimeConfig, DpSamplingTopology, LogitsLayoutPlan
from tokendraw_sampling import LogitsExchange, gather_vocab_shards, process_group_manager

TCP_INFO = struct.Struct("120xQQ")  # tcpi_bytes_acked and tcpi_bytes_received, in Linux's struct tcp_info


def tcp_bytes() -> torch.Tensor:
    """What this process's open connections have sent and received so far."""
    totals = torch.zeros(2, dtype=torch.int64)
    for entry in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # the descriptor has been closed, or is not a TCP socket
            if os.readlink(entry).startswith("socket:"):
                with socket.fromfd(int(entry.name), socket.AF_INET, socket.SOCK_STREAM) as connection:
                    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO.size)
                    totals += torch.tensor(TCP_INFO.unpack(info))
    return totals


def traffic(step: Callable[[], object]) -> list[int]:
    """The most bytes that any rank sends, and receives, during `step` and the barrier after it."""
    step()
    dist.barrier()
    before = tcp_bytes()
    step()
    dist.barrier()
    moved = tcp_bytes() - before
    dist.all_reduce(moved, op=dist.ReduceOp.MAX)
    if not moved.all():
        raise RuntimeError("this system does not count the bytes on a TCP socket")
    return moved.tolist()


def measure(rank: int, size: int, store: str, options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=size)
    group, requests, n = tuple(range(size)), options.requests, options.tokens
    process_group_manager.init_process_group(group)
    plan = LogitsLayoutPlan.for_batch(effective_bs=requests, tp_size=size, num_tokens_per_req=n)
    shard = torch.randn(requests * n, -(-options.vocab // size), dtype=torch.bfloat16)
    runtime = DpSamplingRuntimeConfig(
        enabled=True,
        vocab_size=shard.shape[1] * size,
        max_bucket_bs=plan.bucket_bs,
        num_tokens_per_req=n,
        topology=DpSamplingTopology(rank, size, group, skip_all_gather=False),
    )
    config = SamplingBackendConfig(
        vocab_size=options.vocab,
        max_bs=requests,
        max_req_pool_size=requests,
        max_draft_tokens_per_req=n,
        enable_output_logprobs=True,
        tp_group=group,
    )
    backend, exchange = create_backend(config), LogitsExchange(runtime)
    backend.configure_dp_sampling(runtime)

    def verify(logits: torch.Tensor, plan: LogitsLayoutPlan | None) -> None:
        output = SimpleNamespace(next_token_logits=logits, logits_layout_plan=plan)
        backend.verify(output, SamplingBatchInfo(torch.arange(requests)), torch.zeros(requests, n, dtype=torch.int32))

    gathered = traffic(lambda: verify(gather_vocab_shards(shard, group), None))
    shared = traffic(lambda: verify(exchange(shard, plan), plan))
    if rank == 0:
        megabytes = " | ".join(f"{count / 1e6:.2f}" for count in gathered + shared)
        print(f"| {size} | {megabytes} | {sum(gathered) / sum(shared):.1f}x |", flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--requests", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=4, help="rows of logits per request")
    parser.add_argument("--vocab", type=int, default=151_936)
    options = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    print(f"MB per rank and step: {options.requests} requests x {options.tokens} rows of {options.vocab:,} bfloat16\n")
    print("| Ranks | All-gather, sent | received | Batch-DP, sent | received | Saving |")
    print("| --- " * 6 + "|", flush=True)
    for size in options.ranks:
        with tempfile.TemporaryDirectory() as folder:
            start_processes(measure, (size, f"{folder}/store", options), nprocs=size, start_method="fork")


if __name__ == "__main__":
    main()

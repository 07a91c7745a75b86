"""One CPU thread: top-k 50 with top-p 0.9, against transformers' warpers followed by `torch.multinomial`.

python -m benchmarks.cpu_vs_transformers
"""

import torch
import transformers

from tokendraw.bench.inputs import Case
from tokendraw.bench.measure import describe_machine
from tokendraw.bench.ours import tokendraw_call
from tokendraw.bench.report import markdown_table
from tokendraw.bench.timing import microseconds
from tokendraw.bench.workloads import WORKLOADS


def main(vocab: int = 151_936) -> None:
    torch.set_num_threads(1)
    cpu, workload = torch.device("cpu"), WORKLOADS["top_k_top_p"]
    filters = workload.filters[0]
    warpers = transformers.LogitsProcessorList(
        [
            transformers.TemperatureLogitsWarper(filters.temperature),
            transformers.TopKLogitsWarper(filters.top_k),
            transformers.TopPLogitsWarper(filters.top_p),
        ]
    )

    def with_warpers(logits: torch.Tensor) -> torch.Tensor:
        return torch.multinomial(warpers(None, logits.float()).softmax(-1), 1)  # type: ignore[arg-type]

    lines = [["dtype", "tokendraw", "transformers", "lead"]]
    for dtype in ("float32", "bfloat16", "float16"):
        case = Case(workload, 1, vocab, getattr(torch, dtype), cpu)
        ours, theirs = (microseconds(call, case.inputs(32)) for call in (tokendraw_call(case), with_warpers))
        lines.append([dtype, f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.0f}x"])
    print(f"Microseconds per row of {vocab:,}. {describe_machine(cpu)}; transformers {transformers.__version__}\n")
    print(markdown_table(lines))


if __name__ == "__main__":
    main()

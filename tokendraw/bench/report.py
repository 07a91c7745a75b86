"""The benchmark's results: as a record, a table and a JSON file."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

OURS = "tokendraw"
LIBRARIES = (OURS, "torch", "flashinfer")


@dataclass
class Measurement:
    workload: str
    requests: int
    vocab: int
    dtype: str
    microseconds: dict[str, dict[str, float]]  # by library, then by route
    read_once: float | None = None  # the GPU's time for one launch and one pass over the data

    def best(self, library: str) -> float | None:
        return min(self.microseconds.get(library, {}).values(), default=None)

    @property
    def lead(self) -> float | None:
        """The fastest rival's time over ours."""
        ours = self.best(OURS)
        rivals = [time for library in LIBRARIES if library != OURS and (time := self.best(library))]
        return min(rivals) / ours if ours and rivals else None


@dataclass
class Report:
    machine: str
    versions: dict[str, str]
    measurements: list[Measurement]

    @property
    def caption(self) -> str:
        return f"{self.machine}; " + ", ".join(f"{name} {version}" for name, version in self.versions.items())

    def table(self) -> str:
        """Microseconds per call, in Markdown that also lines up in a terminal."""
        lines = [["workload", "dtype", "vocabulary", "requests", "read once", *LIBRARIES, "lead"]]
        for m in self.measurements:
            times = [f"{time:.1f}" if time else "-" for time in (m.read_once, *map(m.best, LIBRARIES))]
            lead = f"{m.lead:.1f}x" if m.lead else "-"
            lines.append([m.workload, m.dtype, str(m.vocab), str(m.requests), *times, lead])
        columns = [column for column in zip(*lines, strict=True) if set(column[1:]) != {"-"}]
        return markdown_table(list(zip(*columns, strict=True)))

    def summary(self) -> str:
        leads = [m.lead for m in self.measurements if m.lead]
        if not leads:
            return "No rival was timed."
        return (
            f"Lead over the fastest rival: {statistics.geometric_mean(leads):.1f}x on the geometric mean, "
            f"{min(leads):.1f}x at least; behind in {sum(lead < 1 for lead in leads)} of {len(leads)} cases."
        )

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(dataclasses.asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Report":
        try:
            saved = json.loads(path.read_bytes())
            return cls(saved["machine"], saved["versions"], [Measurement(**m) for m in saved["measurements"]])
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} was not written by `tokendraw bench --json`: {error!r}") from error


def markdown_table(lines: Sequence[Sequence[str]]) -> str:
    """The first line is the header. The first column is aligned left and the others right."""
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ("-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:]))
    return "\n".join(
        "| " + " | ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) + " |"
        for line in [lines[0], rule, *lines[1:]]
    )

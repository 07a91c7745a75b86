"""Draws a report: one panel for each workload, with time against batch size."""

from collections import defaultdict
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from tokendraw.bench.report import LIBRARIES, OURS, Measurement, Report
from tokendraw.bench.workloads import WORKLOADS

_STYLES = {
    OURS: {"label": "tokendraw", "color": "#0072b2", "marker": "o", "linewidth": 2.4},
    "torch": {"label": "plain torch", "color": "#8a8a8a", "marker": "^", "linewidth": 1.4},
    "flashinfer": {"label": "FlashInfer", "color": "#d55e00", "marker": "s", "linewidth": 1.4},
    "read once": {"label": "reading the input once", "color": "#222222", "linestyle": ":", "linewidth": 1.2},
}


def plot(report: Report, path: Path) -> None:
    """The file's suffix picks the format."""
    panels: dict[tuple[str, str], list[Measurement]] = defaultdict(list)
    for m in sorted(report.measurements, key=lambda m: m.requests):
        panels[m.workload, f"{m.vocab:,} {m.dtype} logits a row"].append(m)
    inputs = {name for _, name in panels}
    rows = -(-len(panels) // 5)
    columns = -(-len(panels) // rows)

    figure = Figure(figsize=(max(8, 2.5 * columns), 2.7 * rows + 1.1), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False)
    for axes, ((workload, name), measurements) in zip(grid.flat, panels.items(), strict=False):
        _draw_panel(axes, measurements)
        axes.set_title(WORKLOADS[workload].title + (f"\n{name}" if len(inputs) > 1 else ""), fontsize=11)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel("µs per call")
    for axes in figure.axes[-columns:]:
        axes.set_xlabel("requests")

    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    handles = [lines[style["label"]] for style in _STYLES.values() if style["label"] in lines]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    subject = f", {inputs.pop()}" if len(inputs) == 1 else ""
    figure.suptitle(f"Time per call{subject} (lower is better)\n{report.caption}", fontsize=11)
    figure.savefig(path, dpi=130)


def _draw_panel(axes: Axes, measurements: list[Measurement]) -> None:
    series = {library: [m.best(library) for m in measurements] for library in LIBRARIES}
    series["read once"] = [m.read_once for m in measurements]
    for name, times in series.items():
        if points := [(m.requests, time) for m, time in zip(measurements, times, strict=True) if time]:
            axes.plot(*zip(*points, strict=True), markersize=4)[0].set(**_STYLES[name])
    requests = [m.requests for m in measurements]
    axes.set(xscale="log", yscale="log")
    axes.set_xticks(requests, map(str, requests))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.grid(axis="y", color="#e6e6e6")
    axes.spines[["top", "right"]].set_visible(False)

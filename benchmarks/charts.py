"""The README's chart, and NMS time against box count. Each has a panel for each device."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from benchmarks.runner import best_peer, number

OURS, PEER = "#1f6fd0", "#a3a9b2"
PEER_COLOURS = {
    "torchvision": "#d9622b", "OpenVINO": "#7a5cc0", "ONNX Runtime": "#2a9d8f", "lsnms": "#b8860b",
    "powerboxes": "#6b7280", "powerboxes, R-tree": "#c2578f",
}  # fmt: skip
HEADLINES = (
    "YOLOv8, batch 1, deploy",
    "YOLOv8, batch 1, validation",
    "SSD, batch 1",
    "RPN, batch 1",
    "nms, 100,000 boxes",
    "roi_align, 300 regions, 512 x 38 x 57",
)
STYLE = {"font.size": 9, "svg.hashsalt": "boxsift", "axes.spines.top": False, "axes.spines.right": False}


def duration(microseconds: float) -> str:
    for size, unit in ((1e6, "s"), (1e3, "ms")):
        if microseconds >= size:
            return f"{number(microseconds / size)} {unit}"
    return f"{number(microseconds)} µs"


def speedups(axes: Any, rows: list[dict[str, Any]]) -> None:
    """Each pair of bars has its own scale, on which the fastest peer is 1."""
    named = {row["name"]: row for row in rows if row["table"] != "growth" and row["peers"]}
    shown = [named[name] for name in HEADLINES if name in named]
    for place, row in enumerate(shown):
        ours, (peer, theirs) = row["ours"]["median"], best_peer(row) or ("", 1)
        peer += ", recorded" if row["peers"][peer].get("recorded") else ""
        axes.barh([place - 0.18, place + 0.18], [ours / theirs, 1], 0.34, color=[OURS, PEER])
        label = f" boxsift {duration(ours)}: {number(theirs / ours)}x"
        axes.text(ours / theirs, place - 0.18, label, va="center", color=OURS, weight="bold")
        axes.text(0.99, place + 0.19, f"{peer} {duration(theirs)}", va="center", ha="right")
    axes.set_yticks(range(len(shown)), [row["name"].split(", 512")[0] for row in shown])
    axes.set(xticks=[], xlabel="Time beside the fastest peer; shorter is better")
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(left=False)
    axes.invert_yaxis()


def scaling(axes: Any, rows: list[dict[str, Any]]) -> None:
    lines: dict[str, list[tuple[int, float]]] = {}
    for row in rows:
        if row["table"] == "nms" and "ours" in row and (match := re.fullmatch(r"nms, ([\d,]+) boxes", row["name"])):
            for name, figures in {"boxsift": row["ours"], **row["peers"]}.items():
                lines.setdefault(name, []).append((int(match[1].replace(",", "")), figures["median"]))
    for name, points in lines.items():
        colour, width = (OURS, 2.5) if name == "boxsift" else (PEER_COLOURS.get(name), 1.2)
        axes.loglog(*zip(*points, strict=True), "o-", label=name, color=colour, linewidth=width, markersize=3.5)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda count, _: f"{count:,.0f}"))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda time, _: duration(time)))
    axes.set(xlabel="Boxes", ylabel="Time of one call to NMS")
    axes.grid(alpha=0.3)
    if lines:
        axes.legend(frameon=False)


def draw(panel: Callable[[Any, list[dict[str, Any]]], None], runs: list[dict[str, Any]], path: Path) -> None:
    with matplotlib.rc_context(STYLE):
        figure = Figure((5.5 * len(runs), 3.6), layout="constrained")
        for axes, run in zip(figure.subplots(1, len(runs), squeeze=False)[0], runs, strict=True):
            panel(axes, run["rows"])
            note = "" if run["inputs"] == "recorded" else " (synthetic heads)"
            axes.set_title(run["hardware"].split(";")[0] + note, loc="left", weight="bold")
        path.parent.mkdir(exist_ok=True)
        figure.savefig(path, metadata={"Date": None})

"""Rewrites the tables of docs/figures.md, and draws the charts, from the files that `python -m benchmarks` wrote."""

import argparse
import importlib
import json
from pathlib import Path
from typing import Any

from benchmarks import charts, suites
from benchmarks.runner import Row, best_peer, number, verdict

ROOT = Path(__file__).parents[1]
MARKER = "<!-- `python -m benchmarks.report` writes all that follows. -->"
SUITE_ORDER = "targets", "interfaces", "sweep"
DEVICES = {"cuda": "GPU", "cpu": "CPU"}


def heading(module: str, level: int) -> list[str]:
    """A suite's or a table's docstring: its first line is the title."""
    title, _, text = (importlib.import_module(f"{suites.__name__}.{module}").__doc__ or module).partition("\n")
    return [f"{'#' * level} {title}", *filter(None, [text.strip()])]


def cells(row: Row) -> dict[str, str]:
    ours, peer = row.get("ours"), best_peer(row)
    columns = {"boxsift": f"{number(ours['median'])} {row['unit']}" if ours else ""}
    columns["In a graph"] = number(row["graph"]) if "graph" in row else ""
    columns["Limit"] = number(row["limit"]) if "limit" in row else ""
    columns |= dict.fromkeys(("Beside", "Ratio", "Same answer"), "")
    if ours and peer:
        figures = row["peers"][peer[0]]
        columns["Beside"] = f"{peer[0]}{' (recorded)' if figures.get('recorded') else ''}: {number(peer[1])}"
        columns["Ratio"] = f"{number(peer[1] / ours['median'])}x"
        columns["Same answer"] = f"{100 * figures['agreement']:.4g}%" if "agreement" in figures else ""
    columns |= {kind.title(): row.get(kind, {}).get("text", "") for kind in ("floor", "goal")}
    return {"Work": row["name"], **columns, "Outcome": verdict(row).replace("|", "/")}


def table(rows: list[Row], device: str) -> str:
    """Without the columns that are empty."""
    filled = [cells(row) for row in rows]
    columns = [column for column in filled[0] if any(row[column] for row in filled)]
    lines = [[DEVICES[device], *columns[1:]], ["---"] * len(columns), *([row[c] for c in columns] for row in filled)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def conditions(run: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    where = f"{run['hardware']}; {run['system']}; {run['inputs']} heads; {run['date']}"
    return f"- **{DEVICES[run['device']]}**: {where}. {versions}."


def sections(runs: dict[tuple[str, str], Any]) -> list[str]:
    parts = []
    for suite in SUITE_ORDER:
        if present := [runs[suite, device] for device in DEVICES if (suite, device) in runs]:
            parts += [*heading(suite, 2), "\n".join(map(conditions, present))]
        for name in dict.fromkeys(row["table"] for run in present for row in run["rows"]):
            parts += heading(f"{suite}.{name}", 3)
            for run in present:
                if rows := [row for row in run["rows"] if row["table"] == name]:
                    parts.append(table(rows, run["device"]))
    return parts


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks" / "results", metavar="FOLDER")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", metavar="FOLDER")
    options = parser.parse_args(arguments)
    files = [json.loads(path.read_text()) for path in options.results.glob("*.json")]
    if not files:
        parser.error(f"{options.results} holds no results; run `python -m benchmarks` first")
    runs = {(run["suite"], run["device"]): run for run in files}

    page = options.docs / "figures.md"
    method = page.read_text(encoding="utf-8").partition(MARKER)[0]
    page.write_text("\n\n".join([method + MARKER, *sections(runs)]) + "\n", encoding="utf-8")
    if targets := [runs["targets", device] for device in DEVICES if ("targets", device) in runs]:
        charts.draw(charts.speedups, targets, options.docs / "images" / "speed.svg")
        charts.draw(charts.scaling, targets, options.docs / "images" / "nms.svg")


if __name__ == "__main__":
    main()

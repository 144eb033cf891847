"""Runs boxsift beside the peers that are installed, checks that the answers agree, and writes the figures."""

import argparse
import importlib
import json
import pkgutil
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import suites
from benchmarks.machine import conditions
from benchmarks.runner import Row, best_peer, cliff, number, run_case, verdict

RESULTS = Path(__file__).with_name("results")
MAIN_TABLES = "detect", "nms", "regions"  # these run first, and stand first in the report


def run_suite(suite: str, device: str, only: str) -> Iterator[Row]:
    package = importlib.import_module(f"{suites.__name__}.{suite}")
    for table in sorted(pkgutil.iter_modules(package.__path__), key=lambda table: table.name not in MAIN_TABLES):
        done: dict[str, Row] = {}
        for case in importlib.import_module(f"{package.__name__}.{table.name}").cases(device):
            if re.search(only, f"{table.name}: {case.name}") and (row := run_case(case, device)):
                if case.like:
                    row["cliff"] = cliff(row, done.get(case.like[0]), case.like[1])
                done[case.name] = row
                yield {"table": table.name} | row


def line(row: Row) -> str:
    ours = f"{number(row['ours']['median'])} {row['unit']}" if "ours" in row else "-"
    peer = best_peer(row)
    details = [
        f"graph {number(row['graph'])}" if "graph" in row else "",
        f"{peer[0]} {number(peer[1])} ({number(peer[1] / row['ours']['median'])}x)" if peer else "",
        f"floor {row['floor']['text']}" if "floor" in row else "",
        verdict(row),
    ]
    return f"{row['table']}: {row['name']} | {ours} | {' | '.join(filter(None, details))}"


def main(arguments: list[str] | None = None) -> int:
    known = [suite.name for suite in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(known)}; by default, all")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--only", default="", metavar="PATTERN", help="a regular expression to find in 'table: row'")
    parser.add_argument(
        "--output", type=Path, metavar="FOLDER", help="by default benchmarks/results, or nowhere with --only"
    )
    options = parser.parse_args(arguments)
    if unknown := set(options.suites) - set(known):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    folder = options.output or (None if options.only else RESULTS)

    setting, faults = conditions(options.device), 0
    print(f"{setting['hardware']}; {setting['inputs']} inputs")
    for suite in options.suites or known:
        rows, began = [], time.perf_counter()
        for row in run_suite(suite, options.device, options.only):
            print(line(row), flush=True)
            rows.append(row)
            faults += len(row["faults"])
            if folder:  # after each row, so that an interrupted run keeps what it measured
                folder.mkdir(parents=True, exist_ok=True)
                text = json.dumps({"suite": suite, **setting, "rows": rows}, indent=1)
                (folder / f"{suite}-{options.device}.json").write_text(text + "\n")
        print(f"{suite}: {len(rows)} rows in {time.perf_counter() - began:.0f} s")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

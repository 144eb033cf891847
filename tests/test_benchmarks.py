"""The benchmark's machinery, on a few small rows. Nothing here depends on how long anything takes."""

import importlib
import json
import pkgutil

import pytest

from benchmarks import __main__ as command
from benchmarks import meters, suites
from benchmarks.case import Case, Entry, faster, plus, under
from benchmarks.runner import cliff, run_case, verdict


@pytest.fixture(autouse=True)
def _one_sample(monkeypatch):
    monkeypatch.setitem(meters.SECONDS, "cpu", 0)


def taking(seconds):
    return lambda: Entry(lambda: seconds)


def answering(answer):
    return lambda: Entry(lambda: answer, set)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_table_lists_rows_with_distinct_names(device):
    for table in pkgutil.walk_packages(suites.__path__, f"{suites.__name__}."):
        if not table.ispkg:
            names = [case.name for case in importlib.import_module(table.name).cases(device)]
            assert len(set(names)) == len(names), table.name


def test_a_run_becomes_tables_and_charts(tmp_path):
    pytest.importorskip("matplotlib")
    from benchmarks import report

    only = "^nms: nms, 100 boxes|^detect: YOLOv8, batch 1, deploy$"
    assert command.main(["targets", "--only", only, "--output", str(tmp_path)]) == 0
    rows = json.loads((tmp_path / "targets-cpu.json").read_text())["rows"]
    assert [row["peers"]["torchvision"]["agreement"] for row in rows] == [1, 1]

    page = tmp_path / "figures.md"
    page.write_text(f"Method\n\n{report.MARKER}\n\nstale")
    report.main(["--results", str(tmp_path), "--docs", str(tmp_path)])
    assert page.read_text().startswith("Method")
    assert "| nms, 100 boxes |" in page.read_text()
    assert "stale" not in page.read_text()
    assert sorted(path.name for path in (tmp_path / "images").iterdir()) == ["nms.svg", "speed.svg"]


@pytest.mark.parametrize(
    ("floor", "met"),
    [(faster(4), True), (faster(5), False), (under(2), True), (under(1), False), (plus(-6), True), (plus(-7), False)],
)
def test_floors_are_judged_by_the_best_peer(floor, met):
    row = run_case(Case("", tuple, taking(2), {"slow": taking(99), "quick": 8}, floor, meter=meters.REPORTED), "cpu")
    assert row["floor"]["met"] is met


def test_faults_are_reported_and_missing_peers_left_out():
    peers = {
        "wrong": answering([1, 3]),
        "broken": lambda: 1 / 0,
        "absent": lambda: importlib.import_module("no_such_peer"),
    }
    row = run_case(Case("", tuple, answering([1, 2]), peers), "cpu")
    assert verdict(row) == "FAULT wrong agrees on only 33.3%; FAULT broken: ZeroDivisionError: division by zero"
    assert run_case(Case("", tuple, peers["broken"]), "cpu")["faults"] == ["ZeroDivisionError: division by zero"]


def test_turns_pool_the_samples_of_both_sides():
    clock = iter([1, 2, 30, 40, 5, 6])
    contender = lambda: Entry(lambda: next(clock))  # noqa: E731
    row = run_case(Case("", tuple, contender, {"peer": contender}, meter=meters.REPORTED, turns=3), "cpu")
    assert (row["ours"]["median"], row["peers"]["peer"]["median"]) == (5, 6)


def test_a_cliff_is_time_that_the_work_does_not_explain():
    base, slow = {"ours": {"median": 10}}, {"ours": {"median": 100}}
    assert (cliff(slow, base, 2), cliff(slow, base, 3), cliff(slow, base, 0.1)) == (5, None, 10)

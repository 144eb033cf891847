"""Measures one case, and judges it."""

import statistics
from functools import partial
from typing import Any

from benchmarks.arrays import agreement, put
from benchmarks.case import Bound, Case, Contender
from benchmarks.meters import GRAPH, Meter

CLIFF = 4  # times as long as a row's work explains

Row = dict[str, Any]


class _Trial:
    """A contender that has been set up and has given its answer."""

    def __init__(self, contender: Contender | float, arrays: list[Any], meter: Meter, device: str) -> None:
        self.answer, self._samples, self._sample = None, [], None
        if callable(contender):
            call, to_answer = contender(*arrays)
            result = call() if meter.warms_up else None
            self.answer, self._sample = to_answer(result) if to_answer else None, partial(meter.sample, call, device)
        else:
            self._samples = [contender]

    def measure(self) -> Row:
        """Takes more samples, and returns the figures of all so far."""
        if self._sample is None:
            return {"median": self._samples[0], "recorded": True}
        self._samples += self._sample()
        return {"median": round(statistics.median(self._samples), 3), "least": round(min(self._samples), 3)}


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]


def run_case(case: Case, device: str) -> Row | None:
    """None if the case needs a library that is not installed. Any other error is noted in the row."""
    row: Row = {"name": case.name, "unit": case.meter.unit, "peers": {}, "faults": []}
    try:
        arrays = [put(array, device) for array in case.inputs()]
        ours = _Trial(case.ours, arrays, case.meter, device)
        row["ours"] = ours.measure()
        if case.capturable and device == "cuda":
            row["graph"] = _Trial(case.ours, arrays, GRAPH, device).measure()["median"]
        if case.limit is not None:
            row["limit"] = _Trial(case.limit, arrays, case.meter, device).measure()["median"]
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and not (error.name or "boxsift").startswith("boxsift"):
            return None
        return row | {"faults": [_describe(error)]}
    for name, peer in case.peers.items():
        try:
            theirs = _Trial(peer, arrays, case.meter, device)
            figures = theirs.measure()
            for _ in range(1, case.turns):
                row["ours"], figures = ours.measure(), theirs.measure()
            if ours.answer is not None and theirs.answer is not None:
                figures["agreement"] = round(agreement(ours.answer, theirs.answer), 4)
                if figures["agreement"] < case.agreement:
                    row["faults"].append(f"{name} agrees on only {figures['agreement']:.1%}")
            row["peers"][name] = figures
        except ModuleNotFoundError:
            continue
        except Exception as error:
            row["faults"].append(f"{name}: {_describe(error)}")
    for kind, bound in (("floor", case.floor), ("goal", case.goal)):
        if bound:
            row[kind] = {"text": bound.text, "met": _meets(row, bound)}
    return row


def best_peer(row: Row) -> tuple[str, float] | None:
    return min(((name, peer["median"]) for name, peer in row["peers"].items()), key=lambda pair: pair[1], default=None)


def _meets(row: Row, bound: Bound) -> bool | None:
    """None if there is no peer to judge by."""
    peer = best_peer(row)
    if bound.factor and not peer:
        return None
    return row["ours"]["median"] <= bound.fixed + bound.factor * (peer[1] if peer else 0)


def cliff(row: Row, other: Row | None, work: float) -> float | None:
    """How many times as long the row takes as `work` times the other, if that is far too long."""
    if not (other and "ours" in row and "ours" in other):
        return None
    on_device = "graph" in row and "graph" in other  # an eager call's fixed cost would hide it
    time, base = (each["graph"] if on_device else each["ours"]["median"] for each in (row, other))
    excess = time / (base * max(work, 1))
    return round(excess, 1) if excess > CLIFF else None


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def verdict(row: Row) -> str:
    """The row's outcome in a few words. What needs attention is in capitals."""
    floor, goal = (row.get(kind, {}).get("met") for kind in ("floor", "goal"))
    words = ["goal met"] if goal else {True: ["floor met"], False: ["FLOOR MISSED"], None: []}[floor]
    if row.get("cliff"):
        words.append(f"CLIFF {row['cliff']}x")
    return "; ".join(words + [f"FAULT {fault}" for fault in row["faults"]])

"""What a suite is made of. Each module in a suite is one table: its docstring, and its `cases(device)`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benchmarks.arrays import put
from benchmarks.meters import WALL, Meter


class Entry(NamedTuple):
    """The call to measure. `answer` turns its result into a set or a float array, for comparing, and is not timed."""

    call: Callable[[], Any]
    answer: Callable[[Any], Any] | None = None


# Sets up, untimed, from a case's inputs: NumPy arrays on the CPU, PyTorch tensors on CUDA.
# One that raises ModuleNotFoundError is left out.
Contender = Callable[..., Entry]


def instead(contender: Contender, inputs: Callable[[], tuple[Any, ...]], device: str) -> Contender:
    """A yardstick with inputs of its own, whose answer is not compared."""
    return lambda *_: Entry(contender(*(put(array, device) for array in inputs())).call)


class Bound(NamedTuple):
    """boxsift's figure may be at most `fixed + factor * the best peer's`."""

    text: str
    fixed: float = 0
    factor: float = 0


def under(figure: float) -> Bound:
    return Bound(f"{figure:,}", fixed=figure)


def faster(times: float) -> Bound:
    return Bound(f"{times}x faster", factor=1 / times)


def within(times: float) -> Bound:
    return Bound(f"within {times}x", factor=times)


def plus(figure: float) -> Bound:
    return Bound(f"within +{figure}", fixed=figure, factor=1)


NO_SLOWER = Bound("no slower", factor=1)


@dataclass
class Case:
    """One row.

    Attributes:
        inputs: Makes contiguous NumPy arrays. Contenders take their own views of them.
        peers: A number is a recorded figure, for a peer that cannot be run.
        limit: What the hardware allows, such as the time to read the input once.
        agreement: The share of boxsift's answer that every peer's must match.
        capturable: On CUDA, also take boxsift's device time in a graph.
        like: An earlier row's name, and how many times its work this one is. Far more time than that is a cliff.
        turns: How often boxsift and its peers are measured in turn, so that a slow call meets the machine's drift too.
    """

    name: str
    inputs: Callable[[], tuple[Any, ...]]
    ours: Contender
    peers: Mapping[str, Contender | float] = field(default_factory=dict)
    floor: Bound | None = None
    goal: Bound | None = None
    limit: Contender | float | None = None
    meter: Meter = WALL
    agreement: float = 0.99
    capturable: bool = False
    like: tuple[str, float] | None = None
    turns: int = 1

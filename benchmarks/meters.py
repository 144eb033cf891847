"""The ways to measure a call. Each gives samples, of which the runner keeps the median and the least."""

import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

SECONDS = {"cpu": 0.1, "cuda": 0.03}  # spent on each contender
FEW_CALLS, PATIENCE = 5, 6  # slow calls get this many times as long, to reach that many samples
GRAPH_CALLS, GRAPH_REPLAYS = 20, 11
PAUSE_SECONDS = 0.002  # as a network would run between two calls, while helper threads fall asleep

Call = Callable[[], Any]


class Meter(NamedTuple):
    unit: str
    sample: Callable[[Call, str], list[float]]
    warms_up: bool = True


def _repeat(sample: Callable[[], float], device: str, most: int = 100_000) -> list[float]:
    samples, began = [], time.perf_counter()
    while len(samples) < most:
        samples.append(sample())
        if time.perf_counter() - began > SECONDS[device] * (PATIENCE if len(samples) < FEW_CALLS else 1):
            break
    return samples


def _wall_time(call: Call, device: str, pause: float = 0) -> list[float]:
    wait = None
    if device == "cuda":
        import torch

        torch.cuda.synchronize()
        wait = torch.cuda.current_stream().synchronize

    def sample() -> float:
        if pause:
            time.sleep(pause)
        began = time.perf_counter_ns()
        call()
        if wait:
            wait()
        return (time.perf_counter_ns() - began) / 1e3

    return _repeat(sample, device)


def _graph_time(call: Call, device: str) -> list[float]:
    import torch

    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    # Unlike `torch.cuda.graph`, this restores the stream after a failed capture, so that later rows still run.
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        try:
            for _ in range(GRAPH_CALLS):
                call()
        finally:
            graph.capture_end()
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def sample() -> float:
        graph.replay()  # keeps the device busy while the timed replay is queued
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) * 1e3 / GRAPH_CALLS

    return _repeat(sample, device, GRAPH_REPLAYS)


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _peak_bytes(call: Call, device: str) -> int:
    if device == "cpu":  # the kernels call malloc, which only the operating system sees
        Path("/proc/self/clear_refs").write_text("5")  # Linux resets the peak
        before = _resident_bytes("VmRSS")
        call()
        return _resident_bytes("VmHWM") - before
    import torch

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def memory(unit: str, bytes_in_unit: float) -> Meter:
    """The most that a call holds at once, its result included."""
    return Meter(unit, lambda call, device: [_peak_bytes(call, device) / bytes_in_unit])


WALL = Meter("us", _wall_time)
PAUSED = Meter("us", partial(_wall_time, pause=PAUSE_SECONDS))
GRAPH = Meter("us, device", _graph_time)
REPORTED = Meter("s", lambda call, device: [call()], warms_up=False)  # the call returns its own seconds

"""The CPU back end under threads and forks."""

import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import boxsift
import scenes
from calls import Call
from random_calls import random_call


@pytest.fixture
def batch():
    """A call large enough to be spread over threads, with four of them allowed."""
    before = boxsift.get_num_threads()
    boxsift.set_num_threads(4)
    yield Call("detect", *scenes.head(67, 500, 10), max_detections=50)
    boxsift.set_num_threads(before)


def test_the_thread_count_does_not_change_the_result(device, batch):
    results = batch.check(device)
    for threads in 1, 3, 100:
        boxsift.set_num_threads(threads)
        batch.check_bytes(results)


@pytest.mark.parametrize("count", [0, -1, 1.5, None])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(ValueError, match="count must be a positive integer"):
        boxsift.set_num_threads(count)


def test_helpers_may_be_awake_asleep_or_between_the_two(batch):
    """Calls in a streak share one image's scan, and the pauses reach past the time for which helpers stay awake."""
    lone = Call("detect", *scenes.head(1, 20_000, 40), score_threshold=0.6, max_detections=50)
    for call in lone, batch:
        expected = [array.tobytes() for array in call.expected]
        for pause in range(0, 600, 3):
            until = time.perf_counter() + pause * 1e-6
            while time.perf_counter() < until:
                pass
            for results in [call() for _ in range(4)]:
                assert [array.tobytes() for array in results] == expected


def test_a_process_may_end_while_its_helpers_are_awake():
    program = """
import atexit, boxsift, numpy as np
boxsift.set_num_threads(4)
head = np.ones((8, 8400, 4), np.float32), np.zeros((8, 8400, 80), np.float32)
atexit.register(lambda: print([boxsift.detect(*head, max_detections=9).count.sum() for _ in range(9)][-1]))
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300)
    assert (process.returncode, process.stdout) == (0, "0\n"), process.stderr


def threads_started_by(call, allowed):
    before = psutil.Process().num_threads()
    boxsift.set_num_threads(allowed)
    for _ in range(3):
        call()
    return psutil.Process().num_threads() - before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("allowed", [1, 3])
def test_a_forked_child_starts_as_many_helpers_as_it_may(batch, allowed):
    batch()
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply_async(threads_started_by, (batch, allowed)).get(timeout=300) == allowed - 1


def test_many_threads_may_call_at_once(batch):
    calls = [batch, *(random_call(name, seed, 5000) for name in ("detect", "batched_nms") for seed in range(8))] * 16
    with ThreadPoolExecutor(8) as pool:
        for call, results in zip(calls, list(pool.map(Call.__call__, calls)), strict=True):
            call.check_bytes(results)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_threads_are_busy_may_call(batch):
    batch()
    with ThreadPoolExecutor(2) as threads:
        busy = [threads.submit(batch) for _ in range(50)]
        with multiprocessing.get_context("fork").Pool(2) as children:
            results = children.map_async(Call.__call__, [batch] * 4).get(timeout=300)
    for result in *results, busy[-1].result():
        batch.check_bytes(result)

"""The CPU back end under threads and forks."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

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

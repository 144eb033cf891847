"""The CUDA paths that only large inputs take, run on the emulator with the planner's thresholds lowered."""

import numpy as np
import pytest

import devices
import scenes
from boxsift.cuda.selection import rounds, scan, wide
from boxsift.cuda.suppression import leaders, plan
from boxsift.ops import dispatch
from calls import Call
from random_calls import random_call

pytest.importorskip("greenlet")


@pytest.fixture
def emulated():
    yield devices.get("emulated")
    dispatch._cached_plan.cache_clear()  # of the plans made with lowered thresholds


def check(call, emulated):
    call.check_bytes(call.on(emulated))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"score_threshold": 0.1, "classes": [0, 2], "activation": "sigmoid"},
        {"activation": "softmax", "background": 0, "score_threshold": 0.01},
        {"pre_nms_topk_per_class": 30},
        {"pre_nms_topk": 40, "levels": (280, 20)},
    ],
)
def test_an_overflowing_list_is_refilled(emulated, monkeypatch, options):
    monkeypatch.setattr(scan, "SCAN_ROOM", 50)
    monkeypatch.setattr(scan, "MOST_EXPECTED", 20)
    boxes, _ = scenes.scene(scenes.pile, 300)
    scores = np.random.default_rng(0).integers(2, 9, (1, 300, 3)).astype(np.float32) / 8
    check(Call("detect", boxes[None], scores, max_detections=80, **options), emulated)


@pytest.mark.parametrize("make", [scenes.clusters, scenes.chain])
def test_a_call_without_a_limit_tries_again_with_more_rows(emulated, monkeypatch, make):
    monkeypatch.setattr(rounds, "MOST_ROWS", 1)
    monkeypatch.setattr(dispatch, "_first_guess", lambda *_: 4)
    boxes, scores = scenes.scene(make, 70)
    check(Call("detect", boxes[None], scores[None, :, None], score_threshold=0), emulated)


@pytest.mark.parametrize("seed", range(40))
def test_random_options_give_the_cpus_bytes(emulated, seed):
    check(random_call("detect", seed, 12), emulated)


@pytest.mark.parametrize("room", [50, scan.SCAN_ROOM])
def test_a_thread_may_list_any_number_of_its_run(emulated, monkeypatch, room):
    monkeypatch.setattr(scan, "SCAN_ROOM", room)
    monkeypatch.setattr(scan, "FEW_SCORES", 0)
    slots, lanes = np.divmod(np.arange(1100) % 1024, 32)
    scores = np.where(slots < lanes * (lanes % 4 == 1), np.linspace(0.3, 0.9, 1100), 0.25).astype(np.float32)
    boxes, _ = scenes.scene(scenes.chain, 550)
    check(Call("detect", boxes[None], scores.reshape(1, 2, 550).mT, max_detections=140, iou_threshold=1), emulated)


def test_more_candidates_than_a_batch(emulated):
    boxes, scores = scenes.scene(scenes.pile, 1300)
    check(Call("detect", boxes[None], np.round(scores, 2)[None, :, None], max_detections=150), emulated)


@pytest.mark.parametrize("many", [0, 2000])
def test_wide_selection_in_slices(emulated, monkeypatch, many):
    monkeypatch.setattr(plan, "MANY_BOXES", many)
    monkeypatch.setattr(rounds, "MOST_ROWS", 10)
    monkeypatch.setattr(wide, "SLICE_ROOM", 50)
    boxes, scores = scenes.head(3, 12, 2, 0)
    boxes[0, 0, 0] = np.nan
    check(Call("detect", boxes, scores, score_threshold=0.001, max_detections=12), emulated)


@pytest.mark.parametrize("many", [0, 2000])
def test_a_tree_of_three_levels(emulated, monkeypatch, many):
    monkeypatch.setattr(plan, "MANY_BOXES", many)
    boxes, scores = scenes.scene(scenes.clusters, 1100)
    scores[60:] = np.nan  # these sort and take up leaves, but need no search
    check(Call("batched_nms", boxes / 4, scores, np.arange(1100) % 2, 0.3), emulated)


@pytest.mark.parametrize("make", [scenes.chain, scenes.pile])
@pytest.mark.parametrize("many", [0, 2000])
def test_merge_finds_the_best_suppressor(emulated, monkeypatch, make, many):
    monkeypatch.setattr(plan, "MANY_BOXES", many)
    check(Call("merge", *scenes.scene(make, 40), 0.5), emulated)


def test_boxes_whose_search_for_a_leader_gives_up_are_decided_later(emulated, monkeypatch):
    monkeypatch.setattr(plan, "MANY_BOXES", 0)
    monkeypatch.setattr(leaders, "MOST_STEPS", 40)
    check(Call("merge", *scenes.scene(scenes.clusters, 100), 0.5), emulated)

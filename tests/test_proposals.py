import ml_dtypes
import numpy as np
import pytest
import torch
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import RegionProposalNetwork

import boxsift
from reference import rpn


def check(device, scores, deltas, anchors, image_size, **options):
    """Requires the reference's very numbers, and returns them."""
    maps = [[*map(device.put, x)] if isinstance(x, list) else device.put(x) for x in (scores, deltas, anchors)]
    size = device.put(image_size) if isinstance(image_size, np.ndarray) else image_size
    boxes, values, labels, indices, counts = map(device.get, boxsift.proposals(*maps, size, **options))
    expected = rpn.proposals(scores, deltas, anchors, image_size, **options)
    assert [
        [rows[i, :count].tolist() for rows in (boxes, values, indices)] for i, count in enumerate(counts)
    ] == expected
    padding = np.arange(boxes.shape[1]) >= counts[:, None]
    assert (labels == -padding.astype(int)).all()
    assert not boxes[padding].any()
    return expected


def pyramid(rng, images, shapes, dtype=np.float32):
    """Maps with many tied scores."""
    scores = [(rng.integers(-20, 20, (images, *shape)) / 8).astype(dtype) for shape in shapes]
    deltas = [rng.normal(0, 0.3, (images, 4 * depth, *size)).astype(dtype) for depth, *size in shapes]
    anchors = [boxsift.anchors.cell(24 << k, [1, 0.5, 2])[:depth].astype(dtype) for k, (depth, *_) in enumerate(shapes)]
    return scores, deltas, anchors


@pytest.mark.parametrize("photo", ["cat", "dinner", "sidewalk", "street"])
def test_real_maps(device, data, photo):
    head = np.load(data / "heads" / f"rpn_{photo}.npz")
    maps = head["scores"][:, 12:], head["deltas"], head["base_anchors"]
    [(boxes, _, _)] = check(device, *maps, head["im_info"][:, :2], stride=16, min_size=16)
    assert len(boxes) > 250


@pytest.mark.sanitize
@pytest.mark.parametrize("seed", range(12))
def test_random_pyramids(backend, seed):
    rng = np.random.default_rng(seed)
    images, levels = rng.integers(1, 4), rng.integers(1, 5)
    shapes = [(rng.integers(1, 4), *rng.integers(0 if level else 1, 14 >> level // 2, 2)) for level in range(levels)]
    scores, deltas, anchors = pyramid(rng, images, shapes, [np.float32, np.float16, ml_dtypes.bfloat16][seed % 3])
    for array in (*scores, *deltas):
        array[rng.random(array.shape) < 0.02] = rng.choice([np.nan, np.inf, -np.inf])
    if seed % 2:  # channels last, and cut out of a wider map
        scores, deltas = (
            [np.moveaxis(np.tile(np.moveaxis(x, 1, 3), (1, 1, 2, 1)).copy(), 3, 1)[..., : x.shape[3]] for x in maps]
            for maps in (scores, deltas)
        )
    check(
        backend,
        scores,
        deltas,
        anchors,
        rng.integers(60, 120, (images, 2)) if seed % 4 else (90, 110.5),
        stride=[(8 << level, 7.3 * 2**level) if seed % 3 else 8 << level for level in range(levels)],
        pre_nms_topk=[None, 7, 40, 6000][seed % 4],
        post_nms_topk=[30, None, 300][seed // 4],
        iou_threshold=rng.choice([0.3, 0.7]),
        min_size=rng.choice([0, 12.0]),
        activation="sigmoid" if seed % 5 < 2 else None,
        score_threshold=rng.choice([-np.inf, 0.5]),
    )


def test_tiny_pyramid(any_device):
    maps = pyramid(np.random.default_rng(0), 2, [(2, 3, 4), (3, 2, 2)])
    check(any_device, *maps, (40, 50), stride=[8, (16, 20)], pre_nms_topk=10, post_nms_topk=12, iou_threshold=0.5)


@pytest.mark.parametrize("shape", [(0, 2, 3, 3), (2, 0, 3, 3), (2, 2, 0, 3)])
def test_empty_maps(device, shape):
    [scores], [deltas], [anchors] = pyramid(np.random.default_rng(0), shape[0], [shape[1:]])
    found = boxsift.proposals(*map(device.put, (scores, deltas, anchors)), (50, 50), stride=8, post_nms_topk=5)
    assert device.get(found.count).tolist() == [0] * shape[0]
    assert device.get(found.indices).tolist() == [[-1] * 5] * shape[0]


class Recorded(torch.nn.Module):
    def forward(self, features):
        return [level[:, :3] for level in features], [level[:, 3:] for level in features]


def test_equals_torchvisions_rpn():
    torch.manual_seed(0)
    sizes, strides, image_sizes = (32, 64, 128), [8, 16, 32], [(150, 224), (160, 200)]
    features = [torch.randn(2, 15, 160 // stride, 224 // stride) / 2 for stride in strides]
    network = RegionProposalNetwork(
        AnchorGenerator(sizes, (0.5, 1, 2)), Recorded(), 0.7, 0.3, 256, 0.5, {"testing": 200}, {"testing": 250}, 0.7
    )
    expected, _ = network.eval()(ImageList(torch.empty(2, 3, 160, 224), image_sizes), dict(enumerate(features)))
    found = boxsift.proposals(
        *Recorded()(features),
        [boxsift.anchors.cell(size, like=features[0]) for size in sizes],
        torch.tensor(image_sizes),
        stride=strides,
        pre_nms_topk=200,
        post_nms_topk=250,
        min_size=1e-3,
        activation="sigmoid",
    )
    torch.testing.assert_close([image.boxes for image in found.unbind()], expected, atol=1e-4, rtol=0)


SCORES, DELTAS, ANCHORS = (np.ones(shape, np.float32) for shape in [(1, 2, 3, 3), (1, 8, 3, 3), (2, 4)])
LEVELS = {"scores": [SCORES] * 2, "deltas": [DELTAS] * 2, "anchors": [ANCHORS] * 2, "stride": [8, 16]}


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"scores": SCORES[0]}, "scores"),
        ({"scores": []}, "scores"),
        ({"deltas": DELTAS[:, :4]}, "deltas"),
        ({"anchors": ANCHORS[:1]}, "anchors"),
        ({"anchors": torch.ones(2, 4)}, "anchors"),
        ({"image_size": 50}, "image_size"),
        ({"image_size": np.ones((2, 2))}, "image_size"),
        ({"stride": 0}, "stride"),
        ({"stride": (8, 8, 8)}, "stride"),
        ({"pre_nms_topk": 0}, "pre_nms_topk"),
        ({"post_nms_topk": -1}, "post_nms_topk"),
        ({"activation": "softmax"}, "activation"),
        ({"iou_threshold": 2}, "iou_threshold"),
        (LEVELS | {"stride": 8}, "stride"),
        (LEVELS | {"anchors": [ANCHORS]}, "anchors"),
        (LEVELS | {"deltas": [DELTAS, DELTAS[..., :2]]}, r"deltas\[1\]"),
    ],
)
def test_bad_arguments_are_named(change, name):
    arguments = {"scores": SCORES, "deltas": DELTAS, "anchors": ANCHORS, "image_size": (50, 50), "stride": 8}
    with pytest.raises((TypeError, ValueError), match=f"^{name} "):
        boxsift.proposals(**arguments | change)


def test_too_many_scores_are_refused():
    scores, deltas = (np.broadcast_to(np.float32(0), (2**11, depth, 2**10, 2**10)) for depth in (1, 4))
    with pytest.raises(ValueError, match="scores may hold at most"):
        boxsift.proposals(scores, deltas, ANCHORS[:1], (50, 50), stride=8)

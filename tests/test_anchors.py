import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList

import boxsift
from boxsift import anchors

IMAGE = (300, 404)
MAPS = [(38, 51), (19, 26), (10, 13), (1, 2)]


def generated(generator, maps):
    images = ImageList(torch.empty(1, 3, *IMAGE), [IMAGE])
    return generator(images, [torch.empty(1, 1, *shape) for shape in maps])[0].numpy()


@pytest.mark.parametrize(
    ("sizes", "ratios"),
    [
        ((32, 64, 128, 256), (0.5, 1.0, 2.0)),
        (((32, 40, 50), (33,), (5, 7), (101.5, 322)), ((0.5, 1.0), (0.3,), (1.0, 2.0, 3.0), (0.25, 4))),
    ],
)
def test_grid_equals_torchvision(sizes, ratios):
    strides = [(IMAGE[0] // height, IMAGE[1] // width) for height, width in MAPS]
    expected = generated(AnchorGenerator(sizes, ratios), MAPS)
    assert_array_equal(anchors.grid(MAPS, strides, sizes, ratios), expected, strict=True)


def test_cell_is_the_start_of_a_grid():
    assert_array_equal(anchors.cell([32, 64]), anchors.grid([(2, 2)], [16], [[32, 64]])[:6], strict=True)


@pytest.mark.parametrize(
    ("levels", "options"),
    [
        (4, {}),
        (1, {}),
        (4, {"min_ratio": 0.2, "max_ratio": 0.95, "clip": False}),
        (4, {"scales": [0.07, 0.15, 0.33, 0.87, 1.05], "steps": [8, 16, 32, 300]}),
    ],
)
def test_ssd_equals_torchvision(levels, options):
    ratios, maps = [[2], [2, 3], [], [1.5]][:levels], MAPS[:levels]
    expected = generated(DefaultBoxGenerator(ratios, **options), maps)
    assert_array_equal(anchors.ssd(maps, IMAGE, ratios, **options), expected, strict=True)


def test_relative_centred_priors():
    priors = anchors.ssd([(1, 2)], IMAGE, [[4]], scales=[0.25, 1], anchor_format="cxcywh", relative=True)
    sides = [(0.25, 0.25), (0.5, 0.5), (0.5, 0.125), (0.125, 0.5)]
    assert priors.tolist() == [[x, 0.5, *side] for x in (0.25, 0.75) for side in sides]


def test_points_are_the_centres_of_fcos_anchors():
    corners = generated(AnchorGenerator(((8,), (16,)), ((1.0,),) * 2), [(37, 50), (18, 25)])
    points, strides = anchors.points([(37, 50), (18, 25)], [8, 16], offset=0)
    assert_array_equal(points, (corners[:, :2] + corners[:, 2:]) / 2, strict=True)
    assert_array_equal(strides, corners[:, 2] - corners[:, 0], strict=True)


def test_like_puts_points_where_detect_needs_them(device):
    distances, scores = device.put(np.ones((1, 2, 4), np.float16)), device.put(np.float32([[[0.1], [0.9]]]))
    points, strides = anchors.points([(1, 2)], [8], like=distances)
    found = boxsift.detect(distances, scores, box_coding=boxsift.Distances(points, scale=strides))
    assert device.get(found.boxes).tolist() == [[[4, -4, 20, 12]]]


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: anchors.cell([]), "sizes"),
        (lambda: anchors.cell(32, [0]), "aspect_ratios"),
        (lambda: anchors.cell(32, like=[1]), "like"),
        (lambda: anchors.grid((4, 4), [8], [32]), "map_sizes"),
        (lambda: anchors.grid([], [], []), "map_sizes"),
        (lambda: anchors.grid([(4, -1)], [8], [32]), "map_sizes"),
        (lambda: anchors.grid([(4, 4)], [8, 16], [32]), "strides"),
        (lambda: anchors.grid([(4, 4)], [8], [32, 64]), "sizes"),
        (lambda: anchors.ssd([(4, 4)], IMAGE, [2]), "aspect_ratios"),
        (lambda: anchors.ssd([(4, 4)], IMAGE, [[2]], scales=[0.2]), "scales"),
        (lambda: anchors.ssd([(4, 4)], 300, [[2]]), "image_size"),
        (lambda: anchors.points([(4, 4)], [float("nan")]), "strides"),
    ],
)
def test_bad_arguments_are_named(build, name):
    with pytest.raises((TypeError, ValueError), match=f"^{name} "):
        build()

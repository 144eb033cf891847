"""Accelerated models against the same models as torchvision runs them."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.keypoint_rcnn import KeypointRCNNPredictor
from torchvision.models.detection.mask_rcnn import MaskRCNNPredictor
from torchvision.ops import MultiScaleRoIAlign, boxes, poolers

from boxsift.compat.torchvision import accelerate

CLASSES, CHANNELS = 5, 32
SIZES = {"min_size": 96, "max_size": 160}


class Pyramid(nn.Module):
    out_channels = CHANNELS

    def __init__(self, strides=(8, 16, 32)):
        super().__init__()
        self.levels = nn.ModuleList(nn.Conv2d(3, CHANNELS, stride, stride) for stride in strides)

    def forward(self, images):
        return {str(index): level(images) for index, level in enumerate(self.levels)}


def anchors(ratios=(0.5, 1, 2)):
    return AnchorGenerator(((16,), (40,), (90,)), (ratios,) * 3)


def pooler(size):
    return MultiScaleRoIAlign(["0", "1", "2"], size, 2, canonical_scale=32)


def rcnn(kind=detection.FasterRCNN, strides=(8, 16, 32), **options):
    limits = {"rpn_pre_nms_top_n_test": 100, "rpn_post_nms_top_n_test": 60, "box_detections_per_img": 12}
    parts = {"rpn_anchor_generator": anchors(), "box_roi_pool": pooler(3)}
    return kind(Pyramid(strides), CLASSES, **SIZES, **limits | parts | options)


def with_head(model, **parts):
    for name, part in parts.items():
        setattr(model.roi_heads, name, part)
    return model


def ssd():
    backbone = Pyramid()
    backbone.out_channels = [CHANNELS] * 3
    return detection.ssd.SSD(backbone, DefaultBoxGenerator([[2]] * 3), (96, 128), CLASSES, topk_candidates=20)


class Subclass(detection.RetinaNet):
    pass


MODELS = {
    "faster": rcnn,
    "faster, ragged proposals": lambda: rcnn(rpn_score_thresh=0.6),
    "faster, no proposals": lambda: rcnn(rpn_score_thresh=1),
    "faster, maps of one scale": lambda: rcnn(strides=(16, 16, 16)),
    "mask": lambda: with_head(
        rcnn(detection.MaskRCNN, mask_roi_pool=pooler(4), mask_head=nn.Identity()),
        mask_predictor=MaskRCNNPredictor(CHANNELS, 4, CLASSES),
    ),
    "keypoint": lambda: with_head(
        rcnn(detection.KeypointRCNN, keypoint_roi_pool=pooler(4), keypoint_head=nn.Identity()),
        keypoint_predictor=KeypointRCNNPredictor(CHANNELS, 3),
    ),
    "retinanet": lambda: Subclass(
        Pyramid(), CLASSES, **SIZES, anchor_generator=anchors(), topk_candidates=30, score_thresh=0.01
    ),
    "fcos": lambda: detection.FCOS(Pyramid(), CLASSES, **SIZES, anchor_generator=anchors((2,)), topk_candidates=30),
    "ssd": ssd,
}


def build(name, where):
    """Weights that keep the signal's size spread the scores out, so that rounding does not reorder them."""
    torch.manual_seed(0)
    model = MODELS[name]()
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return model.eval().to(where)


def photos(where, sizes=((100, 150), (120, 90))):
    generator = torch.Generator().manual_seed(1)
    return [torch.rand(3, *size, generator=generator).to(where) for size in sizes]


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=2e-3)


@pytest.fixture
def where(torch_device):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield torch_device


@pytest.mark.parametrize("name", MODELS)
def test_detections_are_the_same(name, where, monkeypatch):
    model, batches = build(name, where), [photos(where), photos(where)[:1]]
    with torch.no_grad():
        expected = [model(batch) for batch in batches]
    assert all(bool(len(image["boxes"])) == ("no proposals" not in name) for image in expected[0])
    fast = build(name, where)
    assert accelerate(fast) is fast

    monkeypatch.delattr(boxes, "batched_nms")
    for mode in (torch.no_grad, torch.enable_grad, torch.inference_mode):
        with mode():
            assert_same([fast(batch) for batch in batches], expected)
        monkeypatch.delattr(poolers, "roi_align", raising=False)  # the first call used it to learn the scales


@pytest.mark.parametrize("name", ["mask", "retinanet", "fcos", "ssd"])
def test_training_and_the_state_dict_are_untouched(name):
    def step(model, train):
        train(model)
        torch.manual_seed(2)
        target = {"boxes": torch.tensor([[10.0, 10, 60, 70]]), "labels": torch.tensor([2])}
        losses = model(photos("cpu")[:1], [target | {"masks": torch.ones(1, 100, 150, dtype=torch.uint8)}])
        sum(losses.values()).backward()
        return losses, model.state_dict(), [weights.grad for weights in model.backbone.parameters()]

    def set_only_the_top_flags(model):
        for module in (model, *model.children()):
            module.training = True

    for train in (nn.Module.train, set_only_the_top_flags):
        torch.testing.assert_close(step(accelerate(build(name, "cpu")), train), step(build(name, "cpu"), train))


def test_copies_and_pickles_stay_accelerated_and_have_their_own_settings(monkeypatch):
    model, images = accelerate(accelerate(build("faster", "cpu"))), photos("cpu")
    monkeypatch.delattr(boxes, "batched_nms")
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert isinstance(twin, detection.FasterRCNN)
        assert_same(twin(images), model(images))
        twin.roi_heads.detections_per_img = 3
        assert (len(twin(images)[0]["boxes"]), len(model(images)[0]["boxes"])) == (3, 12)


def test_customised_parts_are_left_alone():
    class Shifted(AnchorGenerator):
        def forward(self, *inputs):
            return [boxes + 3 for boxes in super().forward(*inputs)]

    model, images = build("faster", "cpu"), photos("cpu")
    model.rpn.anchor_generator = Shifted(((16,), (40,), (90,)), ((0.5, 1, 2),) * 3)
    expected = model(images)
    assert_same(accelerate(nn.Sequential(model))(images), expected)


def test_autocast_gives_float32_detections(where):
    model = accelerate(build("mask", where))
    with torch.autocast(where, torch.bfloat16):
        found = model(photos(where))[0]
    assert (found["boxes"].dtype, found["boxes"].shape, len(found["masks"])) == (torch.float32, (12, 4), 12)


def test_other_models_are_refused():
    class Custom(detection.RetinaNet):
        def postprocess_detections(self, *inputs):
            return []

    for model in (nn.Linear(1, 1), "retinanet", Custom(Pyramid(), CLASSES, anchor_generator=anchors())):
        with pytest.raises(TypeError, match=f"model must be torchvision's .* got {type(model).__name__}"):
            accelerate(model)

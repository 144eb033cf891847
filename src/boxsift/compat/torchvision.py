"""Makes torchvision's detection models use boxsift for their proposals, region features and final detections."""

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection import FCOS, RetinaNet
from torchvision.models.detection._utils import BoxCoder, BoxLinearCoder
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork
from torchvision.models.detection.ssd import SSD
from torchvision.ops import MultiScaleRoIAlign

from boxsift import Deltas, Distances, detect, proposals
from boxsift.ops.regions import pyramid_roi_align

__all__ = ["accelerate"]

Model = TypeVar("Model")
Sizes = Sequence[tuple[int, int]]

_MIN_DETECTION_SIZE = 1e-2  # as in RoIHeads


def accelerate(model: Model) -> Model:
    """Changes `model` in place, and returns it. In eval mode it gives the same detections, up to float32 rounding.

    Training and the state dict are untouched, and settings such as `score_thresh` are still read at each call.
    Boxes and scores are float32 and carry no gradient. A part that has been customised, by overriding the
    method that boxsift would replace, or with another box coder or anchor generator, stays as it is.

    Args:
        model: A Faster, Mask or Keypoint R-CNN, RetinaNet, FCOS, SSD or SSDlite, or a module that holds one.
    """
    modules = list(model.modules()) if isinstance(model, torch.nn.Module) else []
    for module in modules:
        kind: type = type(module)
        if _part_for(kind) and _has_stock_helpers(module):
            module.__class__ = _accelerated(kind)
    if not any(isinstance(module, _Part) for module in modules):
        raise TypeError(
            "model must be torchvision's Faster, Mask or Keypoint R-CNN, RetinaNet, FCOS or SSD,"
            f" with its own post-processing, got {type(model).__name__}"
        )
    return model


class _Part(torch.nn.Module):
    """Goes in front of a module's own class, so that hooks, copies and replicas all behave as before."""

    replaces: tuple[str, ...] = ("postprocess_detections",)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, (type(self).__bases__[1],), self.__getstate__()


class _Proposals(_Part):
    replaces = ("forward", "filter_proposals", "_get_top_n_idx")

    def forward(self, images: Any, features: dict[str, Tensor], targets: Any = None) -> tuple[list[Tensor], Any]:
        if self.training:
            return super().forward(images, features, targets)
        maps = list(features.values())
        self.anchor_generator.set_cell_anchors(maps[0].dtype, maps[0].device)
        height, width = images.tensors.shape[-2:]
        logits, deltas = self.head(maps)
        found = proposals(
            logits,
            deltas,
            self.anchor_generator.cell_anchors,
            _clip(images.image_sizes, maps[0]),
            stride=[(height // level.shape[-2], width // level.shape[-1]) for level in maps],
            pre_nms_topk=self.pre_nms_top_n(),
            post_nms_topk=self.post_nms_top_n(),
            iou_threshold=self.nms_thresh,
            min_size=self.min_size,
            score_threshold=_logit(self.score_thresh),  # torchvision ranks logits too: their sigmoids tie near 1
        )
        return [found.boxes[image, :count] for image, count in enumerate(found.count.tolist())], {}


class _RegionFeatures(_Part):
    replaces = ("forward",)

    def forward(self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: Sizes) -> Tensor:
        maps = [level for name, level in x.items() if name in self.featmap_names]
        if self.training or (torch.is_grad_enabled() and any(part.requires_grad for part in (*maps, *boxes))):
            return super().forward(x, boxes, image_shapes)
        if self.scales is None or self.map_levels is None:
            super().forward(x, [part[:0] for part in boxes], image_shapes)  # works them out
        mapper = self.map_levels
        used = mapper.k_max - mapper.k_min + 1  # MobileNet's maps share one scale, and only the first is read
        canonical = {"canonical_size": mapper.s0, "canonical_level": mapper.lvl0}
        return pyramid_roi_align(
            maps[:used], boxes, self.output_size, self.scales[:used], self.sampling_ratio, **canonical
        )


class _SecondStage(_Part):
    def forward(self, features: dict[str, Tensor], *arguments: Any, **keywords: Any) -> Any:
        if not self.training:  # decided here, not by the poolers, since some train with only the top modules' flags set
            features = {name: level.detach() for name, level in features.items()}
        return super().forward(features, *arguments, **keywords)

    def postprocess_detections(
        self, class_logits: Tensor, box_regression: Tensor, proposals: list[Tensor], image_shapes: Sizes
    ) -> tuple[list[Tensor], ...]:
        counts = [len(regions) for regions in proposals]
        found = _detect(
            self,
            _by_image(box_regression, counts).unflatten(2, (class_logits.shape[1], 4)),
            _by_image(class_logits, counts),
            image_shapes,
            box_coding=_deltas(self.box_coder, pad_sequence(proposals, batch_first=True)),
            activation="softmax",
            background=0,
            min_size=_MIN_DETECTION_SIZE,
        )
        return tuple([image[key] for image in found] for key in ("boxes", "scores", "labels"))


class _RetinaNet(_Part):
    def postprocess_detections(self, head_outputs: dict[str, Any], anchors: Any, image_shapes: Sizes) -> list[Any]:
        coding = _deltas(self.box_coder, _join(anchors[0], 0))
        return _detect_on_levels(
            self, _join(head_outputs["bbox_regression"]), head_outputs, image_shapes, box_coding=coding
        )


class _FCOS(_Part):
    def postprocess_detections(self, head_outputs: dict[str, Any], anchors: Any, image_shapes: Sizes) -> list[Any]:
        distances, (low, high) = _join(head_outputs["bbox_regression"]), _join(anchors[0], 0).float().split(2, 1)
        if self.box_coder.normalize_by_size:
            distances = distances * (high - low).repeat(1, 2)
        return _detect_on_levels(
            self,
            distances,
            head_outputs,
            image_shapes,
            box_coding=Distances((low + high) / 2),
            objectness=_join(head_outputs["bbox_ctrness"])[..., 0],
            score_power=0.5,
        )


class _SSD(_Part):
    def postprocess_detections(
        self, head_outputs: dict[str, Any], image_anchors: Any, image_shapes: Sizes
    ) -> list[Any]:
        return _detect(
            self,
            head_outputs["bbox_regression"],
            head_outputs["cls_logits"],
            image_shapes,
            box_coding=_deltas(self.box_coder, image_anchors[0]),
            activation="softmax",
            background=0,
            pre_nms_topk_per_class=self.topk_candidates,
        )


_PARTS: dict[type, type[_Part]] = {
    RegionProposalNetwork: _Proposals,
    MultiScaleRoIAlign: _RegionFeatures,
    RoIHeads: _SecondStage,
    RetinaNet: _RetinaNet,
    FCOS: _FCOS,
    SSD: _SSD,
}


def _part_for(kind: type) -> type[_Part] | None:
    """The part for a class of torchvision's, or for a subclass that has left the same methods alone."""
    for stock, part in _PARTS.items():
        if issubclass(kind, stock) and all(getattr(kind, name) is getattr(stock, name) for name in part.replaces):
            return part
    return None


def _has_stock_helpers(module: torch.nn.Module) -> bool:
    if isinstance(module, MultiScaleRoIAlign):
        return True
    coder, generator = module.box_coder, getattr(module, "anchor_generator", None)
    if isinstance(module, RegionProposalNetwork) and vars(coder) != vars(BoxCoder((1, 1, 1, 1))):
        return False
    stock_anchors = generator is None or type(generator) is (
        DefaultBoxGenerator if isinstance(module, SSD) else AnchorGenerator
    )
    return stock_anchors and type(coder) is (BoxLinearCoder if isinstance(module, FCOS) else BoxCoder)


@functools.cache
def _accelerated(kind: type) -> Any:
    return type(kind.__name__, (_part_for(kind), kind), {"__module__": __name__})  # type: ignore[arg-type]


def _blank(kind: type) -> Any:
    """For `pickle` and `deepcopy`, which cannot find a class that was made at run time."""
    return object.__new__(_accelerated(kind))


def _detect(head: Any, boxes: Tensor, logits: Tensor, sizes: Sizes, **options: Any) -> list[dict[str, Tensor]]:
    found = detect(
        boxes,
        logits,
        score_threshold=head.score_thresh,
        iou_threshold=head.nms_thresh,
        max_detections=head.detections_per_img,
        clip=_clip(sizes, boxes),
        **options,
    )
    return [
        {key: getattr(found, key)[image, :count] for key in ("boxes", "scores", "labels")}
        for image, count in enumerate(found.count.tolist())
    ]


def _detect_on_levels(head: Any, boxes: Tensor, outputs: dict[str, Any], sizes: Sizes, **options: Any) -> list[Any]:
    logits = outputs["cls_logits"]
    levels = [level.shape[1] for level in logits]
    return _detect(
        head,
        boxes,
        _join(logits),
        sizes,
        activation="sigmoid",
        levels=levels,
        pre_nms_topk=head.topk_candidates,
        **options,
    )


def _deltas(coder: BoxCoder, anchors: Tensor) -> Deltas:
    return Deltas(anchors, anchor_format="xyxy", weights=coder.weights, max_log_size=coder.bbox_xform_clip)


def _clip(sizes: Sizes, like: Tensor) -> Any:
    """One size if it serves for all, which saves a copy to the GPU."""
    return sizes[0] if all(size == sizes[0] for size in sizes) else torch.tensor(sizes, device=like.device)


def _logit(probability: float) -> float:
    if 0 < probability < 1:
        return math.log(probability / (1 - probability))
    return math.inf if probability >= 1 else -math.inf


def _by_image(rows: Tensor, counts: list[int]) -> Tensor:
    """`[sum(counts), F]` as `[B, max(counts), F]`."""
    if min(counts) == max(counts):
        return rows.unflatten(0, (len(counts), counts[0]))
    return pad_sequence(rows.split(counts), batch_first=True)


def _join(levels: Sequence[Tensor], axis: int = 1) -> Tensor:
    """`torch.cat`, without the copy if the levels were split from one tensor, as the models do."""
    if torch.compiler.is_compiling():
        return torch.cat(levels, axis)
    first, shape = levels[0], list(levels[0].shape)
    shape[axis], storage = 0, first.untyped_storage()
    for level in levels:
        follows = level.storage_offset() == first.storage_offset() + shape[axis] * first.stride(axis)
        if not (follows and level.stride() == first.stride() and level.untyped_storage() is storage):
            return torch.cat(levels, axis)
        shape[axis] += level.shape[axis]
    return first.detach().as_strided(shape, first.stride())

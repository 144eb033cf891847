"""`plugin`: TensorRT's plugins by name."""

from typing import Any

import numpy as np

from boxsift.arrays import Array
from boxsift.compat.tensorrt.attributes import read
from boxsift.compat.tensorrt.nms import BatchedNms, BatchedNmsDynamic, EfficientNms, SsdNms, SsdNmsDynamic
from boxsift.compat.tensorrt.priors import GridAnchor, GridAnchorRect, PriorBox
from boxsift.compat.tensorrt.rcnn import CropAndResize, Proposal, Rproi
from boxsift.jit.program import Layout, Program
from boxsift.ops import checks
from boxsift.ops.dispatch import call

# Each class has its attributes as fields, the names of its `inputs` in node order, and `plan(program, arrays)`.
_KINDS: dict[str, Any] = {
    "NMS_TRT": SsdNms,
    "NMSDynamic_TRT": SsdNmsDynamic,
    "BatchedNMS_TRT": BatchedNms,
    "BatchedNMSDynamic_TRT": BatchedNmsDynamic,
    "EfficientNMS_TRT": EfficientNms,
    "RPROI_TRT": Rproi,
    "Proposal": Proposal,
    "ProposalDynamic": Proposal,
    "CropAndResizeDynamic": CropAndResize,
    "PriorBox_TRT": PriorBox,
    "GridAnchor_TRT": GridAnchor,
    "GridAnchorRect_TRT": GridAnchorRect,
}
PLUGINS = tuple(_KINDS)


class Plugin:
    """A plugin with its attributes: a function from its inputs to a tuple of its outputs, both in node order.

    Attributes:
        name: One of `PLUGINS`.
        attributes: Every attribute's value, defaults included.
    """

    def __init__(self, name: str, attributes: dict[str, Any]) -> None:
        kind = _KINDS[checks.choice("name", name, PLUGINS)]
        self.name, self.attributes = name, read(kind, name, attributes)
        self._inputs: tuple[str, ...] = kind(**self.attributes).inputs
        self._optional: int = getattr(kind, "optional_inputs", 0)
        self._options = (name, tuple(self.attributes.items()))

    def __call__(self, *inputs: Array) -> tuple[Array, ...]:
        names = self._inputs
        if not names:  # it reads no input, but any that it is given says where the outputs belong
            names, inputs = ("inputs",), inputs[:1] or (np.empty(0, np.float32),)
        if not len(names) - self._optional <= len(inputs) <= len(names):
            spelt = [name if i < len(names) - self._optional else f"optionally {name}" for i, name in enumerate(names)]
            raise TypeError(f"{self.name} takes the inputs {', '.join(spelt)}; got {len(inputs)}")
        return tuple(call(plan_plugin, names[: len(inputs)], inputs, self._options))

    def __repr__(self) -> str:
        return f"plugin({self.name!r}, {', '.join(f'{name}={value}' for name, value in self.attributes.items())})"


def plugin(name: str, /, **attributes: Any) -> Plugin:
    """One of TensorRT's detection plugins, with its attribute names, defaults, shapes, dtypes and padding.

    Calling it never waits for the GPU, and after one warm-up it can be captured in a CUDA graph. A missing,
    unknown or contradictory attribute raises here, before any call.

    >>> nms = plugin("EfficientNMS_TRT", score_threshold=0.25, iou_threshold=0.5, max_output_boxes=2,
    ...              background_class=-1, score_activation=0, box_coding=0)
    >>> count, boxes, scores, classes = nms(np.float32([[[0, 0, 4, 4], [0, 0, 4, 5]]]), np.float32([[[0.5], [0.75]]]))
    >>> count, scores
    (array([[1]], dtype=int32), array([[0.75, 0.  ]], dtype=float32))
    """
    return Plugin(name, attributes)


def plan_plugin(program: Program, arrays: dict[str, Layout], name: str, attributes: Any) -> None:
    checked = Plugin(name, dict(attributes)).attributes  # again, since they may come from a saved PyTorch program
    _KINDS[name](**checked).plan(program, arrays)

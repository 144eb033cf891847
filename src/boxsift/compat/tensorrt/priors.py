"""The plugins that generate SSD's priors: PriorBox and GridAnchor."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from boxsift.compat.tensorrt.attributes import (
    AnyPositives,
    Count,
    Counts,
    Flag,
    NotNegative,
    Number,
    Positive,
    Positives,
    Size,
    each,
)
from boxsift.compat.tensorrt.kernels.priors import PriorMap, write_prior
from boxsift.compat.tensorrt.passes import plan_floats, plan_pass, unfolded
from boxsift.geometry.decoding import Weights
from boxsift.geometry.views import view
from boxsift.jit.program import Layout, Program
from boxsift.ops import checks

SAME_RATIO = 1e-6
SMALLEST_SCALE = 0.1  # of the first prior in GridAnchor's first layer

Pair = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class PriorGenerator:
    variance: Positives

    def __post_init__(self) -> None:
        checks.sequence("variance", self.variance, 4)

    def plan_map(
        self, program: Program, images: int, height: int, width: int, shapes: list[Pair], **placing: Any
    ) -> None:
        """Adds one output. `shapes` holds each prior's scale and aspect ratio."""
        count = height * width * len(shapes)
        priors = unfolded(program.output((images, 2, count * 4, 1), "float32"), 2, count, 4)
        sizes = plan_floats(program, [(scale * math.sqrt(ratio), scale / math.sqrt(ratio)) for scale, ratio in shapes])
        placing["variances"] = Weights(*self.variance)
        record = PriorMap(view(priors, 0, 2, 1, 3), sizes, len(shapes), height, width, **placing)
        plan_pass(program, write_prior, record, images * count, 10)


@dataclass(frozen=True, kw_only=True)
class PriorBox(PriorGenerator):
    minSize: Positives
    maxSize: AnyPositives
    aspectRatios: AnyPositives
    flip: Flag
    clip: Flag
    imgH: Size
    imgW: Size
    stepH: NotNegative
    stepW: NotNegative
    offset: Number

    inputs: ClassVar = ("features", "image")

    def __post_init__(self) -> None:
        super().__post_init__()
        is_larger = [large > small for small, large in zip(self.minSize, self.maxSize, strict=False)]
        if self.maxSize and not (len(self.maxSize) == len(self.minSize) and all(is_larger)):
            raise ValueError(
                f"maxSize must be empty or hold a larger value for each of minSize={list(self.minSize)}, "
                f"got {list(self.maxSize)}"
            )

    def shapes(self) -> list[Pair]:
        ratios, shapes = [1.0], []
        for ratio in self.aspectRatios:
            if all(abs(ratio - listed) >= SAME_RATIO for listed in ratios):
                ratios += [ratio, 1 / ratio] if self.flip else [ratio]
        for i, side in enumerate(self.minSize):
            shapes += [(side, 1.0), (math.sqrt(side * self.maxSize[i]), 1.0)] if self.maxSize else [(side, 1.0)]
            shapes += [(side, ratio) for ratio in ratios[1:]]
        return shapes

    def plan(self, program: Program, arrays: dict[str, Layout]) -> None:
        images, _, height, width = checks.array("features", arrays["features"], checks.NUMBERS, tuple("NFHW")).shape
        image = checks.array("image", arrays["image"], checks.NUMBERS, tuple("NCHW"))
        tall, wide = (self.imgH, self.imgW) if self.imgH and self.imgW else image.shape[2:]
        if not (tall and wide):
            raise ValueError(f"image must have a height and a width when imgH or imgW is 0, got {tall} x {wide}")
        has_steps = self.stepH and self.stepW
        step_y, step_x = (self.stepH, self.stepW) if has_steps else (tall / max(height, 1), wide / max(width, 1))
        self.plan_map(
            program, images, height, width, self.shapes(),
            step_y=step_y, step_x=step_x, offset=self.offset, image_height=tall, image_width=wide, clips=self.clip,
        )  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class GridAnchor(PriorGenerator):
    aspectRatios: Annotated[tuple[float, ...], each(checks.positive, least=3)]
    featureMapShapes: Counts
    numLayers: Count = 6
    minSize: Positive = 0.2
    maxSize: Positive = 0.95

    inputs: ClassVar = ()
    sides: ClassVar = 1  # that `featureMapShapes` gives for each layer

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.featureMapShapes) != self.sides * self.numLayers:
            raise ValueError(
                f"featureMapShapes must hold {self.sides * self.numLayers} values for numLayers={self.numLayers}, "
                f"got {len(self.featureMapShapes)}"
            )

    def scale(self, layer: int) -> float:
        if layer == self.numLayers:
            return 1.0
        return self.minSize + (self.maxSize - self.minSize) * layer / max(self.numLayers - 1, 1)

    def shapes(self, layer: int) -> list[Pair]:
        scale, ratios = self.scale(layer), self.aspectRatios
        if layer == 0:
            return [(SMALLEST_SCALE, ratios[0]), (scale, ratios[1]), (scale, ratios[2])]
        return [*((scale, ratio) for ratio in ratios), (math.sqrt(scale * self.scale(layer + 1)), 1.0)]

    def plan(self, program: Program, arrays: dict[str, Layout]) -> None:
        heights, widths = self.featureMapShapes[:: self.sides], self.featureMapShapes[self.sides - 1 :: self.sides]
        for layer, (height, width) in enumerate(zip(heights, widths, strict=True)):
            self.plan_map(
                program, 1, height, width, self.shapes(layer),
                step_y=1 / height, step_x=1 / width, offset=0.5, image_height=1, image_width=1, clips=False,
            )  # fmt: skip


class GridAnchorRect(GridAnchor):
    sides = 2

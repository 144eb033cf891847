"""What `detect` and `proposals` return."""

from typing import NamedTuple

from boxsift.arrays import Array
from boxsift.ops.dispatch import framework_for


class Detections(NamedTuple):
    """A batch's detections, best first. Rows past an image's count are padding: 0, 0, -1 and -1.

    Attributes:
        boxes: `[B, K, 4]` float32 `x1, y1, x2, y2`, or `[B, K, 5]` for rotated boxes.
        scores: `[B, K]` float32.
        labels: `[B, K]` int64.
        indices: `[B, K]` int64, which of the `N` input boxes each one is.
        count: `[B]` int64. A count of `max_detections` means that more may have been cut off.
    """

    boxes: Array
    scores: Array
    labels: Array
    indices: Array
    count: Array

    def unbind(self) -> list["Detections"]:
        """One entry for each image, without the batch axis or the padding. Waits for the GPU."""
        return [
            Detections(*(rows[image, :count] for rows in self[:4]), self.count[image])  # type: ignore[call-arg]
            for image, count in enumerate(self.count.tolist())
        ]

    def take(self, values: Array) -> Array:
        """Gathers `[B, N, ...]` to `[B, K, ...]`, with zeros for padding: mask coefficients, keypoints.

        On an entry of `unbind()`, it gathers `[N, ...]` to `[K, ...]`.
        """
        indices, framework = self.indices, framework_for("detections", self.indices)
        if framework_for("values", values) is not framework:
            raise TypeError(f"values must be a {framework.NAME} array like the detections, got {type(values).__name__}")
        if indices.ndim == 1:
            return values[indices]
        if values.ndim < 2 or values.shape[0] != indices.shape[0]:
            raise ValueError(f"values must have shape [{indices.shape[0]}, N, ...], got {list(values.shape)}")
        xp = framework.namespace
        if values.shape[1] == 0:
            return framework.zeros((*indices.shape, *values.shape[2:]), values)
        images = xp.cumsum(xp.ones_like(self.count), 0)[:, None] - 1  # `arange` would need to be told the device
        taken = values[images, indices]
        return xp.where((indices >= 0)[(..., *(None,) * (values.ndim - 2))], taken, xp.zeros_like(taken))

"""Slow, obvious NumPy versions of boxsift's operations. They import nothing from it: a shared fault would pass."""

from reference.detection import detect
from reference.overlap import overlap
from reference.suppression import batched_nms, merge, nms

__all__ = ["batched_nms", "detect", "merge", "nms", "overlap"]

"""TensorRT's detection plugins and their building blocks, on the CPU and on CUDA, without TensorRT."""

from boxsift.compat.tensorrt.blocks import (
    decode_bboxes,
    extract_fg_scores,
    gather_top_detections,
    generate_anchors,
    permute_data,
)
from boxsift.compat.tensorrt.plugins import PLUGINS, Plugin, plugin
from boxsift.compat.tensorrt.sizes import (
    detection_forward_bbox_data_size,
    detection_forward_bbox_permute_size,
    detection_forward_post_nms_size,
    detection_forward_pre_nms_size,
)

__all__ = [
    "PLUGINS",
    "Plugin",
    "decode_bboxes",
    "detection_forward_bbox_data_size",
    "detection_forward_bbox_permute_size",
    "detection_forward_post_nms_size",
    "detection_forward_pre_nms_size",
    "extract_fg_scores",
    "gather_top_detections",
    "generate_anchors",
    "permute_data",
    "plugin",
]

"""The CUDA back end. `boxsift.cpu` offers the same `plan_` functions."""

from boxsift.cuda.catalogue import compile_all
from boxsift.cuda.elementwise import plan_elementwise
from boxsift.cuda.regions.channels_last import plan_copy_and_taps
from boxsift.cuda.regions.tiles import plan_pooling, tiled_layouts
from boxsift.cuda.runtime.launcher import devices
from boxsift.cuda.selection.rounds import plan_selection
from boxsift.cuda.suppression.plan import plan_suppression
from boxsift.cuda.tables import plan_table

__all__ = [
    "compile_all",
    "devices",
    "plan_copy_and_taps",
    "plan_elementwise",
    "plan_pooling",
    "plan_selection",
    "plan_suppression",
    "plan_table",
    "tiled_layouts",
]

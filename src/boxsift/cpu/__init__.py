"""The CPU back end. `boxsift.cuda` offers the same functions."""

from boxsift.cpu.elementwise import plan_elementwise
from boxsift.cpu.regions import plan_copy_and_taps, plan_pooling, tiled_layouts
from boxsift.cpu.selection import plan_selection
from boxsift.cpu.suppression import plan_suppression
from boxsift.cpu.tables import plan_table

__all__ = [
    "plan_copy_and_taps",
    "plan_elementwise",
    "plan_pooling",
    "plan_selection",
    "plan_suppression",
    "plan_table",
    "tiled_layouts",
]

"""Stand-ins for other libraries: thin adapters over the one engine, each with its peer's conventions."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    """Loads each on first use, so that `import boxsift` stays quick and needs no torchvision."""
    if name not in ("tensorrt", "torchvision", "ultralytics"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")

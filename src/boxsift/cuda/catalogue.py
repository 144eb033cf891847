"""Every CUDA kernel of the package, for compiling ahead of time."""

import importlib
import re
from pathlib import Path

from boxsift.cuda.elementwise import elementwise_kernel
from boxsift.cuda.runtime.launcher import KERNELS, CudaKernel
from boxsift.jit.kernel import ELEMENTWISE

OLDEST_ARCHITECTURE = 75
_PACKAGE = Path(__file__).parents[1]


def all_kernels() -> list[CudaKernel]:
    for path in sorted(_PACKAGE.rglob("*.py")):  # `import boxsift` leaves out those of the stand-ins
        if "\n@elementwise" in path.read_text(encoding="utf-8"):
            importlib.import_module(".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts))
    for function in ELEMENTWISE:
        elementwise_kernel(function)
    return list(KERNELS)


def compile_all(arch: str) -> None:
    """Fills the kernel cache for an architecture such as "sm_90". It needs no GPU."""
    number = re.fullmatch(r"sm_(\d{2,3})", arch)
    if not number or int(number[1]) < OLDEST_ARCHITECTURE:
        raise ValueError(f"arch must be like 'sm_90', from sm_{OLDEST_ARCHITECTURE} on, got {arch!r}")
    for kernel in all_kernels():
        kernel.cubin(int(number[1]))

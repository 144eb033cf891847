"""CUDA kernels: finds their code in the cache, and adds them to programs."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from boxsift.jit.kernel import Kernel
from boxsift.jit.program import Program, Step

DEPENDENT_LAUNCH = 90  # from this architecture on, a kernel may start before the previous one ends
MAX_BLOCKS = 2**31 - 1
KERNELS: list["CudaKernel"] = []  # all that have been defined


class CudaKernel(Kernel):
    """A `function(record, items)` for blocks of `threads`, of which `residents` should fit on a multiprocessor.

    An `early` one may read the call's inputs while the kernel before it, which must not be early, is still running.
    """

    def __init__(
        self,
        function: Callable[..., None],
        threads: int,
        shared_bytes: int = 0,
        residents: int = 1,
        early: bool = False,
        **constants: Any,
    ) -> None:
        super().__init__(function, **constants)
        self.threads, self.shared_bytes, self.residents, self.early = threads, shared_bytes, residents, early
        KERNELS.append(self)

    def cubin(self, architecture: int) -> bytes:
        def build() -> bytes:
            with needing_extra():
                from boxsift.cuda.runtime.compiler import compile_kernel

            # Not PTX: a newer toolkit's would not load on an older driver.
            return bytes(compile_kernel(self, architecture)["cubin"])

        return self.cached(f"sm_{architecture}", str(self.residents), "boxsift.cuda.runtime.compiler", build)


@contextlib.contextmanager
def needing_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"boxsift's CUDA back end is not installed ({error}). In boxsift's source folder, run: "
            "pip install '.[cuda13]' (or '.[cuda12]' for CUDA 12)",
            name=error.name,
        ) from error


@functools.cache
def load(kernel: CudaKernel, device: int) -> Callable[[tuple[Any, ...], int, int], Step]:
    """A function from a record, a number of blocks and `items` to a program's step."""
    with needing_extra():
        from boxsift.cuda.runtime.driver import Function

    return Function(kernel, device).step


def launch(program: Program, kernel: CudaKernel, record: tuple[Any, ...], blocks: int, items: int = 0) -> None:
    """Adds `kernel(record, items)` on so many blocks."""
    if blocks > MAX_BLOCKS:
        raise ValueError(f"the input is too large for one call: {kernel.name} would need {blocks:,} blocks of threads")
    if blocks:
        program.steps.append(load(kernel, program.device)(record, blocks, items))


def devices() -> list[str]:
    """A line for each GPU. Raises if the extra or the driver is missing."""
    with needing_extra():
        from boxsift.cuda.runtime.driver import describe_devices

    return describe_devices()

"""The disk cache of compiled kernels. A hit needs no compiler, and the whole folder is disposable."""

import hashlib
import logging
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

import platformdirs

_log = logging.getLogger("boxsift")
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from (boxsift[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_DIGEST_BYTES = hashlib.sha256().digest_size

# The compilers are not thread-safe, and a child forked in the middle of a compile would inherit their locks.
compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release)


def folder() -> Path:
    return Path(os.environ.get("BOXSIFT_CACHE_DIR") or platformdirs.user_cache_path("boxsift"))


def sources(modules: Iterable[str]) -> dict[str, str]:
    """The source of these modules of boxsift and of all that they import from it."""
    found: dict[str, str] = {}
    pending = list(modules)
    while pending:
        module = pending.pop()
        path = _PACKAGE.joinpath(*module.split(".")[1:]).with_suffix(".py")
        if module not in found and module != "boxsift" and path.is_file():
            found[module] = path.read_text(encoding="utf-8")
            for origin, names in _IMPORT.findall(found[module]):
                is_package = _PACKAGE.joinpath(*origin.split(".")[1:]).is_dir()
                pending += [f"{origin}.{name}" for name in re.findall(r"\w+", names)] if is_package else [origin]
    return found


def fetch(name: str, target: str, modules: Iterable[str], details: str, build: Callable[[], bytes]) -> bytes:
    """The code that `build` makes of `modules`, built only if the cache has no sound copy of it."""
    key = hashlib.sha256(repr((details, sorted(sources(modules).items()))).encode()).hexdigest()
    path = folder() / f"{name}-{target}-{key[:20]}"
    try:
        entry = path.read_bytes()
    except OSError:
        entry = b""
    digest, code = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    if hashlib.sha256(code).digest() != digest:
        _log.warning("boxsift: compiling %s for %s; later runs will find it in the cache", name, target)
        with compiling:
            code = build()
        _store(path, hashlib.sha256(code).digest() + code)
    return code


def _store(path: Path, entry: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            staged = Path(staging, path.name)
            staged.write_bytes(entry)
            staged.replace(path)  # atomic, so that other processes never see half an entry
    except OSError as error:
        _log.warning("boxsift: cannot cache the kernel (%s); set BOXSIFT_CACHE_DIR to a writable folder", error)

"""Finds photos, and reads them as a viewer would show them."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from boxsift.cli.terminal import Refusal, refusing

MAX_PIXELS = 250_000_000  # phones reach 200 million
MARKER = ".boxsift-pictures"  # lies in each folder that `--pictures` made, which searches then pass over

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
_SUFFIXES = {suffix for suffix, kind in Image.registered_extensions().items() if kind in (*_FORMATS, "MPO")}
_SUFFIXES |= {".heic", ".heif"}  # unreadable, but to be reported rather than passed over

Image.MAX_IMAGE_PIXELS = MAX_PIXELS


def find_photos(paths: Iterable[Path]) -> dict[str, Path]:
    """The files, and the photos anywhere in the folders, each by its name below the folder that holds them all."""
    paths = list(paths)
    found: dict[str, Path] = {}
    for path in paths:
        for photo in _search(path) if path.is_dir() else [path]:
            found.setdefault(os.path.abspath(photo), photo)
    if not found:
        raise Refusal(f"no photos in {', '.join(map(str, paths))}")
    with refusing("the photos"):
        root = os.path.commonpath([os.path.dirname(whole) for whole in found])
    return {Path(whole).relative_to(root).as_posix(): photo for whole, photo in found.items()}


def _search(folder: Path) -> Iterator[Path]:
    def report(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=report):
        folders[:] = sorted(name for name in folders if name[0] != "." and not Path(parent, name, MARKER).exists())
        names = (name for name in sorted(files) if name[0] != "." and os.path.splitext(name)[1].lower() in _SUFFIXES)
        yield from (Path(parent, name) for name in names)


def read_photo(path: Path) -> Image.Image:
    """Upright, in 8-bit RGB, and on white where it is transparent."""
    with refusing(path), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # cameras write odd EXIF
        warnings.simplefilter("error", Image.DecompressionBombWarning)
        try:
            with Image.open(path, formats=_FORMATS) as opened:
                photo = ImageOps.exif_transpose(opened)
        except (Image.DecompressionBombWarning, Image.DecompressionBombError):
            raise ValueError(f"larger than the limit of {MAX_PIXELS:,} pixels") from None
        except UnidentifiedImageError:
            raise ValueError(f"not a picture in one of the formats {', '.join(_FORMATS)}") from None
        return _as_rgb(photo)


def _as_rgb(photo: Image.Image) -> Image.Image:
    if photo.mode.startswith(("I", "F")):  # Pillow would clip these to 255
        levels = np.asarray(photo)
        if photo.mode == "F" or levels.min() < 0 or levels.max() >> 16:
            raise ValueError("its pixels have no fixed white; save it with 8 or 16 unsigned bits a channel")
        photo = Image.fromarray((levels >> 8).astype(np.uint8))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo if photo.mode == "RGB" else photo.convert("RGB")

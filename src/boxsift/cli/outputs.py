"""The files that the commands write. Each appears whole or not at all, and never in place of an input."""

import collections
import contextlib
import itertools
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image

from boxsift.cli.labels import Finding
from boxsift.cli.terminal import Refusal, refusing

_PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")


def check_targets(targets: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Files are compared by identity, since links and case-blind disks give one file several names."""

    def identity(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    precious = {identity(path) for path in inputs if path.exists()}
    for target in filter(Path.exists, targets):
        if not target.is_file():
            raise Refusal(f"{target}: cannot be written, as it is not a plain file")
        if identity(target) in precious:
            raise Refusal(f"{target}: writing it would overwrite an input; choose another place")


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path to write to, which replaces `target` only if all goes well."""
    with refusing(target):
        final = target.resolve()
        final.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".boxsift-", dir=final.parent) as staging:
            yield Path(staging, target.name)
            Path(staging, target.name).replace(final)


def picture_name(photo_name: str) -> str:
    return photo_name if photo_name.lower().endswith(_PICTURE_SUFFIXES) else f"{photo_name}.jpg"


def save_picture(picture: Image.Image, target: Path) -> None:
    picture.info.clear()  # a CMYK or grey profile no longer fits, and a copy should not carry the photo's location
    with staged(target) as path:
        picture.save(path, quality=90, compress_level=3)


def image_ids(names: Sequence[str]) -> tuple[list[int], bool]:
    """Each photo's numeric stem, or else its position from 1, and whether any had to give way.

    Photos that shared an id would be scored as one, so those that come second get ids past all the others.
    """
    stems = [PurePosixPath(name).stem for name in names]
    numeric = [stem.isascii() and stem.isdigit() for stem in stems]
    ids = [int(stem) if numeric[place] else place + 1 for place, stem in enumerate(stems)]
    claims = collections.defaultdict(list)
    for place in sorted(range(len(ids)), key=lambda place: not numeric[place]):
        claims[ids[place]].append(place)
    displaced = sorted(place for places in claims.values() for place in places[1:])
    for place, spare in zip(displaced, itertools.count(max(ids) + 1)):
        ids[place] = spare
    return ids, bool(displaced)


def coco_results(image_id: int, name: str, findings: Iterable[Finding], categories: Sequence[int]) -> list[Any]:
    return [
        {
            "image_id": image_id,
            "file_name": name,
            "category_id": categories[label],
            "bbox": [round(side, 3) for side in (x1, y1, x2 - x1, y2 - y1)],
            "score": round(score, 6),
        }
        for label, _, score, (x1, y1, x2, y2) in findings
    ]


@contextlib.contextmanager
def json_list(target: Path) -> Iterator[Callable[[Iterable[Any]], None]]:
    """Gives a function that adds items. They wait in a nameless file, so even a killed run leaves nothing behind."""
    with contextlib.ExitStack() as stack:
        with refusing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            spool = stack.enter_context(tempfile.TemporaryFile(dir=target.parent))

        def add(items: Iterable[Any]) -> None:
            for item in items:
                spool.write((b",\n" if spool.tell() else b"\n") + json.dumps(item).encode())

        yield add
        spool.seek(0)
        with staged(target) as path, path.open("wb") as file:
            file.write(b"[")
            shutil.copyfileobj(spool, file)
            file.write(b"\n]\n")

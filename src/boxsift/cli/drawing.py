"""Draws detections on a photo."""

import colorsys
import unicodedata
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from boxsift.cli.labels import Finding

_GOLDEN_TURN = 0.618  # hues this far apart stay distinct for neighbouring classes
_LINES_A_SIDE, _SMALLEST_TEXT = 45, 12
_CAPTIONS_AVOIDED = 100  # keeping clear of every better one would take quadratic time

Box = tuple[float, float, float, float]


def annotate(photo: Image.Image, findings: Sequence[Finding]) -> None:
    """Boxes first and captions over them, at a size that suits the photo. Better detections lie on top."""
    size = max(max(photo.size) // _LINES_A_SIDE, _SMALLEST_TEXT)
    pen, font, margin = ImageDraw.Draw(photo), ImageFont.load_default(size), size // 6
    captions: list[tuple[Box, str, Finding]] = []
    for finding in findings:
        text = f"{_drawable_name(finding)} {finding.score:.2f}"
        width, height = pen.textlength(text, font) + 2 * margin, size + 2 * margin
        taken = [place for place, _, _ in captions[:_CAPTIONS_AVOIDED]]
        captions.append((_clearest(_places(finding.box, width, height, photo.size), taken), text, finding))
    for finding in reversed(findings):
        pen.rectangle(finding.box, outline=_colour(finding.label), width=margin)
    for place, text, finding in reversed(captions):
        pen.rectangle(place, fill=_colour(finding.label))
        pen.text((place[0] + margin, (place[1] + place[3]) / 2), text, "black", font, anchor="lm")


def _places(box: Box, width: float, height: float, photo_size: tuple[int, int]) -> list[Box]:
    """Where a caption may go, best first: along the box's top or bottom edge, and always within the photo."""
    left = max(min(box[0], photo_size[0] - width), 0)
    tops = [max(min(top, photo_size[1] - height), 0) for top in (box[1] - height, box[1], box[3] - height, box[3])]
    return [(left, top, left + width, top + height) for top in tops]


def _clearest(places: list[Box], taken: list[Box]) -> Box:
    return min(places, key=lambda place: sum(_overlap(place, other) for other in taken))


def _overlap(a: Box, b: Box) -> float:
    return max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)


def _colour(label: int) -> tuple[int, ...]:
    """Light enough for black text."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.15 + label * _GOLDEN_TURN) % 1, 0.6, 1))


def _drawable_name(finding: Finding) -> str:
    """Pillow's own font has only ASCII, so accents go, and a name in another script gives way to its number."""
    name = "".join(c for c in unicodedata.normalize("NFKD", finding.name) if not unicodedata.combining(c))
    return name if name.isascii() and name.isprintable() else f"class {finding.label}"

"""What the commands print: the table and one-line errors."""

import contextlib
import sys
from collections.abc import Iterable, Iterator

from tqdm import tqdm

from boxsift.cli.labels import Finding


class Refusal(Exception):
    """Something that the user can put right."""


@contextlib.contextmanager
def refusing(subject: object) -> Iterator[None]:
    """Blames `subject` for any error. Decoders of pictures and models share no base class for a damaged file."""
    try:
        yield
    except (Refusal, ModuleNotFoundError):
        raise
    except Exception as error:
        raise Refusal(f"{subject}: {getattr(error, 'strerror', None) or str(error) or type(error).__name__}") from error


def printable(text: object) -> str:
    """Spells out control characters, so that a file's or a class's name cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def complain(message: object) -> None:
    tqdm.write(f"boxsift: {printable(' '.join(str(message).split()))}", file=sys.stderr)


def say(text: str) -> None:
    """Prints above any progress bar, in whatever the output's encoding can hold."""
    encoding = sys.stdout.encoding or "utf-8"
    tqdm.write(text.encode(encoding, "backslashreplace").decode(encoding), file=sys.stdout)


class Table:
    """Prints each photo's rows as they come, so its columns are sized from all the names beforehand."""

    def __init__(self, photos: Iterable[str], classes: Iterable[str]) -> None:
        self._photo_width = max(len(printable(name)) for name in ("photo", *photos))
        self._class_width = max(len(printable(name)) for name in ("class", *classes))
        say(self._row("photo", "class", "score", "x1", "y1", "x2", "y2"))

    def add(self, photo: str, findings: Iterable[Finding]) -> None:
        rows = [
            self._row(photo, finding.name, f"{finding.score:.3f}", *(f"{side:.0f}" for side in finding.box))
            for finding in findings
        ]
        say("\n".join(rows) or self._row(photo, "-"))

    def _row(self, photo: str, name: str, *numbers: str) -> str:
        texts = f"{printable(photo):<{self._photo_width}}  {printable(name):<{self._class_width}}"
        return (texts + "".join(f"{number:>7}" for number in numbers)).rstrip()

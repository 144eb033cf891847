"""`boxsift detect`: a model over many photos, one at a time."""

import contextlib
from pathlib import Path
from typing import Any

from tqdm import tqdm

from boxsift.cli import outputs
from boxsift.cli.detector import Detector
from boxsift.cli.drawing import annotate
from boxsift.cli.labels import category_ids, read_names
from boxsift.cli.photos import MARKER, find_photos, read_photo
from boxsift.cli.terminal import Refusal, Table, complain, refusing


def run_job(
    model: str,
    photos: tuple[Path, ...],
    head: str,
    results: Path | None,
    pictures: Path | None,
    names: Path | None,
    **options: Any,
) -> bool:
    """Whether every photo could be read. All else that may be refused is checked before the first one."""
    found = find_photos(photos)
    copies = {name: pictures / outputs.picture_name(name) for name in found} if pictures else {}
    with refusing(names):
        class_names = read_names(names) if names else None
    with refusing(model):
        path = fetch_model(model)
        detector = Detector(path, head, class_names, **{k: value for k, value in options.items() if value is not None})
        inputs = [*detector.files, *found.values(), *filter(None, [names])]
    outputs.check_targets([*copies.values(), *filter(None, [results])], inputs)
    if pictures and not pictures.is_dir():
        with refusing(pictures):
            pictures.mkdir(parents=True)
            (pictures / MARKER).touch()
    (ids, displaced), categories = outputs.image_ids(list(found)), category_ids(detector.names)
    if results and displaced:
        complain("some photos would share an image_id and were given new ones; file_name tells them apart")

    unread = 0
    with (
        outputs.json_list(results) if results else contextlib.nullcontext(lambda items: None) as add_results,
        tqdm(found, unit=" photos", leave=False, disable=None) as progress,
    ):
        table = Table(found, detector.names)
        for image_id, name in zip(ids, progress, strict=True):
            try:
                photo = read_photo(found[name])
            except Refusal as refusal:
                complain(refusal)
                unread += 1
                continue
            with refusing(model):
                findings = detector(photo)
            table.add(name, findings)
            add_results(outputs.coco_results(image_id, name, findings, categories))
            if pictures:
                annotate(photo, findings)
                outputs.save_picture(photo, copies[name])
    if unread and len(found) > 1:
        complain(f"{unread} of {len(found)} photos could not be read")
    return not unread


def fetch_model(model: str) -> Path:
    """A local file as it is, or one from Hugging Face by way of that hub's own cache."""
    if not model.startswith(("hf://", "https://")):
        return Path(model)
    import huggingface_hub

    place = huggingface_hub.parse_hf_uri(model)
    if not place.path_in_repo:
        raise ValueError("name a file in the repository, as in hf://OWNER/REPO/model.onnx")
    return Path(
        huggingface_hub.hf_hub_download(place.id, place.path_in_repo, repo_type=place.type, revision=place.revision)
    )

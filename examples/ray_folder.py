"""`boxsift detect` over a large folder, spread over a Ray cluster. Needs `ray[data]` and boxsift's `cli` extra.

    python examples/ray_folder.py MODEL.onnx PHOTOS RESULTS --head yolox --workers 2

Every machine must see all three paths. RESULTS becomes a folder of JSON Lines files, one COCO result a line.
Ray starts a local cluster unless RAY_ADDRESS names another.
"""

import argparse
from pathlib import Path

import ray

from boxsift.cli.families import FAMILIES
from boxsift.cli.labels import category_ids
from boxsift.cli.outputs import coco_results, image_ids
from boxsift.cli.photos import find_photos, read_photo
from boxsift.cli.terminal import Refusal, complain

PHOTOS_A_BLOCK = 64


class Worker:
    """Loads the model once. On each machine the first worker compiles boxsift's kernels into that machine's cache."""

    def __init__(self, model, head):
        from boxsift.cli.detector import Detector  # ONNX Runtime is needed on the workers alone

        self.detector = Detector(model, head, threads=1)  # Ray gives each worker one core
        self.categories = category_ids(self.detector.names)

    def __call__(self, row):
        try:
            photo = read_photo(Path(row["path"]))
        except Refusal as refusal:
            complain(refusal)
            return []
        return coco_results(row["id"], row["name"], self.detector(photo), self.categories)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "photos", "results"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--head", required=True, choices=FAMILIES)
    parser.add_argument("--workers", type=int, default=2)
    job = parser.parse_args()
    if job.results.exists():
        parser.error(f"{job.results} exists, and its results would be mixed with the new ones")

    photos = find_photos([job.photos])
    ids, _ = image_ids(list(photos))
    rows = [{"id": id_, "name": name, "path": str(photos[name])} for id_, name in zip(ids, photos, strict=True)]
    ray.init(runtime_env={"env_vars": {"ORT_DISABLE_TELEMETRY": "1"}})
    work = ray.data.from_items(rows, override_num_blocks=job.workers + len(rows) // PHOTOS_A_BLOCK)
    workers = ray.data.ActorPoolStrategy(size=job.workers, max_tasks_in_flight_per_actor=1)
    results = work.flat_map(Worker, fn_constructor_args=(job.model, job.head), compute=workers)
    results.materialize().write_json(str(job.results))  # the workers go first, as they may hold every core

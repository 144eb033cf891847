import json
import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from PIL import Image

import toy_models
from boxsift.cli import commands, families, labels, outputs, photos

RED_CELL = [128, 64, 64, 64]  # COCO's x, y, width and height, in a photo of twice the toy models' size


def photo(colour="red"):
    picture = Image.new("RGB", (256, 128))
    picture.paste(colour, (128, 64, 192, 128))
    return picture


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(toy_models.make("yolov8"), "model.onnx")
    Path("in").mkdir()
    photo().save("in/a.png")


@pytest.fixture
def boxsift(capfd):
    def run(*arguments):
        try:
            commands.run([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        out, err = capfd.readouterr()
        return SimpleNamespace(status=status, out=out, errors=err.splitlines())

    return run


@pytest.fixture
def detect(boxsift):
    def run(*arguments, model="model.onnx", head="yolov8"):
        ran = boxsift("detect", model, "--head", head, "--json", "results.json", *arguments)
        ran.results = json.loads(Path("results.json").read_text()) if Path("results.json").exists() else None
        return ran

    return run


def found(ran):
    assert (ran.status, ran.errors) == (0, [])
    return [(result["category_id"], result["bbox"]) for result in ran.results]


def assert_refused(ran, message):
    assert ran.status != 0
    assert len(ran.errors) == 1
    assert re.search(message, ran.errors[0]), ran.errors[0]


def test_demo(boxsift):
    ran = boxsift("demo")
    assert re.search(r"coffee.jpg +cup +0\.89\d +162 +16 +421 +297\n.*dining table", ran.out)
    assert re.search(r"2 detections in \d+ microseconds", ran.out)
    edge = np.asarray(Image.open("boxsift-demo.jpg"))[100:200, 160:165].mean(0).max(0)
    assert edge[2] > 180  # the cup's box is light blue, and the table behind it has little blue
    assert_refused(boxsift("demo", "--output", "demo.txt"), "demo.txt: unknown file extension")


def test_info(boxsift, monkeypatch):
    monkeypatch.setenv("BOXSIFT_CACHE_DIR", "kernels")
    ran = boxsift("info")
    assert f"numpy {np.__version__}" in ran.out
    assert "kernels (0 kernels" in ran.out


def test_compile(boxsift, monkeypatch):
    monkeypatch.setenv("BOXSIFT_CACHE_DIR", "in")
    assert_refused(boxsift("compile", "--arch", "hopper"), "hopper")
    monkeypatch.setattr("boxsift.cuda.compile_all", lambda arch: Path(f"in/kernel-{arch}-0").touch())
    assert boxsift("compile", "--arch", "sm_75", "--arch", "sm_90").status == 0
    assert sorted(map(str, Path("in").glob("kernel*"))) == ["in/kernel-sm_75-0", "in/kernel-sm_90-0"]


def test_a_missing_extra_is_named():
    code = "import runpy, sys; sys.modules['click'] = None; runpy.run_module('boxsift', run_name='__main__')"
    ran = subprocess.run([sys.executable, "-c", code, "demo"], capture_output=True, text=True)
    assert ran.returncode == 1
    assert re.fullmatch(r'boxsift: .* needs click; run `pip install "\.\[cli\]"`.*\n', ran.stderr)


@pytest.mark.parametrize("kind", sorted(toy_models.HEADS.keys() - {"final"}))
def test_each_family_gets_its_own_preprocessing(detect, kind):
    onnx.save(toy_models.make(kind, names="{0: 'red', 1: 'green', 2: 'blue'}"), "model.onnx")
    head = toy_models.HEADS[kind]
    square = Image.new("RGB", (128, 128))
    square.paste("red", (64, 64, 128, 128))
    square.save("in/b.png")
    ran = detect("in", head=head)
    assert found(ran) == [(0, RED_CELL), (0, [64, 64, 64, 64])]
    assert ran.results[0] == {"image_id": 1, "file_name": "a.png", "category_id": 0, "bbox": RED_CELL, "score": 1}
    assert ran.out.splitlines()[1].split() == ["a.png", "red", "1.000", "128", "64", "192", "128"]


@pytest.mark.parametrize("kind", ["yolox", "efficient", "batched"])
def test_options_reach_heads_and_plugins(detect, kind):
    onnx.save(toy_models.make(kind), "model.onnx")
    photo((255, 204, 0)).save("in/a.png")  # scores of 1 and 0.5
    head = toy_models.HEADS[kind]
    assert len(found(detect("in", head=head))) == (1 if kind == "yolox" else 2)
    assert found(detect("in", "--max-detections", 1, "--iou-threshold", 1, head=head)) == [(0, RED_CELL)]
    photo((204, 0, 0)).save("in/a.png")
    assert found(detect("in", "--score-threshold", 0.6, head=head)) == []


def test_open_sizes_and_fixed_batches(detect):
    onnx.save(toy_models.make("yolov8", "B, 3, H, W", imgsz="[64, 128]"), "model.onnx")
    assert found(detect("in")) == [(0, RED_CELL)]
    onnx.save(toy_models.make("yolov8", "2, 3, H, W", batch=2), "model.onnx")
    assert found(detect("in", "--size", 64, 128)) == [(0, RED_CELL)]


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@pytest.mark.parametrize(
    ("name", "picture", "options"),
    [
        ("turned.jpg", photo().transpose(Image.Transpose.ROTATE_90), {"exif": exif(6)}),
        ("mirrored.webp", photo().transpose(Image.Transpose.FLIP_LEFT_RIGHT), {"exif": exif(2)}),
        ("turned.tif", photo().transpose(Image.Transpose.ROTATE_270), {"exif": exif(8)}),
        ("print.jpeg", photo().convert("CMYK"), {}),
        ("palette.gif", photo().convert("P"), {}),
        ("alpha.png", photo().convert("RGBA"), {}),
        ("IMG_0001.JPG", photo(), {}),
        ("été à Köln [bold].bmp", photo(), {}),
        ("misnamed.jpg", photo(), {"format": "PNG"}),
    ],
)
def test_photos_as_people_have_them(detect, name, picture, options):
    Path("in/a.png").unlink()
    picture.save(f"in/{name}", **options)
    ran = detect("in", "--pictures", "out")
    assert found(ran) == [(0, RED_CELL)]
    assert ran.results[0]["file_name"] == name
    assert name in ran.out
    (copy,) = Path("out").glob("[!.]*")
    assert photos.read_photo(copy).size == (256, 128)
    assert photos.read_photo(copy).getpixel((160, 127))[1] > 100  # the box's lower edge, drawn over pure red


@pytest.mark.parametrize(
    ("name", "picture", "colour"),
    [
        ("grey.png", Image.new("L", (4, 4), 100), (100, 100, 100)),
        ("deep.png", Image.new("I;16", (4, 4), 100 * 257), (100, 100, 100)),
        ("deep.tif", Image.new("I;16B", (4, 4), 100 * 257), (100, 100, 100)),
        ("deep.pgm", Image.new("I;16", (4, 4), 100 * 257), (100, 100, 100)),
        ("clear.png", Image.new("RGBA", (4, 4), (0, 255, 0, 0)), (255, 255, 255)),
        ("half.png", Image.new("LA", (4, 4), (0, 51)), (204, 204, 204)),
        ("bits.png", Image.new("1", (4, 4), 1), (255, 255, 255)),
    ],
)
def test_pixels_are_what_a_viewer_shows(name, picture, colour):
    picture.save(name)
    assert photos.read_photo(Path(name)).getpixel((0, 0)) == colour


@pytest.mark.parametrize("size", [(427, 640), (1280, 960), (3000, 4001), (33, 50), (1, 9)])
def test_the_resize_is_opencvs(size):
    cv2 = pytest.importorskip("cv2")
    picture = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    pixels, letterbox = families.to_input(picture, (640, 640), families.FAMILIES["yolov8"])
    resized = cv2.resize(picture, letterbox.resized_size[::-1])
    padded = cv2.copyMakeBorder(resized, *letterbox.padding, cv2.BORDER_CONSTANT, value=(114, 114, 114))
    difference = np.abs(pixels[0].transpose(1, 2, 0) * 255 - padded)
    assert difference.max() < 1.001  # OpenCV's own builds differ by as much
    assert difference.mean() < 0.2


def test_the_same_name_in_two_folders(detect):
    Path("in/deeper").mkdir()
    photo("blue").save("in/deeper/a.png")
    Path("in/._a.png").write_bytes(b"a Mac's notes")
    for _ in range(2):  # the second run must not take the copies for photos
        ran = detect("in", "in/a.png", "--pictures", "in/out")
        assert found(ran) == [(0, RED_CELL), (2, RED_CELL)]
        assert [(r["image_id"], r["file_name"]) for r in ran.results] == [(1, "a.png"), (2, "deeper/a.png")]
    assert Image.open("in/out/deeper/a.png").getpixel((160, 100)) == (0, 0, 255)


def test_image_ids():
    assert outputs.image_ids(["000139.jpg", "x.jpg", "a/².jpg"]) == ([139, 2, 3], False)
    assert outputs.image_ids(["x.jpg", "a/1.jpg", "b/1.jpg", "7.jpg"]) == ([8, 1, 9, 7], True)


def test_coco_ids_follow_the_names():
    ids = dict(zip(labels.COCO_NAMES, labels.category_ids(labels.COCO_NAMES), strict=True))
    assert [ids[name] for name in ("person", "stop sign", "dining table", "toilet", "toothbrush")] == [
        1,
        13,
        67,
        70,
        90,
    ]
    darknet = [{"tv": "tvmonitor", "potted plant": "pottedplant"}.get(name, name) for name in labels.COCO_NAMES]
    assert labels.category_ids(darknet[::-1]) == list(ids.values())[::-1]
    assert labels.category_ids(["cat", "dog"]) == [0, 1]


@pytest.mark.parametrize("text", ["rosé\nb\nc", "\ufeffrosé\r\nb\r\nc\r\n", "rosé \nb\nc\n\n \n"])
def test_name_files(detect, text):
    Path("names.txt").write_bytes(text.encode())
    assert detect("in", "--names", "names.txt").out.splitlines()[1].split()[:3] == ["a.png", "rosé", "1.000"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\nb", "3 classes, but there are 2 names"),
        (b"a\n\nc", "line 2 is blank"),
        (b"\xe9\nb\nc", "names.txt.*utf-8"),
    ],
)
def test_bad_name_files(detect, content, message):
    Path("names.txt").write_bytes(content)
    assert_refused(detect("in", "--names", "names.txt"), message)


def test_names_cannot_steer_the_terminal(detect):
    onnx.save(toy_models.make("yolov8", names=repr(["\x1b[2J\n", "b", "c"])), "model.onnx")
    assert r"a.png  \x1b[2J\n  1.000" in detect("in", "--pictures", "out").out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a picture"),
        (b"P5 64 64 255 \0", "truncated|not large enough"),
        (b"P5 16000 16000 255 ", "larger than the limit of 250,000,000 pixels"),
        (b"P5 90000 90000 255 ", "larger than the limit"),
    ],
)
def test_an_unreadable_photo_spares_the_others(detect, content, message):
    Path("in/0.pgm").write_bytes(content)
    ran = detect("in")
    assert (ran.status, [result["file_name"] for result in ran.results]) == (1, ["a.png"])
    assert ran.errors[1:] == ["boxsift: 1 of 2 photos could not be read"]
    assert_refused(detect("in/0.pgm"), f"0.pgm: .*({message})")


@pytest.mark.parametrize(
    ("kind", "head", "message"),
    [
        ("yolox", "yolov5", "not what --head yolov5 expects; try --head yolox$"),
        ("yolox", "yolov8", "try --head yolox$"),
        ("yolov8", "yolov5", "try --head yolov8$"),
        ("yolov8", "yolox", "try --head yolov8$"),
        ("yolov5", "yolox", "try --head yolov5$"),
        ("yolov5", "yolov8", "try --head yolov5$"),
        ("yolov8", "yolo", "'yolo' is not one of"),
        ("final", "yolov5", "final detections already"),
        ("masks", "yolov8", "give --names"),
    ],
)
def test_a_wrong_head(detect, kind, head, message):
    onnx.save(toy_models.make(kind), "model.onnx")
    ran = detect("in", head=head)
    assert_refused(ran, message)
    assert ran.results is None


def test_broken_models_and_missing_files(detect):
    whole = Path("model.onnx").read_bytes()
    for content in (b"", whole[:200], b"version https://git-lfs", whole.replace(b"Relu", b"Mish")):
        Path("broken.onnx").write_bytes(content)
        assert_refused(detect("in", model="broken.onnx"), "^boxsift: broken.onnx: ")
    assert_refused(detect("in", model="absent.onnx"), "absent.onnx: No such file")
    assert_refused(detect("absent.jpg"), "absent.jpg: No such file")
    assert_refused(detect("in", "--size", 32, 32), "fixed at 64 x 128")
    Path("empty").mkdir()
    assert_refused(detect("empty"), "no photos in empty")


@pytest.mark.parametrize(
    "target",
    [
        "--pictures in",
        "--pictures link",
        *(f"--json {name}" for name in ("in/a.png", "model.onnx", "weights", "names")),
    ],
)
def test_no_input_is_overwritten(detect, target):
    model = toy_models.make("yolov8")
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=100)
    Path("names").write_text("a\nb\nc")
    os.symlink("in", "link")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert_refused(detect("in", "--names", "names", *target.split()), "would overwrite an input")
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_the_old_results(stop):
    Path("results.json").write_text("[]")
    os.mkfifo("slow.png")  # holds the run up after its first photo
    job = ["detect", "model.onnx", "in", "slow.png", "--head", "yolov8", "--json", "results.json"]
    with subprocess.Popen(
        [sys.executable, "-m", "boxsift", *job],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
    ) as process:
        with open("slow.png", "wb"):
            process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    assert Path("results.json").read_text() == "[]"
    assert sorted(os.listdir()) == ["in", "model.onnx", "results.json", "slow.png"]


def test_a_model_from_hugging_face(detect, monkeypatch):
    pytest.importorskip("huggingface_hub", "2")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "hub")
    repository, commit = Path("hub/models--owner--toy"), "1" * 40
    for folder in ("refs", f"snapshots/{commit}/onnx"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/v2").write_text(commit)
    Path("model.onnx").rename(repository / f"snapshots/{commit}/onnx/model.onnx")
    for address in ("hf://owner/toy@v2/onnx/model.onnx", "https://huggingface.co/owner/toy/blob/v2/onnx/model.onnx"):
        assert found(detect("in", model=address)) == [(0, RED_CELL)]
    assert_refused(detect("in", model="hf://owner/toy/absent.onnx"), "absent.onnx")
    assert_refused(detect("in", model="hf://owner/toy"), "name a file")


def test_the_ray_examples_worker_does_the_same_job(detect, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace())  # the worker itself needs nothing of Ray's
    worker = runpy.run_path(str(Path(__file__).parents[1] / "examples/ray_folder.py"))["Worker"](
        Path("model.onnx"), "yolov8"
    )
    assert worker({"id": 1, "name": "a.png", "path": "in/a.png"}) == detect("in").results != []
    assert worker({"id": 2, "name": "b.png", "path": "in/b.png"}) == []

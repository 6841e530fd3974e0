"""Each page's blocks run in order, as a reader would run them, on few images and for a few steps."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import uvicorn
from helpers import TINY_FIELDS, write_class_folders
from matplotlib import pyplot
from PIL import Image

import partwhole
from partwhole.data import sources
from partwhole.data.dataset import DataSet
from partwhole.data.synthetic import figures, scene_sets
from partwhole.models import MODELS
from partwhole.models.inspector import Inspector
from partwhole.nn import routing
from partwhole.training import checkpoint_manager, session
from partwhole.training.budget import StepBudget

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text("utf-8"))
]
# These reference pages speak of the reader's own folders. Every other page starts in an empty one.
NEED_PHOTOS = {"data", "models", "photographs", "python", "training"}
PHOTO_GLOM = ROOT / "tests/stored/version-2/photo-glom"  # stands in for glom-photos, whose backbone is a download


def shortened(code, backbone):
    """A block with two steps in its loops, few generated images, and no download."""
    code = re.sub(r"^steps = \d+", "steps = 2", code, flags=re.MULTILINE)
    code = re.sub(r"\b(make_\w+)\(\d{4,}", r"\1(100", code)
    return code.replace("facebook/dinov2-small", backbone).replace("glom-photos", PHOTO_GLOM.as_posix())


@pytest.fixture
def small(monkeypatch, made_up_mnist, sketches):
    scenes = scene_sets.with_masks(scene_sets.make_glyph_scenes(12))
    monkeypatch.setitem(
        sources._OPENERS, "glyph-scenes", lambda splits: DataSet("glyph-scenes", (), train=scenes, test=scenes)
    )
    monkeypatch.setattr(figures, "_COUNTS_AND_SEEDS", {"train": (40, 1), "test": (10, 2)})
    monkeypatch.setattr(session, "_budget", lambda *arguments: StepBudget(2))
    # The `run` fixture covers the other pictures.
    monkeypatch.setattr(
        checkpoint_manager,
        "draw_run",
        lambda folder, model, *rest: Image.new("L", model.config.image_shape[:0:-1]).save(folder / "example.png"),
    )
    monkeypatch.setattr(uvicorn.Server, "run", lambda *arguments, **options: None)
    monkeypatch.setattr("webbrowser.open", lambda address: None)
    pyplot.switch_backend("agg")  # opens no window
    monkeypatch.setattr(routing, "_RULES", dict(routing._RULES))
    built_in = set(MODELS)
    yield
    pyplot.close("all")
    for name in MODELS.keys() - built_in:
        del MODELS[name]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_run(page, cli, small, backbone, monkeypatch):
    if page.stem in NEED_PHOTOS:
        for folder in ("photos", "new", "new-photos"):
            write_class_folders(Path(folder), (4, 4), size=(20, 20))
    if page.stem == "explorer":
        for name in ("mine", "cnn"):
            partwhole.save(partwhole.load("mnist"), f"runs/{name}")
        Path("photos").mkdir(exist_ok=True)
    monkeypatch.setattr(
        Inspector, "default_config", lambda *arguments: TINY_FIELDS["inspector"] | {"backbone": backbone}
    )
    names = {"__name__": __name__}
    for language, block in BLOCK.findall(page.read_text("utf-8")):
        code = shortened(block, backbone)
        if language == "python":
            exec(compile(code, page.name, "exec", dont_inherit=True), names)
            continue
        for command in re.findall(r"^partwhole (.*)", code, re.MULTILINE):
            outcome = cli(*shlex.split(command, comments=True))
            assert outcome.status == 0, (command, outcome.err)
    if page.stem == "classify":
        assert_prepares_as_training_did(names["preprocess"], partwhole.load("runs/mine"))


def assert_prepares_as_training_did(preprocess, model):
    for width in (*range(50, 70), 200):
        Image.radial_gradient("L").resize((width, 47)).save("photo.png")
        assert abs(preprocess("photo.png") - model.read("photo.png").numpy()).max() < 2.5 / 255, width


def test_the_manual_builds_and_its_links_lead_somewhere(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path], cwd=ROOT, check=True)
    for path, heading in re.findall(r"\]\(([\w/.-]+)(?:#([\w-]+))?\)", (ROOT / "README.md").read_text("utf-8")):
        assert (ROOT / path).exists(), path
        folder = tmp_path if path == "docs/index.md" else tmp_path / Path(path).stem
        assert not heading or f'id="{heading}"' in (folder / "index.html").read_text("utf-8")

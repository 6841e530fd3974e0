import contextlib
import dataclasses
import shutil
import threading
import warnings

import numpy as np
import pytest
import torch
from browsing import Explorer
from helpers import TINY, TINY_FIELDS, WITH_BACKBONE, shaken, write_class_folders
from PIL import Image

import partwhole
from partwhole.explorer import runs as served
from partwhole.explorer import server
from partwhole.explorer.uploads import Uploads
from partwhole.training import checkpoint_manager

MARKUP = "<img src=x onerror=alert(1)>"
LONG = "a very long name that many classes share, of kind"


@pytest.fixture(scope="session")
def runs(tmp_path_factory, run, backbone, pixel_backbone, boards):
    """Their folders by name, with an untrained run of each model under that model's name."""
    folder, options = tmp_path_factory.mktemp("explored"), {"device": "cpu", "quiet": True}
    # One class of `marked` is named in markup, and holds an image of another.
    write_class_folders(folder / "data/train", names=("level", "upright", MARKUP))
    write_class_folders(folder / "data/test", (3, 3, 3), 50, names=("level", "upright", MARKUP))
    (folder / "data/test/level/0.png").rename(folder / "data/test" / MARKUP / "<b>odd.png")
    random, rows = np.random.default_rng(0), ["path,labels"]
    for kind in range(50):
        for split in ("train", "test"):
            (path := folder / f"colours/{split}/{LONG} {kind}/0.png").parent.mkdir(parents=True)
            Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8)).save(path)
        rows.append(f'"{path}",{"red" if kind % 2 else "green"}{";round" * (kind % 3 == 0)}')
    (folder / "tags.csv").write_text("\n".join(rows))
    tiny = {"epochs": 1, "model_options": TINY, **options}
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(checkpoint_manager, "draw_run", lambda *arguments: None)
        partwhole.train(
            folder / "data", model="cnn", out=folder / "marked", epochs=15, batch_size=12, size=20, **options
        )
        partwhole.train(folder / "colours", out=folder / "fifty", validation=0, **tiny)
        partwhole.train(folder / "tags.csv", out=folder / "tagged", validation=0.3, **tiny)
        fields = {"backbone": pixel_backbone, "model_options": {"patches": 150, "layers": [-1], "memory": 600}}
        partwhole.train(boards, model="inspector", out=folder / "inspector", **fields, **options)
    for name in sorted(TINY_FIELDS.keys() - {"inspector"}):
        torch.manual_seed(0)
        fields = TINY_FIELDS[name] | ({"backbone": backbone} if name in WITH_BACKBONE else {})
        if name == "photo-glom":  # so that it finds several islands
            fields |= {"backbone": pixel_backbone, "columns": 100}
        model = partwhole.create_model(name, image_shape=(3 if name == "photo-glom" else 1, 20, 20), **fields)
        partwhole.save(model if name == "photo-glom" else shaken(model, 0.5), folder / name)
    digits = partwhole.load("mnist")
    partwhole.save(digits, folder / "a run whose name is long, on black")
    digits.preprocessing = dataclasses.replace(digits.preprocessing, background="light")
    partwhole.save(digits, folder / "a run whose name is long, on white")
    return {path.parent.name: str(path.parent) for path in sorted(folder.glob("*/config.json"))} | {
        "bars": str(run.folder)
    }


@pytest.fixture(scope="session")
def serving():
    """A context manager for a server of some runs, which gives its port. MNIST counts as not downloaded."""

    @contextlib.contextmanager
    def serve(names, port=0, data=None):
        with server.listening(port) as listener, pytest.MonkeyPatch.context() as patch:
            patch.setattr(served, "needs_download", lambda source: "mnist" in source.split("-"))
            application = server.create_server(names, "cpu", data)
            thread = threading.Thread(target=application.run, args=([listener],), daemon=True)
            thread.start()
            try:
                yield listener.getsockname()[1]
            finally:
                application.should_exit = True
                thread.join(10)

    return serve


@pytest.fixture(scope="module")  # other modules' made-up clocks would stall its event loop
def port(runs, serving):
    with serving(list(runs.values())) as port:
        yield port


@pytest.fixture(scope="session")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the explorer's browser tests need Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def explorer(browser, port, runs, monkeypatch):
    """The test fails if the page throws, or asks anything of another host."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 1100}, has_touch=True), []
    # The server outlives the test, and files that other tests dropped would shift the gallery.
    listing, earlier = Uploads.listing, page.request.get(f"http://127.0.0.1:{port}/api/runs").json()["files"]
    monkeypatch.setattr(Uploads, "listing", lambda self: [each for each in listing(self) if each not in earlier])
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
    yield Explorer(page, f"http://127.0.0.1:{port}/", runs)
    page.close()
    assert not faults

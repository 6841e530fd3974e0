import shutil
import threading

import pytest
from helpers import TINY_FIELDS, shaken, write_class_folders

import partwhole
from partwhole.explorer import server

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="session")
def runs(tmp_path_factory, run):
    """By name. One class of `marked` is named in markup, and holds an image of another."""
    folder = tmp_path_factory.mktemp("explored")
    write_class_folders(folder / "data/train", names=("level", "upright", MARKUP))
    write_class_folders(folder / "data/test", (3, 3, 3), 50, names=("level", "upright", MARKUP))
    (folder / "data/test/level/0.png").rename(folder / "data/test" / MARKUP / "<b>odd.png")
    options = {"device": "cpu", "quiet": True, "size": 20}
    partwhole.train(folder / "data", model="cnn", out=folder / "marked", epochs=15, batch_size=12, **options)
    for name in ("transforming-autoencoder", "matrix"):
        model = partwhole.create_model(name, image_shape=(1, 20, 20), **TINY_FIELDS[name])
        partwhole.save(shaken(model, 0.5), folder / name)
    return {name: str(folder / name) for name in ("marked", "transforming-autoencoder", "matrix")} | {
        "bars": str(run.folder)
    }


@pytest.fixture(scope="module")  # other modules' made-up clocks would stall its event loop
def port(runs):
    with server.listening(0) as listener:
        serving = server.create_server(list(runs.values()), "cpu")
        thread = threading.Thread(target=serving.run, args=([listener],), daemon=True)
        thread.start()
        yield listener.getsockname()[1]
        serving.should_exit = True
        thread.join(10)


@pytest.fixture(scope="session")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the explorer's browser tests need Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])

import pytest
from helpers import write_class_folders
from PIL import Image

from partwhole.data import open_data
from partwhole.data.readers import own_outputs
from partwhole.data.readers.files import find_images, is_drawn
from partwhole.drawing.encoding import encode_gif, encode_png
from partwhole.errors import InputError

IMAGE = Image.radial_gradient("L").convert("RGB")
PNG, GIF = encode_png(IMAGE), encode_gif([IMAGE, IMAGE.point(lambda value: 255 - value)], [1, 1])
RUN = {"config.json": b"{}", "model.safetensors": b"", "metrics.jsonl": b"", "README.md": b"", "curves.png": b""}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    "files",
    [
        {"pics/a.png": PNG, "pics/b.gif": GIF},
        {"level/turned.png": PNG, "loose.PNG": PNG},
        {"pics/a.parse.png": b"", "pics/a.settling.gif": b""},
        {"study/deep/chart.png": PNG, "study/results.json": b""},
        {f"runs/a/{name}": content for name, content in RUN.items()},
        {"run/.lock": b""},
        {f"level/{name}": content for name, content in (RUN | {"config.json": b'{"classes": ["level"]}'}).items()},
        RUN | {"backbone/config.json": b"", "backbone/model.safetensors": b"", "tensorboard/events.out.1": b""},
    ],
    ids=[
        "own folder",
        "in a class",
        "unmarked",
        "study",
        "run inside",
        "run just begun",
        "run is a class",
        "run is the data",
    ],
)
def test_output_inside_the_data_changes_nothing(tmp_path, files, labelled):
    before = open_data(write_class_folders(tmp_path, (2, 2)), labelled=labelled)
    write(tmp_path, files)
    after = open_data(tmp_path, labelled=labelled)
    assert (after.classes, after.train.names, after.notes) == (before.classes, before.train.names, ())
    assert list(map(str, find_images([tmp_path]))) == before.train.names


def test_a_drawn_picture_is_read_only_when_it_is_named(tmp_path):
    write(tmp_path, {"example.png": PNG})
    assert find_images([tmp_path / "example.png"]) == [tmp_path / "example.png"]
    with pytest.raises(InputError, match="but those that partwhole drew"):
        find_images([tmp_path])


def test_other_files_are_not_drawn(tmp_path):
    IMAGE.save(tmp_path / "example.png")
    assert not any(map(is_drawn, (tmp_path / "example.png", tmp_path / "gone.png", tmp_path)))
    assert find_images([tmp_path]) == [tmp_path / "example.png"]


def test_a_long_series_is_not_opened_file_by_file(tmp_path, monkeypatch):
    write(tmp_path, {f"scan{k}.png": b"" for k in range(300)} | {f"scan{k}-turned.png": PNG for k in range(300)})
    opened = []
    monkeypatch.setattr(own_outputs, "is_drawn", lambda path: opened.append(path) or is_drawn(path))
    assert {path.name for path in find_images([tmp_path])} == {f"scan{k}.png" for k in range(300)}
    assert sum("turned" not in path for path in opened) == 2

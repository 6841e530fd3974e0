"""What commands write: each picture belongs to one input, is marked, and destroys nothing."""

import io
from pathlib import Path

import pytest
import torch
from helpers import bar_image
from PIL import Image

import partwhole
from partwhole.data import make_glyph_scenes
from partwhole.drawing.sheets import plain
from partwhole.storage.outputs import OutputFolder, write_picture
from partwhole.tasks.parse import pictures

BLACK, WHITE = (plain(torch.full((1, 2, 2), value)) for value in (0.0, 1.0))


def save_bar(name, label=0):
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(bar_image(label, 1)).save(name)
    return Path(name)


def names_for(folder, *inputs):
    outputs = OutputFolder(folder, map(Path, inputs), ["p.png"])
    return [outputs.write(path, {"p.png": BLACK})[0].name.removesuffix(".p.png") for path in outputs.inputs]


@pytest.mark.filterwarnings("ignore:.* is drawn as")
@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("a/x.png b/x.png b/x-2.png", "x x-3 x-2"),
        ("x.png x.jpg X.bmp X-2.png x-3.png", "x x-4 X-5 X-2 x-3"),
        ("a/x.png b/x.png a/x-2.png b/x-2.png", "x x-3 x-2 x-2-2"),
        ("é.png e\u0301.png", "é e\u0301-2"),
        ("x.png x.png", "x x"),
    ],
)
def test_no_picture_takes_another_inputs_name(tmp_path, inputs, expected):
    assert names_for(tmp_path, *inputs.split()) == expected.split()


@pytest.mark.filterwarnings("ignore:.* is drawn as")
@pytest.mark.parametrize("stem", ["x" * 250, "猫" * 83])
def test_names_at_the_limit_are_shortened_and_stay_distinct(tmp_path, stem):
    names = names_for(tmp_path, f"{stem}1.png", f"{stem}2.png", f"other/{stem}1.png")
    assert len(set(names)) == len(list(tmp_path.iterdir())) == 3
    assert all(name.startswith(stem[:80]) for name in names)


def test_parse_says_which_picture_is_whose(cli, run):
    long = "n" * 240
    inputs = [save_bar(name) for name in ("a/x.png", "b/x.png", "b/x-2.png", f"{long}.png")]
    outcome = cli("parse", run.folder, *inputs, "--json", "--out", "out")
    expected = [Path("out", f"{stem}.parse.png") for stem in ("x", "x-3", "x-2", long)]
    assert [Path(*line["pictures"]) for line in outcome.json_lines()] == expected
    assert set(Path("out").iterdir()) == set(expected)
    assert f"Warning: {inputs[1]} is drawn as {expected[1]}" in outcome.err and outcome.err.count("Warning") == 1


@pytest.mark.parametrize("is_linked", [False, True])
def test_an_input_is_never_replaced(tmp_path, is_linked):
    photo = save_bar(tmp_path / "X.p.png")
    content, link = photo.read_bytes(), tmp_path / "link.png"
    link.symlink_to(photo)
    with pytest.warns(UserWarning, match="drawn as"):
        assert names_for(tmp_path, "X.png", link if is_linked else photo) == ["X-2", "link" if is_linked else "X.p"]
    assert photo.read_bytes() == content


@pytest.mark.filterwarnings("error")
def test_a_second_run_over_a_wildcard_skips_the_first_ones_pictures(tmp_path):
    save_bar(tmp_path / "x.png")
    assert [names_for(tmp_path, *tmp_path.glob("*.png")) for _ in range(2)] == [["x"], ["x"]]


def test_replacing_another_picture_is_announced(cli, run):
    first, second = save_bar("a/x.png", 0), save_bar("b/x.png", 1)
    outcomes = [cli("parse", run.folder, image, "--out", "out") for image in (first, first, second)]
    assert [(each.status, "x.parse.png was replaced" in each.err) for each in outcomes] == [(0, 0), (0, 0), (0, 1)]
    assert list(Path("out").iterdir()) == [Path("out", "x.parse.png")]


def test_a_users_file_is_kept(tmp_path):
    path = tmp_path / "confusion.png"
    for content, backup in ((b"first", "confusion.png.bak"), (b"second", "confusion.png-2.bak")):
        path.write_bytes(content)
        with pytest.warns(UserWarning, match=backup):
            write_picture(path, WHITE)
    kept = {each.name: each.read_bytes() for each in tmp_path.iterdir()}
    assert kept == {"confusion.png": WHITE, "confusion.png.bak": b"first", "confusion.png-2.bak": b"second"}


def test_evaluate_keeps_a_users_file(cli, run):
    content = save_bar("out/mistakes.png").read_bytes()
    assert "mistakes.png.bak" in cli("evaluate", run.folder, "--out", "out").err
    assert Path("out/mistakes.png.bak").read_bytes() == content


def test_every_picture_of_a_run_is_marked(run):
    marks = {path.name: Image.open(path).info.get("Software") for path in run.folder.glob("*.png")}
    assert {"example.png", "curves.png", "parse.png"} <= set(marks) and set(marks.values()) == {"partwhole"}


def test_a_long_settling_is_sampled_and_shows_the_true_states(monkeypatch, sketches):
    model, image = partwhole.load("glom-glyphs"), make_glyph_scenes(1).images[0] / 255
    monkeypatch.setattr(pictures, "_MAX_FRAMES", 3)
    tree = model.parse(image, steps=9)
    drawn = Image.open(io.BytesIO(pictures.parse_pictures(model, image, tree, 9)["settling.gif"]))
    assert (drawn.n_frames, drawn.info["comment"], pictures._shown_steps(9)) == (3, b"partwhole", [1, 3, 9])
    with torch.no_grad():
        expected = model.settle(image[None], steps=9, history=True).history[[0, 2, 8], 0]
        states = torch.stack(list(pictures._states_after(model, image, [1, 3, 9])))
    torch.testing.assert_close(states, expected, atol=1e-4, rtol=0)

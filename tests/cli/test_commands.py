import csv
import json
import platform
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import bar_image, noisy_bar, write_class_folders
from PIL import Image


@pytest.fixture
def images(tmp_path):
    """One image of each class. Two share a name, and two are not of the model's size."""
    folder = tmp_path / "my images"
    (folder / "deep").mkdir(parents=True)
    for label, (name, size) in enumerate((("a.png", 20), ("b [red].PNG", 60), ("deep/a.bmp", 40))):
        Image.fromarray(bar_image(label, 1)).resize((size, size), Image.Resampling.NEAREST).save(folder / name)
    return folder


def test_train_reports_on_standard_error_and_prints_the_folder(cli, bars, tmp_path):
    outcome = cli("train", bars, "--epochs", 1, "--out", "r", "--set", "iterations=1", "--set", "stages=[[8]]")
    assert (outcome.status, outcome.out) == (0, "r\n")
    assert "135 train, 15 validation (held out), 30 test" in outcome.err
    assert "Epoch 1: train loss" in outcome.err
    stored = json.loads((tmp_path / "r/config.json").read_text())["model_config"]
    assert (stored["iterations"], stored["stages"]) == (1, [[8]])


def test_a_terminal_gets_a_bar_with_loss_accuracy_and_time_left(cli, bars, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    err = cli("train", bars, "--epochs", 1, "--set", "stages=[[8]]").err
    assert all(text in err for text in ("━", "100%  epoch 1  loss", "accuracy", "0:00 left"))


def test_a_diverged_run_exits_with_one_message(cli, bars):
    outcome = cli("train", bars, "--learning-rate", "1e30", "--set", "stages=[[8]]", "--quiet")
    assert outcome.status == 1
    assert outcome.err.splitlines()[-1].startswith("Error: The loss or the weights stopped being finite")


def test_evaluate(cli, run):
    (scores,) = cli("evaluate", run.folder, "--json").json_lines()
    assert (scores["accuracy"], scores["balanced_accuracy"], scores["images"]) == (1, 1, 30)
    assert "100.00%" in cli("evaluate", run.folder).out


def test_predict(cli, run, images):
    outcome = cli("predict", run.folder, images, "--json")
    lines = outcome.json_lines()
    assert (outcome.status, outcome.err) == (0, "")
    assert [line["label"] for line in lines] == ["0", "1", "2"]
    assert lines[1]["path"] == str(images / "b [red].PNG")
    assert list(lines[0]["scores"]) == ["0", "1", "2"]
    assert cli("predict", run.folder, images / "b [red].PNG").out.split("\t")[:2] == [lines[1]["path"], "1"]


def test_an_unreadable_image_is_named_and_the_rest_are_done(cli, run, images):
    (images / "a.png").write_bytes(b"not an image")
    outcome = cli("predict", run.folder, images, "--json")
    assert (outcome.status, len(outcome.json_lines())) == (2, 2)
    assert str(images / "a.png") in outcome.err


def test_inverted_polarity_gets_a_warning(cli, run, tmp_path):
    Image.fromarray(255 - bar_image(0, 0)).save(tmp_path / "paper.png")
    assert "polarity was inverted" in cli("predict", run.folder, "paper.png").err


def test_names_stay_text_in_csv(cli, photo_run, tmp_path):
    noisy_bar(2, 7).save(tmp_path / '=cmd, "x".png')
    (row,) = csv.DictReader(cli("predict", photo_run.folder, '=cmd, "x".png', "--csv").out.splitlines())
    assert (row["path"], row["label"], row["unfamiliar"]) == ('\'=cmd, "x".png', "'=cross", "false")
    assert row["score"] == row["score_=cross"]


def test_the_printed_choices_pasted_back_repeat_the_run(cli, tmp_path):
    data = write_class_folders(tmp_path / "data", (4, 4))
    said = cli("train", data, "--epochs", 1, "--out", "first").err
    cli("train", data, "--out", "again", *shlex.split(said[said.index("--size") : said.index("Epoch 1")]))
    assert (tmp_path / "first/model.safetensors").read_bytes() == (tmp_path / "again/model.safetensors").read_bytes()


def test_a_config_file_sets_options_and_flags_override_it(cli, bars, tmp_path):
    text = "Minutes = 9\nbatch-size = 50\nsize = '12x16'\n"
    text += "[set]\nstages = [[8]]\niterations = 2\n[augmentation]\nflip = true"
    (tmp_path / "my.toml").write_text(text.replace("\n", "\r\n"), "utf-8-sig")
    outcome = cli("train", bars, "--config", "my.toml", "--epochs", 1, "--set", "iterations=1", "--out", "r")
    stored = json.loads((tmp_path / "r/config.json").read_text())
    model, recipe = stored["model_config"], stored["training"]["recipe"]
    assert (model["image_shape"], model["stages"], model["iterations"]) == ([1, 12, 16], [[8]], 1)
    assert (recipe["epochs"], recipe["batch_size"], recipe["augmentation"]["vflip"]) == (1, 50, True)
    assert all(text in outcome.err for text in ("--size=12x16", "--batch-size=50", "flip=true", "iterations=1"))


@pytest.mark.parametrize(("text", "named"), [("epoch = 3", "'epoch' is unknown"), ("epochs: 3", "line 1")])
def test_a_mistake_in_a_config_file_is_named(cli, tmp_path, text, named):
    (tmp_path / "my.toml").write_text(text)
    outcome = cli("train", "figures", "--config", "my.toml")
    assert outcome.status == 2
    assert "my.toml" in outcome.err and named in outcome.err


def test_parse(cli, run, images, tmp_path):
    lines = cli("parse", run.folder, images, "--json", "--out", "trees").json_lines()
    assert [line["nodes"][0]["name"] for line in lines] == ["0", "1", "2"]
    for number, level in enumerate(lines[2]["levels"]):
        assert [len(row) for row in level["labels"]] == [20] * 20
        ids = {label for row in level["labels"] for label in row} - {-1}
        assert {lines[2]["nodes"][node]["level"] for node in ids} == {number}
    assert {path.name for path in (tmp_path / "trees").iterdir()} == {
        "a.parse.png",
        "b [red].parse.png",
        "a-2.parse.png",
    }
    assert "coupling" in cli("parse", run.folder, images / "a.png").out


def test_parse_passes_over_its_own_pictures(cli, run, images):
    arguments = ("parse", run.folder, images / "deep", "--json", "--out", images / "deep")
    assert cli(*arguments).out == cli(*arguments).out


def test_doctor_names_the_kernels(cli, monkeypatch):
    monkeypatch.setenv("PARTWHOLE_ISA", "baseline")
    assert cli("doctor", "--json").json_lines()[0]["kernels"] == "native (baseline)"
    assert "native (baseline)" in cli("doctor").out


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_bench_finds_that_routing_stores_no_votes(cli):
    row, matrix = cli("bench", "memory", "--json").json_lines()[0]["results"]
    votes = 128 * 1152 * 10 * 16 * 4 / 1e6
    assert row["value"] < votes / 2 < row["baseline"] and matrix["ratio"] > 4


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("train nowhere", "nowhere"),
        ("train figures --model resnet", "resnet"),
        ("train figures --epochs 0", "epochs is 0"),
        ("train figures --minutes -1", "minutes is -1"),
        ("train figures --minutes nan", "minutes is nan"),
        ("train figures --epochs 1 --minutes 1", "only one"),
        ("train figures --validation 1", "validation is 1"),
        ("train figures --device tpu:9", "tpu:9"),
        ("train figures --precision int8", "int8"),
        ("train figures --set iterations", "KEY=VALUE"),
        ("train figures --out " + "x" * 300, "too long"),
        ("train figures --size 0", "size"),
        ("train figures --size 99999", "2048"),
        ("train figures --size big", "big"),
        ("train figures --channels 5", "channels is 5"),
        ("train figures --resize squeeze", "squeeze"),
        ("train figures --balance 2", "balance is 2"),
        ("train figures --augmentation spin=1", "spin"),
        ("train figures --augmentation rotation=-1", "rotation is -1"),
        ("train figures --config none.toml", "none.toml"),
        ("train figures --model capsnet --backbone x", "stem of its own"),
        ("evaluate RUN --split dev", "dev"),
        ("predict RUN . --json --csv", "only one"),
        ("evaluate nowhere", "nowhere"),
        ("predict RUN nothing.png", "nothing.png"),
        ("parse RUN .", "no images"),
        ("bench everything", "everything"),
    ],
)
def test_a_mistake_is_one_line_and_status_two(cli, run, tmp_path, arguments, named):
    outcome = cli(*(run.folder if word == "RUN" else word for word in arguments.split()))
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert named in outcome.err
    assert not list(tmp_path.iterdir())


def test_a_truncated_idx_file_is_named(cli, bars, tmp_path):
    path = shutil.copytree(bars, tmp_path / "data") / "train-images-idx3-ubyte"
    path.write_bytes(path.read_bytes()[:-1])
    outcome = cli("train", "data")
    assert outcome.status == 2
    assert str(path) in outcome.err


def test_help_does_not_load_pytorch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "partwhole", "--help"], capture_output=True, text=True, check=True
    )
    assert "evaluate" in result.stdout
    assert "torch" not in {line.split("|")[-1].strip() for line in result.stderr.splitlines()}

"""From folders of generated boards to verdicts, with patches of pixels for features, so that nothing is downloaded."""

import csv
import io
import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import first_seed, turn_between, warned
from PIL import Image

import partwhole
from partwhole.studies import STUDIES, run_study
from partwhole.studies.inspection import comparison
from partwhole.tasks import task_of
from partwhole.tasks.inspect import pictures

FIELDS = {"patches": 150, "layers": [-1], "memory": 600}
pytestmark = pytest.mark.filterwarnings("ignore:.*(too few to promise|may be defective)")


@pytest.fixture(scope="module")
def learn(pixel_backbone):
    def call(data, out, fields=None, **options):
        options = {"backbone": pixel_backbone, "model_options": FIELDS | (fields or {}), "quiet": True} | options
        return partwhole.train(data, model="inspector", out=out, device="cpu", **options)

    return call


@pytest.fixture(scope="module")
def trained(learn, boards, tmp_path_factory):
    with pytest.warns(UserWarning, match="good images are too few to promise 5%.*at least 19"):
        return learn(boards, tmp_path_factory.mktemp("inspector"))


def test_it_finds_defects_in_turned_pieces_and_says_where(trained, boards, tmp_path):
    report = partwhole.evaluate(trained, boards / "test", out=tmp_path, quiet=True)
    assert report["auroc"] > 0.8 and report["pixel_auroc"] > 0.9 and report["localised"] > 0.9
    assert report["good"] == 8 and report["false_alarms"] <= 2
    assert report["kinds"]["missing"] == {"defective": 2, "detected": 2, "detection_rate": 1, "auroc": 1}
    assert (tmp_path / "scores.png").exists() and (trained.folder / "parts.png").exists()
    assert partwhole.evaluate(trained, threshold=99, out=tmp_path / "all", quiet=True)["detected"] == 0
    assert (tmp_path / "all/mistakes.png").exists()


def test_results_are_in_the_users_pixels_and_survive_storing(trained, boards):
    image = Image.open(boards / "test/missing/000.jpg")
    small, large = partwhole.inspect(trained, [image, image.transpose(Image.Transpose.ROTATE_90).resize((480, 480))])
    assert [small] == partwhole.inspect(trained.model, image) and small.frame.scale == 1
    turning = partwhole.Frame(0, 480, 90, 3)
    expected = turning @ small.frame
    assert (large.frame.x, large.frame.y, large.frame.scale) == pytest.approx((expected.x, expected.y, 3), abs=2)
    assert turn_between(large.frame.angle, expected.angle) < 1
    first = large.findings[0]
    assert first.kind == "missing" and first.peak == pytest.approx(
        turning.apply(small.findings[0].peak).tolist(), abs=25
    )
    assert (
        first.region.left < first.peak[0] < first.region.right
        and first.region.top < first.peak[1] < first.region.bottom
    )


def test_an_empty_belt_and_an_unreadable_file_do_not_pass(trained, tmp_path):
    (tmp_path / "broken.png").write_text("no image")
    with pytest.warns(UserWarning, match="broken.png"):
        empty, broken = partwhole.inspect(trained, [Image.new("RGB", (160, 160), "grey"), tmp_path / "broken.png"])
    assert empty.defective and empty.frame is None and empty.findings[0].message == "no piece found"
    assert broken.defective and broken.error and empty.score == 100


def test_an_image_that_is_unlike_the_good_ones_gets_a_warning(trained, boards):
    image = Image.open(boards / "test/good/000.jpg")
    unlike = {"proportions": image.crop((0, 0, 220, 160)), "fewer pixels": image.reduce(4), "grey": image.convert("L")}
    for message, each in unlike.items():
        with pytest.warns(UserWarning, match=message):
            partwhole.inspect(trained, each)


def test_the_camera_may_be_held_the_other_way(learn, boards, tmp_path, sketches):
    def landscape(path):
        return np.pad(Image.open(path), ((0, 0), (20, 20), (0, 0)), "edge")

    model = learn(np.stack([landscape(path) for path in sorted(boards.glob("train/good/*"))]), tmp_path).model
    image = landscape(boards / "test/missing/000.jpg")
    level, upright = partwhole.inspect(model, [image, np.rot90(image, -1).copy()])
    x, y = level.findings[0].peak
    assert upright.score == pytest.approx(level.score, rel=1e-3) and upright.heat_map.shape == (200, 160)
    assert upright.findings[0].peak == pytest.approx((160 - y, x), abs=0.2)
    assert turn_between(upright.frame.angle, level.frame.angle - 90) < 0.1


def test_the_command_prints_draws_and_sets_its_status(trained, boards, cli, tmp_path):
    run, bad = shutil.copytree(trained.folder, tmp_path / "run"), boards / "test/missing/000.jpg"
    names = [f"{number}==$a$ <b>{number}" for number in range(1, trained.model.config.parts + 1)]
    assert cli("name-parts", run, *names).out.startswith(" 1  =$a$ <b>")
    outcome = cli("inspect", run, bad, "--json", "--out", "drawn")
    (result,) = outcome.json_lines()
    assert outcome.status == 0 and result["defective"] is True and result["findings"][0]["part"].startswith("=$a$ <b>")
    assert result["pictures"] == ["drawn/000.inspect.png"] and Image.open(result["pictures"][0]).width > 100

    outcome = cli("inspect", run, bad, "--csv", "--fail-on-defect")
    (row,) = csv.DictReader(io.StringIO(outcome.out))
    assert outcome.status == 1 and (row["defective"], row["kind"], row["part"][:-1]) == ("true", "missing", "'=$a$ <b>")
    (tmp_path / "broken.png").write_text("no image")
    outcome = cli("inspect", run, "broken.png", "--json")
    assert outcome.status == 2 and outcome.json_lines()[0]["defective"] and outcome.json_lines()[0]["error"]
    outcome = cli("inspect", run, bad, "--threshold", 50, "--fail-on-defect")
    assert outcome.status == 0 and "good, score" in outcome.out
    assert "false alarms" in cli("evaluate", run).out


def test_a_stored_threshold_is_used_everywhere_and_shown_as_it_was_typed(trained, boards, cli, tmp_path, sketches):
    run, bad = shutil.copytree(trained.folder, tmp_path / "run"), boards / "test/missing"
    assert cli("set-threshold", run, 51.175).out.endswith("is now 51.175.\n")
    assert "0 of 2 are defective, with a score above 51.175." in cli("inspect", run, bad).err
    assert "51.175" in cli("evaluate", run).out
    model = partwhole.load(run)
    task, image = task_of(model), model.read(bad / "000.jpg")[None]
    assert task.describe(model)["threshold"] == task.export_metadata(model)["threshold"] == 51.175
    defective = [task.export_outputs(each, image)["defective"].item() for each in (trained.model, model)]
    assert defective == [True, False]


def test_overwriting_keeps_the_names_only_of_the_same_parts(learn, trained, boards, cli, tmp_path, sketches):
    run = shutil.copytree(trained.folder, tmp_path / "run")
    cli("name-parts", run, "1=board")
    cli("set-threshold", run, 1.175)
    with pytest.warns(UserWarning, match="replaced the threshold of 1.175"):
        learn(boards, run, {"false_alarm_rate": 0.1}, overwrite=True)
    assert partwhole.load(run).part_names[0] == "board"
    with pytest.warns(UserWarning, match=r"names are dropped \(1=board\)"):
        learn(boards / "test/good", run, overwrite=True)
    assert partwhole.load(run).part_names[0] == "part 1"


def test_a_picture_names_its_photo_and_no_tag_covers_a_finding(trained, boards, cli, monkeypatch):
    figures, photo = [], boards / "test/missing/000.jpg"
    monkeypatch.setattr(pictures, "png", lambda figure: figures.append(figure) or b"")
    cli("inspect", trained.folder, photo, "--out", "drawn")
    (figure,) = figures
    assert str(photo)[-20:] in figure.get_suptitle()
    figure.draw_without_rendering()
    tag, box = figure.axes[0].texts[0], figure.axes[0].patches[0]
    assert not tag.get_window_extent().overlaps(box.get_window_extent().padded(-1))
    assert min(box.get_width(), box.get_height()) > 15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "RUN", "IMAGE", "--threshold", "0"], "above 0"),
        (["inspect", "RUN", "IMAGE", "--threshold", "2", "--false-alarm-rate", "0.1"], "only one"),
        (["inspect", "RUN", "IMAGE", "--false-alarm-rate", "5"], "such as 0.05"),
        (["inspect", "mnist", "IMAGE"], "does not inspect"),
        (["name-parts", "RUN", "99=lid"], "no part 99"),
        (["name-parts", "RUN", "1=lid", "2=lid"], "Parts 1 and 2 would have one name, 'lid'"),
        (["name-parts", "RUN", "1=part 2"], "Parts 1 and 2 would have one name"),
        (["set-threshold", "RUN", "0"], "above 0"),
        (["set-threshold", "RUN", "nan"], "above 0"),
        (["set-threshold", "mnist", "1.3"], "does not inspect"),
        (["name-parts", "RUN", "lid"], "3=label"),
        (["train", "IMAGES", "--from", "RUN"], "cannot be fine-tuned"),
        (["train", "IMAGES", "--model", "inspector", "--validation", "0.2"], "each image in turn"),
    ],
)
def test_mistakes_are_named(trained, boards, cli, arguments, message):
    names = {"RUN": trained.folder, "IMAGE": boards / "test/good/000.jpg", "IMAGES": boards / "train/good"}
    outcome = cli(*(names.get(each, each) for each in arguments))
    assert outcome.status == 2 and message in outcome.err


def test_a_defect_and_an_empty_belt_among_the_good_images_are_named(learn, boards, tmp_path, sketches):
    good = shutil.copytree(boards / "train/good", tmp_path / "good")
    stained = Image.open(good / "000.jpg")
    stained.paste("magenta", (70, 70, 90, 90))
    stained.save(good / "stained.png")
    Image.new("RGB", (160, 160), "grey").save(good / "belt.png")
    with pytest.warns(UserWarning) as record:
        run = learn(good, tmp_path / "run", epochs=3)
    assert "stained.png may be defective" in warned(record) and "epochs will have no effect" in warned(record)
    assert "No piece was found in" in warned(record)
    assert run.model.threshold() < 1.5
    with pytest.raises(partwhole.InputError, match="only the images that it learned from"):
        partwhole.evaluate(run)


def test_known_defects_set_the_threshold_and_a_finished_run_is_replaced_only_on_request(
    learn, boards, tmp_path, sketches, recwarn, capsys
):
    run = learn(boards, tmp_path, {"defects": str(boards / "test")}, quiet=False)
    assert all(each.defective for each in partwhole.inspect(run, boards / "test/missing"))
    assert "of 12 known defects" in warned(recwarn) + capsys.readouterr().err
    assert learn(boards, tmp_path, resume=True, model_options=None).model.threshold() == run.model.threshold()
    with pytest.raises(partwhole.InputError, match="already holds"):
        learn(boards, tmp_path)
    assert learn(boards, tmp_path, overwrite=True).model.threshold() == partwhole.load(tmp_path).threshold()


@pytest.mark.parametrize("contrast", [1.01, 60])
def test_a_texture_has_no_frame_and_even_nearly_identical_images_give_finite_scores(
    learn, tmp_path, sketches, contrast
):
    images = (100 + contrast * torch.rand(5, 1, 40, 60)).byte()
    model = learn(images[:4], tmp_path).model
    marked = images[4].clone()
    marked[:, 8:16, 40:48] = 255
    good, bad = partwhole.inspect(model, [images[4], marked])
    assert good.frame == partwhole.Frame(30, 20) and good.score < 1.5 < bad.score < 100
    assert bad.findings[0].peak == pytest.approx((44, 12), abs=7)


def test_one_image_is_too_few_and_an_untrained_model_says_so(learn, pixel_backbone, tmp_path):
    with pytest.raises(partwhole.InputError, match="at least two"):
        learn(torch.rand(1, 3, 32, 32).repeat(3, 1, 1, 1), tmp_path / "run")
    with pytest.raises(partwhole.InputError, match="train it first"):
        partwhole.inspect(partwhole.create_model("inspector", backbone=pixel_backbone), torch.rand(1, 28, 28))
    assert not (tmp_path / "run").exists()


def test_the_exported_file_takes_any_size_and_agrees(trained, boards, tmp_path):
    session = onnxruntime.InferenceSession(partwhole.export(trained, tmp_path / "model.onnx")["path"])
    assert json.loads(session.get_modelmeta().custom_metadata_map["threshold"]) == trained.model.threshold()
    for size in ((160, 160), (500, 500), (420, 300)):
        images = [Image.open(boards / f"test/{kind}/000.jpg").resize((min(size),) * 2) for kind in ("good", "missing")]
        margin = (size[0] - size[1]) // 2
        pixels = np.pad(np.stack(images), ((0, 0), (0, 0), (margin, margin), (0, 0)), "edge").transpose(0, 3, 1, 2)
        scores, defective, maps = session.run(None, {"images": pixels.astype(np.float32) / 255})
        good, bad = partwhole.inspect(trained.model, pixels)
        assert scores == pytest.approx([good.score, bad.score], rel=0.03)
        assert defective.tolist() == [good.defective, bad.defective] and maps.shape == (2, *size[::-1])
        assert np.unravel_index(maps[1].argmax(), size[::-1])[::-1] == pytest.approx(
            bad.findings[0].peak, abs=size[1] / 15
        )


def test_the_study_shows_what_the_frame_adds(boards, pixel_backbone, tmp_path, monkeypatch, sketches):
    monkeypatch.setattr(comparison, "BACKBONE", pixel_backbone)
    monkeypatch.setattr(comparison, "milliseconds", lambda *steps: [1.0 for step in steps if step() is not None])
    monkeypatch.delenv("PARTWHOLE_ANOMALIB_PYTHON", raising=False)
    tables = first_seed(run_study(STUDIES["inspection"], tmp_path, effort=0.1, data=boards))
    (aurocs,), (rates,), (ablation,), _ = (table.values() for table in tables)
    assert (
        aurocs["inspector, all"]
        == ablation["all three steps"]
        > max(aurocs["nearest patch, all"], ablation["no frame"])
    )
    assert rates["defects found, %"] > 50

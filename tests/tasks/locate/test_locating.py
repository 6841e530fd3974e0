"""The commands that serve a pose model, with the shipped digits."""

import csv
import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import digit_page, small_model
from PIL import Image

import partwhole
from partwhole import Frame
from partwhole.tasks.locate import pictures

DIGITS = [("3", Frame(25, 30, 40)), ("4", Frame(90, 60, -120))]
PAGE = (255 * digit_page(DIGITS)[0]).round().byte().numpy()


@pytest.fixture(autouse=True)
def pages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/test").mkdir(parents=True)
    Image.fromarray(PAGE).save("data/test/page.png")
    Image.fromarray(0 * PAGE).save("data/test/empty.png")


def places(instances):
    return np.array([[each["x"], each["y"]] for each in sorted(instances, key=lambda each: each["label"])])


def test_json_csv_text_and_python_give_the_same_instances(cli):
    empty, page = cli("locate", "pose-digits", "data/test", "--json").json_lines()
    assert empty == {"path": "data/test/empty.png", "instances": [], "warning": "data/test/empty.png has no contrast."}
    assert places(page["instances"]) == pytest.approx(np.array([[25, 30], [90, 60]]), abs=2)
    (located,) = partwhole.locate("pose-digits", "data/test/page.png")
    assert json.loads(json.dumps(located.to_dict())) == page
    rows = csv.DictReader(cli("locate", "pose-digits", "data/test", "--csv").out.splitlines())
    lines = cli("locate", "pose-digits", "data/test/page.png").out.splitlines()
    for each, row, line in zip(located.instances, rows, lines[1:], strict=True):
        assert (row["path"], row["label"]) == (page["path"], each.label) and f"angle {each.angle:6.1f}" in line
        numbers = [float(row[key]) for key in ("score", "x", "y", "angle", "scale", "angle_uncertainty")]
        assert numbers == pytest.approx([each.score, *vars(each.frame).values(), each.uncertainty["angle"]], abs=1e-3)


def test_any_kind_of_image_gives_frames_in_its_upright_pixels():
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(PAGE).rotate(90, expand=True).save("turned.jpg", exif=exif, quality=98)
    Image.fromarray(PAGE.astype(np.uint16) * 257).save("deep.png")
    images = ["data/test/page.png", "turned.jpg", "deep.png", Image.fromarray(PAGE).convert("RGB"), PAGE, PAGE / 255]
    first, *others = (places(each.to_dict()["instances"]) for each in partwhole.locate("pose-digits", images))
    assert len(others) == 5 and all(each == pytest.approx(first, abs=0.2) for each in others)


def test_unreadable_huge_and_thin_images_are_named_and_the_rest_searched(cli):
    Path("broken.png").write_text("words")
    Image.new("1", (6000, 5000)).save("huge.png")
    Path("huge.png").write_bytes(Path("huge.png").read_bytes()[:200])  # so it must be refused by its header
    Image.fromarray(PAGE[28:32]).save("thin.png")
    outcome = cli("locate", "pose-digits", "broken.png", "huge.png", "thin.png", "data/test/page.png")
    assert outcome.status == 2 and "page.png: 2 found" in outcome.out and "broken.png" in outcome.err
    assert "huge.png is too large to search" in outcome.err and "thin.png is smaller than the smallest" in outcome.err
    with pytest.warns(UserWarning, match="broken.png"):
        broken, page = partwhole.locate("pose-digits", ["broken.png", PAGE])
    assert broken.error and (broken.instances, len(page.instances), page.path) == ([], 2, None)


def test_a_grey_image_for_a_model_of_colours_gets_a_warning():
    with pytest.warns(UserWarning, match="Image 0 is grey"):
        results = partwhole.locate(small_model("pose", (3, 24, 24)), [PAGE[16:44, 10:40], torch.rand(3, 30, 30)])
    assert results[1].warning is None


def test_the_threshold_and_the_scales_can_be_changed(cli):
    Image.fromarray(PAGE).resize((384, 288), Image.Resampling.BICUBIC).save("large.png")
    (found,) = cli("locate", "pose-digits", "large.png", "--json", "--min-scale", 3).json_lines()
    assert places(found["instances"]) == pytest.approx(np.array([[75, 90], [270, 180]]), abs=6)
    assert "Nothing was found from 22 to 35 pixels" in cli("locate", "pose-digits", "data", "--threshold", 1).err


@pytest.mark.parametrize("is_dark_ink", [False, True])
def test_a_drawing_that_is_too_large_gets_scales_that_find_it(cli, is_dark_ink):
    page = (255 * digit_page([("3", Frame(100, 100, 0, 7))], (200, 200))[0]).byte().numpy()
    Image.fromarray(255 - page if is_dark_ink else page).save("large.png")
    flags = re.search(
        r"up to 35 pixels.*(--min-scale \d+ --max-scale \d+)", cli("locate", "pose-digits", "large.png").err
    )
    (found,) = cli("locate", "pose-digits", "large.png", "--json", *flags[1].split()).json_lines()
    assert [each["label"] for each in found["instances"]] == ["3"] and found["warning"] is None


def test_a_ruled_line_is_not_a_large_drawing():
    ruled = PAGE.copy()
    ruled[[4, 5, 84, 85, 92, 93]] = 255
    assert partwhole.locate("pose-digits", ruled)[0].warning is None


def test_the_sizes_sought_are_named_if_any_image_is_empty_for_no_known_reason(cli):
    Image.fromarray(PAGE).resize((32, 24), Image.Resampling.BOX).save("tiny.png")
    assert "22 to 35 pixels long in 1 of 3 images" in cli("locate", "pose-digits", "data", "tiny.png").err
    assert "Nothing was found" not in cli("locate", "pose-digits", "data").err


@pytest.mark.parametrize("votes", [False, True])
def test_a_tag_does_not_hide_the_arrow(votes, monkeypatch):
    model, image = partwhole.load("pose-digits"), torch.zeros(1, 96, 128)
    first = dataclasses.replace(model.locate(PAGE)[0], x=64, y=48, size=(14, 28), label="spanner")
    for angle in range(-180, 180, 30):
        instance = dataclasses.replace(first, angle=angle)
        tagged = np.array(pictures.draw_instances(image, [instance], ["spanner"], 4, votes=votes))
        with monkeypatch.context() as patch:
            patch.setattr(pictures._Pen, "tag", lambda *arguments: None)
            bare = np.array(pictures.draw_instances(image, [instance], ["spanner"], 4, votes=votes))
        x, y = (4 * instance.frame.apply((0, -17 if votes else -13.5))).long()
        head = np.s_[y - 3 : y + 4, x - 3 : x + 4]
        assert bare[head].any() and np.array_equal(tagged[head], bare[head]), angle


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("locate pose-digits data --json --csv", "only one"),
        ("locate pose-digits data --votes", "give --out too"),
        ("locate pose-digits data --csv --threshold 50", "threshold is 50"),
        ("locate pose-digits data --csv --min-scale 0", "scales run from 0"),
        ("locate mnist data", "does not locate"),
    ],
)
def test_a_mistake_gets_one_sentence_and_no_output(cli, arguments, message):
    status, out, err = cli(*arguments.split())
    assert (status, out) == (2, "") and message in err


def test_boxes_and_votes_are_drawn_on_the_users_own_image(cli):
    Image.fromarray(np.pad(PAGE, (0, 200))[..., None] * np.uint8([1, 1, 0])).save("wide.png")
    (found,) = cli("locate", "pose-digits", "wide.png", "--out", "plain", "--json").json_lines()
    cli("locate", "pose-digits", "wide.png", "--out", "votes", "--votes")
    original, plain, votes = (
        np.array(Image.open(each)) for each in ("wide.png", *found["pictures"], "votes/wide.locate.png")
    )
    assert np.array_equal(plain[120:], original[120:]) and len(found["instances"]) == 2
    for instance in found["instances"]:
        assert all(plain[int(y), int(x)].any() for x, y in instance["corners"])
        assert any(votes[int(part["y"]), int(part["x"])].min() > 200 for part in instance["parts"])
        assert all(plain[int(part["y"]), int(part["x"])].min() < 200 for part in instance["parts"])


def test_labels_stay_text(cli):
    model = partwhole.load("pose-digits")
    model.classes = (*"012", "=cmd()", "\x1b[2J\n$猫$" + "w" * 300, *"56789")
    partwhole.save(model, "run")
    outcome = cli("locate", "run", "data/test/page.png", "--out", "drawn")
    assert outcome.status == 0 and "\x1b" not in outcome.out and len(outcome.out.splitlines()) == 3
    assert ",'=cmd()," in cli("locate", "run", "data/test/page.png", "--csv").out


def test_evaluate_scores_the_users_scenes_against_their_table(cli):
    rows = ["file_name,label,x,y,angle,scale", "page.png,3,25,30,40,1", "page.png,4,90,60,60,1", "empty.png,7,9,9,0,1"]
    Path("data/test/frames.csv").write_text("\n".join(rows))
    (report,) = cli("evaluate", "pose-digits", "data", "--json", "--out", "out").json_lines()
    assert [report[key] for key in ("images", "objects", "precision", "recall", "f1")] == [2, 3, 1, 2 / 3, 0.8]
    assert report["per_class"]["3"]["angle_error"] < 20 and report["per_class"]["4"]["angle_error"] > 160
    assert [(Path(each["image"]).name, each["missed"]) for each in report["mistakes"]] == [("empty.png", 1)]
    assert Path("out/scenes.png").is_file() and not report["generated"]
    assert "2 scenes, with 3 objects" in cli("evaluate", "pose-digits", "data/test/frames.csv").out
    for data, message in (("data", "no validation scenes"), ("data/test", "no split 'validation'")):
        assert message in cli("evaluate", "pose-digits", data, "--split", "validation").err


def test_evaluate_generates_the_same_scenes_from_photos_every_time(few_scenes):
    photos = torch.stack([digit_page([(digit, Frame(14, 14))], (28, 28)) for digit in "347"])
    report, again, mislabelled = (
        partwhole.evaluate("pose-digits", (photos, list(labels))) for labels in ("347", "347", "473")
    )
    assert report == again and report["f1"] > 0.8 > 0.2 > mislabelled["f1"]
    assert report["position_error"] < 2 and report["angle_error"] < 15 and report["scale_error"] < 0.15


def test_parse_and_the_explorer_show_instances_and_their_parts(cli):
    (tree,) = cli("parse", "pose-digits", "data/test/page.png", "--json", "--out", "out").json_lines()
    assert sorted(node["name"] for node in tree["nodes"] if node["parent"] is None) == ["3", "4"]


def test_onnx_finds_the_instances_of_locate_at_any_size_and_on_several_levels():
    model = partwhole.load("pose-digits")
    fields = {"max_scale": 2.1, "iterations": 1, "refinements": 1}  # each further round takes seconds to trace
    model.config = model.detector.config = dataclasses.replace(model.config, **fields)
    session = onnxruntime.InferenceSession(partwhole.export(model, "model.onnx")["path"])
    assert [each.name for each in session.get_outputs()] == ["scores", "labels", "frames", "uncertainties"]
    metadata = session.get_modelmeta().custom_metadata_map
    assert (json.loads(metadata["box_sizes"]), json.loads(metadata["threshold"])) == ([[28, 28]] * 10, 0.5)
    page = digit_page([("3", Frame(25, 30, 40)), ("4", Frame(85, 55, -120, 1.7))], (97, 131))
    scores, labels, frames, _ = session.run(None, {"images": torch.stack([0 * page, page]).numpy()})
    assert (scores > 0).sum(1).tolist() == [0, 2] and len(model.pyramid().sides()) == 2
    found = {model.classes[label]: frame for label, frame in zip(labels[1, :2], frames[1], strict=False)}
    for each in model.locate(page):
        assert (abs(found.pop(each.label) - list(vars(each.frame).values())) < [1, 1, 4, 0.1]).all()
    assert not found

"""What each view shows, in headless Chromium."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from browsing import SEVEN, pixels
from helpers import TINY_FIELDS
from PIL import Image, ImageOps

import partwhole
from partwhole.storage.run_folder import SHIPPED
from partwhole.tasks.locate import views as locate_views

expect = pytest.importorskip("playwright.sync_api").expect
ORANGE = [230, 159, 0]


def numbers(explorer, selector):
    return [float(text) for text in explorer.page.locator(selector).all_text_contents()]


@pytest.mark.parametrize("name", [*TINY_FIELDS, "fifty", "tagged"])
def test_every_view_of_every_kind_of_run_draws_follows_an_edit_and_is_saved(explorer, name):
    page = explorer.open(name).page
    if "blank" in explorer.text("#notice"):
        explorer.draw(SEVEN)
    page.check("[value=move]")
    for turn, view in enumerate(page.evaluate("[...tabs.children].map((tab) => tab.id)"), 1):
        before = explorer.click(f"#{view}").input()
        assert explorer.titles() and not page.locator("#notice button").count(), (view, explorer.text("#notice"))
        assert (explorer.slide("rotation", 20 * turn).input() != before).any()
        assert not re.search(r"NaN|undefined|null|-0\.0+\b(?![1-9])", explorer.text("main")), view
        assert "NaN" not in re.sub(r'href="[^"]*"', "", page.inner_html("#figures")), view
    assert explorer.saved().shape[1] > 1000


def test_it_opens_on_located_digits_with_the_frames_of_locate(explorer, serving):
    with serving([]) as port:
        explorer.page.goto(f"http://127.0.0.1:{port}/")
        found = partwhole.load("pose-digits").locate(SHIPPED / "pose-digits/examples/scene-1.png")
        assert sorted(each.label for each in found) == list("23457") and explorer.idle().titles()[0] == "5 objects"
        for each in found:
            explorer.button(f"^Object {each.label}").click()
            assert explorer.idle().titles()[1] == f"{each.label} at {each.angle:.0f}°, scale {each.scale:.2f}"


def test_votes_gather_a_part_shows_its_hypotheses_and_a_moved_part_stops_agreeing(explorer):
    page, close_up = explorer.open("pose-digits", image="example-3").page, explorer.page.locator("[data-pane]").nth(1)

    def vote_lines():
        paths = explorer.figure("^3 at").locator("path[stroke-opacity][stroke-width='1']").all()
        return np.array(
            [each for path in paths for each in re.findall(r"L([\d.]+),([\d.]+)", path.get_attribute("d"))], float
        )

    def support():
        return int(re.search(r"Support: (\d+)", " ".join(explorer.titles()))[1])

    routed, whole = vote_lines(), support()
    assert not len(explorer.slide("stage", 0) and vote_lines())
    cast = explorer.slide("stage", 1) and vote_lines()
    assert len(cast) > len(routed) and cast.std(0).sum() > routed.std(0).sum() > 0
    explorer.slide("stage", 6).hover(close_up, (0.5, 0.5))
    assert page.locator("[data-hypothesis]").count() and "This part's hypotheses" in explorer.titles()
    score = float(page.get_attribute("[data-score]", "data-score"))
    explorer.drag(close_up, (0.42, 0.66), (0.1, 0.1))
    assert support() < 0.75 * whole and float(page.get_attribute("[data-score]", "data-score")) < score
    assert explorer.click("#undo") and support() == whole


def test_a_large_file_keeps_its_resolution_and_is_searched_for_larger_objects(explorer, tmp_path, monkeypatch):
    monkeypatch.setattr(locate_views, "_MAX_QUICK_PIXELS", 128 * 88)
    scene = Image.open(SHIPPED / "pose-digits/examples/scene-4.png")
    ImageOps.invert(scene).resize((768, 528)).save(tmp_path / "large.png")
    explorer.open("pose-digits", objectScale=0.25).page.set_input_files("#file", tmp_path / "large.png")
    expect(explorer.page.locator("#chosen")).to_have_text("large.png", timeout=60_000)
    assert explorer.idle().input().shape == (528, 768) and explorer.titles()[1].startswith("3 at -")
    assert "objects of 151 to 235 pixels" in explorer.text("#notice")
    explorer.page.check("[value=mark]")
    assert explorer.drag_input((0.1, 0.1), (0.2, 0.1)).input()[53, 100] < 30
    expect(explorer.choose_run("mnist").page.locator("#original")).to_contain_text("768×528")
    expect(explorer.page.locator("#original img")).to_have_js_property("naturalWidth", 768)


def test_a_photographs_levels_follow_the_sliders_and_its_tree_points_at_them(explorer, runs):
    def counts():
        return [int(re.search(r"\d+", title)[0]) for title in explorer.titles()[:2]]

    explorer.open("photo-glom", granularity=4)
    tree = partwhole.load(runs["photo-glom"]).parse(
        torch.tensor(explorer.picture("^Wholes")).permute(2, 0, 1) / 255, granularity=4
    )
    assert counts() == [len(tree.roots), len(tree.nodes) - len(tree.roots)] and (fine := counts())[1] > 1
    settled = explorer.picture("The vectors of the wholes")
    assert (explorer.slide("step", 1).picture("The vectors of the wholes") != settled).any()
    explorer.hover(explorer.figure("^Parts").locator("[data-pane]"), (0.5, 0.5))
    assert explorer.page.locator("#figures [aria-pressed=true]").count() == 2 and "coupling" in explorer.titles()[2]
    assert explorer.slide("step", 2).slide("coarser to finer", -2) and sum(counts()) < sum(fine)


def test_inspections_come_worst_first_and_follow_the_threshold(explorer, runs, boards):
    page, results = explorer.open("inspector").page, partwhole.inspect(runs["inspector"], boards / "test")
    worst = sorted(results, key=lambda result: -result.score)
    shown = [float(re.search(r"[\d.]+", text)[0]) for text in page.locator("#thumbnails button").all_text_contents()]
    assert shown == pytest.approx([result.score for result in worst[:9]], abs=0.006)
    assert explorer.titles()[2:5] == [
        f"Defective: score {worst[0].score:.2f}",
        "Heat map",
        f"Nearest good: {worst[0].nearest}",
    ]
    assert worst[0].findings[0].message in explorer.titles()[5]

    explorer.drag(explorer.figure("^Scores").locator("[data-pane]"), (0.5, 0.5), (0.7, 0.5))
    threshold = explorer.value("threshold")
    defects = [result.score > threshold for result in results if Path(result.path).parent.name != "good"]
    assert threshold != round(worst[0].threshold, 2) and 0 < sum(defects) < len(defects)
    assert explorer.text("[data-flagged=defective]") == f"{sum(defects)} of {len(defects)} defective images flagged"
    page.check("#mistakes")
    assert explorer.text("#count").startswith(f"{len(defects) - sum(defects)} mistake")
    assert explorer.choose_image(0).titles()[2].startswith("Good")


def test_the_inspectors_warning_of_another_camera_is_shown(explorer, boards, tmp_path):
    Image.open(next(boards.rglob("*.jpg"))).convert("L").save(tmp_path / "grey.png")
    explorer.open("inspector").page.set_input_files("#file", tmp_path / "grey.png")
    expect(explorer.page.locator("#reading")).to_contain_text("is grey", timeout=60_000)


def test_scores_are_the_models_own(explorer):
    explorer.open("figures", "scores").slide("rotation", 20)
    model = partwhole.load("figures")
    scores = model.classify(torch.tensor(explorer.input()).float()[None, None] / 255)[0]
    assert numbers(explorer, "[data-class] text:last-child") == pytest.approx(scores.tolist(), abs=0.02)
    assert explorer.present() == [model.classes[scores.argmax()]]


def test_only_a_run_that_can_part_two_digits_invites_it_and_mnist_leads_there(explorer):
    for run in ("figures", "glom-glyphs", "mnist"):
        assert "Lay a" not in explorer.open(run).text("#caption") and not explorer.page.locator("#overlay").count()
    explorer.choose_image(3).button("Overlap two in multimnist").click()
    assert sorted(explorer.idle().present()) == ["3", "4"] and "Lay a second" in explorer.text("#caption")
    for first, second in ((2, 7), (8, 5)):
        explorer.choose_image(first).page.check("#overlay")
        assert sorted(explorer.choose_image(second).present()) == sorted([str(first), str(second)])
    assert len({explorer.picture(f"{digit}, redrawn").sum((0, 1)).argmax() for digit in "85"}) == 2
    assert "under" in explorer.text("#chosen") and "under" not in explorer.click("#reset").text("#chosen")


def test_names_stay_text_and_mistakes_show_their_classes_and_order(explorer):
    page = explorer.open("marked", "scores").page
    assert page.locator("[role=tab]").all_text_contents() == ["Scores", "Compare"]
    page.check("#mistakes")
    assert explorer.text("#count") == "1 mistake, the most confident first"
    assert page.locator("#thumbnails span").all_inner_texts() == ["<img src=x onerror=alert(1)>", "taken for level"]
    assert explorer.choose_image(0).text("#chosen") == "<b>odd.png: <img src=x onerror=alert(1)>, taken for level"
    assert explorer.present() == ["level"] and not page.locator("b, img[src=x]").count()
    key = explorer.fields()["image"]
    assert "taken for" not in explorer.slide("rotation", 90).text("#chosen")
    assert "taken for" not in explorer.open("bars", images=explorer.runs["marked"], image=key).text("#chosen")


def test_a_saved_picture_has_the_input_its_label_and_the_run(explorer, runs):
    page = explorer.open("marked", "scores", mistakes="true").choose_image(0).page
    page.evaluate(
        """() => {
          const pen = CanvasRenderingContext2D.prototype, write = pen.fillText;
          window.written = [];
          pen.fillText = function (...all) { written.push(all[0]); write.apply(this, all); };
        }"""
    )
    corner = Image.fromarray(explorer.saved()[32:224, 32:224, 0].astype(np.uint8)).resize((20, 20), 0)
    assert abs(np.asarray(corner) - explorer.input()).max() <= 1
    assert page.evaluate("written")[:2] == [explorer.text("#chosen"), f"Run: {runs['marked']} (cnn)"]


def test_long_names_stay_distinct(explorer):
    for view, selector in (
        ("scores", "[data-class] text:nth-of-type(1)"),
        ("routing", "[data-vote] text:nth-of-type(1)"),
    ):
        names = explorer.open("fifty", view).page.locator(selector).all_text_contents()
        assert len(set(names)) == 10 and max(map(len, names)) <= 24


def test_couplings_sharpen_and_brightness_follows_presence(explorer):
    couplings = numbers(explorer.open("figures", "routing"), "[data-vote] text:last-child")
    assert max(couplings) > 0.15 and sum(couplings) == pytest.approx(1, abs=0.01)
    winner = np.ptp(explorer.picture("The parts of dog"), axis=2).max()
    explorer.button("Whole rocket").hover()
    assert 0 < np.ptp(explorer.idle().picture("The parts of rocket"), axis=2).max() < 0.1 * winner
    (part := explorer.button("^Part ").first).focus()
    assert np.ptp(explorer.idle().picture(f"What {part.get_attribute('aria-label')[5:]} sees"), axis=2).any()
    assert numbers(explorer.slide("iteration", 1), "[data-vote] text:last-child") == [0.1] * 10
    explorer.button("Play").click()
    expect(explorer.figure("iteration 3 of 3")).to_be_visible(timeout=60_000)


def test_a_dimension_changes_the_drawing_and_the_plot_follows_the_input(explorer):
    page = explorer.open("figures", "pose").page
    before, curve = explorer.picture("dog, redrawn"), page.locator("polyline").last.get_attribute("points")
    assert (explorer.picture("With the sliders") == before).all() and page.locator("polyline").count() == 17
    assert abs(explorer.slide("dimension 3", 0.4).picture("With the sliders") - before).max() > 30
    assert (explorer.picture("dog, redrawn") == before).all()
    assert explorer.slide("right", 8).page.locator("polyline").last.get_attribute("points") != curve
    page.get_by_label("Plot over").select_option("scale")
    page.get_by_label("Capsule", exact=True).select_option(label="car")
    expect(explorer.figure("The capsule for car, against scale")).to_be_visible()


def test_islands_settle_and_agree(explorer):
    wholes = explorer.open("glom-figures", "islands").picture("^Wholes")
    assert explorer.titles()[2] == "Scene: 1 island"
    assert (explorer.slide("step", 1).picture("^Wholes") != wholes).any()
    row, column = np.argwhere(explorer.slide("step", 4).input() > 250)[0]
    place = ((column + 0.5) / 48, (row + 0.5) / 48)
    explorer.drag(explorer.figure("^Parts").locator("[data-pane]"), place, place)
    assert explorer.picture("Agreement: parts")[row, column].tolist() == ORANGE


def test_a_hidden_region_is_truly_filled_or_left_blank_with_a_note(explorer):
    title = explorer.open("glom-figures", "islands").titles()[0]
    explorer.drag(explorer.figure("Drag to hide").locator("image"), (0.02, 0.02), (0.2, 0.2))
    assert explorer.titles()[0] == title and "cannot fill" in explorer.text("#notice")
    assert (explorer.picture("Hidden, and left blank")[..., 0] == explorer.input()).all()

    scenes = partwhole.data.open_data("glyph-scenes").others["fill"]
    image, hidden = scenes.images[0][0].numpy(), np.argwhere(scenes.masks["hidden"][0].numpy())
    Image.fromarray(image).save(path := Path(explorer.runs["marked"]).parent / "glyphs.png")
    explorer.open("glom-glyphs", "islands").page.set_input_files("#file", path)
    expect(explorer.page.locator("#chosen")).to_have_text("glyphs.png")
    box = [*(hidden.min(0) / 24), *((hidden.max(0) + 1) / 24)]
    explorer.open(
        "glom-glyphs",
        "islands",
        image=explorer.page.evaluate("new URLSearchParams(location.hash).get('image')"),
        hidden=json.dumps(box),
    )
    assert abs(explorer.picture("Hidden, and filled in")[..., 0] - image).max() < 128 and not explorer.text("#notice")


def test_the_tree_and_the_image_point_at_each_other_also_by_a_tap(explorer):
    page, parts = explorer.open("glom-figures", "tree").page, explorer.picture("All parts")
    (node := explorer.button("^part ").first).focus()
    alone = explorer.picture(f"^{node.get_attribute('aria-label')}$")
    assert node.bounding_box()["width"] < node.locator("image").bounding_box()["width"] + 8  # as its focus ring is
    row, column = np.argwhere((alone == parts).all(2) & (np.ptp(parts, axis=2) > 0))[0]
    explorer.button("^scene").focus()
    expect(node).to_have_attribute("aria-pressed", "false")
    side = (pane := page.locator("[data-pane]")).bounding_box()["width"] / 48
    pane.tap(position={"x": (column + 0.5) * side, "y": (row + 0.5) * side})
    expect(node).to_have_attribute("aria-pressed", "true")
    assert page.locator("#figures [aria-pressed=true]").count() == 3


def test_compared_runs_read_the_image_each_in_its_own_way_and_the_choice_is_kept(explorer, runs):
    black, white = (runs[f"a run whose name is long, on {colour}"] for colour in ("black", "white"))
    page = explorer.open(black, "compare", images="mnist", image="example-7", right=3).page
    page.get_by_label("Against").select_option(white)
    inputs = explorer.idle().click("#scores").click("#compare").figure("Its input").locator("image").all()
    own, other = (pixels(each.get_attribute("href")) for each in inputs)
    assert own[0, 0, 0] == 0 and abs(255 - other - own).mean() < 2
    assert [title[-5:] for title in page.get_by_role("heading", level=2).all_text_contents()[:2]] == ["black", "white"]
    assert page.get_by_label("Against").input_value() == white

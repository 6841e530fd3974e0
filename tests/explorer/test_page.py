"""Every view, in headless Chromium."""

import base64
import io
import re

import numpy as np
import pytest
import torch
from helpers import bar_image
from PIL import Image

import partwhole

expect = pytest.importorskip("playwright.sync_api").expect


class Explorer:
    def __init__(self, page, runs):
        self.page, self.runs = page, runs

    def open(self, run, view):
        self.page.select_option("#run", label=self.runs.get(run, run))
        expect(self.page.locator("#chosen")).not_to_be_empty(timeout=60_000)
        self.page.click(f"#{view}")
        return self.idle()

    def idle(self):
        self.page.wait_for_selector("#view[aria-busy=false]")
        return self

    def slide(self, name, value):
        self.page.get_by_role("slider", name=name, exact=True).fill(str(value))
        return self.idle()

    def drag(self, target, start, end):
        box = target.bounding_box()
        for (x, y), press in ((start, self.page.mouse.down), (end, self.page.mouse.up)):
            self.page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=3)
            press()
        return self.idle()

    def figure(self, title):
        return self.page.get_by_role("group", name=re.compile(title))

    def picture(self, title):
        return pixels(self.figure(title).locator("image").first.get_attribute("href"))

    def input(self):
        return pixels(self.page.evaluate("canvas.toDataURL()"))[..., 0]

    def present(self):
        return [each.get_attribute("data-class") for each in self.page.locator("[data-present=true]").all()]


def pixels(address):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).convert("RGB")).astype(int)


@pytest.fixture
def explorer(browser, port, runs):
    page, faults = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda sent: sent.url.startswith(f"http://127.0.0.1:{port}/") or faults.append(sent.url))
    page.goto(f"http://127.0.0.1:{port}/")
    yield Explorer(page, runs)
    page.close()
    assert not faults


def test_scores_are_the_models_own_and_two_wholes_are_drawn_apart(explorer):
    page = explorer.open("figures", "scores").slide("rotation", 20).page
    model = partwhole.load("figures")
    scores = model.classify(torch.tensor(explorer.input()).float()[None, None] / 255)[0]
    shown = [float(text) for text in page.locator("[data-class] text:last-child").all_text_contents()]
    assert shown == pytest.approx(scores.tolist(), abs=0.02) and explorer.present() == [model.classes[scores.argmax()]]

    explorer.open("mnist", "scores").page.click("#clear")
    for start, end in [((0.2, 0.2), (0.8, 0.2)), ((0.8, 0.2), (0.45, 0.85))]:
        explorer.drag(page.locator("#canvas"), start, end)
    assert explorer.present() == ["7"]
    red, _, blue = explorer.picture("7, redrawn").reshape(-1, 3).max(0)
    assert red > 200 and blue < 50


def test_a_second_image_is_laid_over_the_first_until_a_reset(explorer):
    page, first = explorer.open("bars", "scores").page, explorer.input()
    page.check("#overlay")
    page.locator("#thumbnails button").nth(1).click()
    assert explorer.idle().input().sum() > 1.3 * first.sum() and "under" in page.text_content("#chosen")
    page.click("#reset")
    assert (explorer.idle().input() == first).all() and "under" not in page.text_content("#chosen")
    assert (explorer.drag(page.locator("#canvas"), (0.5, 0.5), (0.6, 0.5)).input() == np.roll(first, 2, 1)).all()
    assert not explorer.slide("cover", 1).input().any()


def test_names_stay_text_and_the_filter_keeps_the_mistakes(explorer):
    page = explorer.open("marked", "scores").page
    assert page.locator("[role=tab]").all_text_contents() == ["Scores", "Compare"]
    expect(page.locator("#thumbnails button")).to_have_count(9)
    page.check("#mistakes")
    expect(page.locator("#thumbnails button")).to_have_count(1)
    page.click("#thumbnails button")
    expect(page.locator("#chosen")).to_have_text("<b>odd.png: <img src=x onerror=alert(1)>, taken for level")
    assert explorer.idle().present() == ["level"] and not page.locator("b, img[src=x]").count()


def test_a_dropped_file_is_read_and_a_bad_one_gets_a_message(explorer, tmp_path):
    page = explorer.open("bars", "scores").page
    (tmp_path / "notes.png").write_text("No image")
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(65 * 2**20)
    for name, message in [("notes.png", "notes.png: The file"), ("huge.png", "over the limit of 64 MB")]:
        page.set_input_files("#file", tmp_path / name)
        expect(page.locator("#message")).to_contain_text(message)
    Image.fromarray(bar_image(2, 1)).save(content := io.BytesIO(), "PNG")
    dropped = page.evaluate_handle(
        "bytes => { const d = new DataTransfer(); d.items.add(new File([new Uint8Array(bytes)], 'a.png')); return d }",
        list(content.getvalue()),
    )
    page.dispatch_event("body", "drop", {"dataTransfer": dropped})
    expect(page.locator("#chosen")).to_have_text("a.png")
    assert explorer.idle().present() == ["2"] and page.locator("#message").is_hidden()


def test_couplings_sharpen_and_wholes_and_parts_light_up(explorer):
    page = explorer.open("figures", "routing").page

    def couplings():
        return [float(text) for text in page.locator("[data-vote] text:last-child").all_text_contents()]

    assert max(couplings()) > 0.15 and sum(couplings()) == pytest.approx(1, abs=0.01)
    lit = explorer.picture("The parts of dog")
    page.get_by_role("button", name="Whole face").hover()
    assert (explorer.idle().picture("The parts of face") != lit).any()
    (part := page.get_by_role("button", name=re.compile("^Part ")).first).focus()
    name = part.get_attribute("aria-label").removeprefix("Part ")
    expect(explorer.figure(f"The votes of {name}")).to_be_visible()
    assert np.ptp(explorer.picture(f"What {name} sees"), axis=2).any()
    explorer.slide("iteration", 1)
    assert couplings() == [0.1] * 10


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


def test_matrix_capsules_have_routing_and_poses_without_a_decoder(explorer):
    expect(explorer.open("matrix", "routing").figure("iteration 2 of 2")).to_be_visible()
    assert "does not record its data" in explorer.page.text_content("#count")
    assert explorer.open("matrix", "pose").page.locator("#figures > svg").count() == 1


def test_dragging_moves_an_auto_encoders_capsules(explorer):
    before = explorer.open("transforming-autoencoder", "motion").picture("After the motion")
    contribution = explorer.picture("What each capsule draws")
    explorer.drag(explorer.figure("After the motion").locator("image"), (0.5, 0.5), (0.6, 0.5))
    assert explorer.page.get_by_role("slider", name="capsules' right").input_value() == "2"
    assert (explorer.picture("After the motion") != before).any()
    assert (explorer.picture("What each capsule draws") != contribution).any()


def test_islands_settle_agree_and_fill(explorer):
    wholes = explorer.open("glom-figures", "islands").picture(r"\d+ wholes?")
    assert (explorer.slide("step", 1).picture(r"\d+ wholes?") != wholes).any()
    row, column = np.argwhere(explorer.slide("step", 4).input() > 250)[0]
    place = ((column + 0.5) / 48, (row + 0.5) / 48)
    explorer.drag(explorer.figure(r"\d+ parts").locator("image"), place, place)
    assert explorer.picture("Agreement: parts")[row, column].tolist() == [230, 159, 0]
    explorer.drag(explorer.figure("Drag to hide").locator("image"), (0.42, 0.42), (0.52, 0.52))
    rows, columns = (abs(explorer.picture("Hidden, and filled in")[..., 0] - explorer.input()) > 1).nonzero()
    assert len(rows) and {*rows, *columns} <= set(range(20, 25))


def test_the_tree_and_the_image_point_at_each_other(explorer):
    page, parts = explorer.open("glom-figures", "tree").page, explorer.picture("All parts")
    (node := page.get_by_role("button", name=re.compile("^part ")).first).focus()
    alone = explorer.picture(f"^{node.get_attribute('aria-label')}$")
    row, column = np.argwhere((alone == parts).all(2) & (np.ptp(parts, axis=2) > 0))[0]
    page.get_by_role("button", name=re.compile("^scene")).focus()
    expect(node).to_have_attribute("aria-pressed", "false")
    image = page.locator("#figures > svg > image")
    side = image.bounding_box()["width"] / 48
    image.hover(position={"x": (column + 0.5) * side, "y": (row + 0.5) * side})
    expect(node).to_have_attribute("aria-pressed", "true")
    assert page.locator("#figures [aria-pressed=true]").count() == 3


def test_two_runs_answer_for_one_input_and_the_view_is_saved(explorer):
    page = explorer.open("bars", "compare").page
    page.get_by_label("Against").select_option(label=explorer.runs["marked"])
    expect(explorer.figure("marked: scores")).to_be_visible()
    assert explorer.figure(": scores").count() == 2
    with page.expect_download() as download:
        page.click("#save")
    saved = Image.open(download.value.path()).convert("RGB")
    assert saved.width > 1200 and (np.asarray(saved) == (230, 159, 0)).all(2).sum() > 2000


def test_a_slow_answer_never_replaces_a_newer_one(explorer):
    page, first, held = explorer.open("bars", "scores").page, explorer.input(), []
    page.route("**/views/scores", lambda route: held.append(route), times=1)
    with page.expect_request("**/views/scores"):
        page.get_by_role("slider", name="right").fill("-2")
    page.get_by_role("slider", name="right").fill("2")
    page.click("#compare")
    held[0].continue_()
    assert (explorer.idle().input() == np.roll(first, 2, 1)).all() and explorer.figure(": scores").count()


def test_it_works_by_keyboard_in_a_narrow_dark_window(explorer):
    page = explorer.open("figures", "scores").page
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    for view in ("routing", "pose", "tree", "compare", "scores"):
        page.keyboard.press("ArrowRight")
        expect(explorer.idle().page.locator(f"#{view}")).to_have_attribute("aria-selected", "true")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360 and page.text_content("#caption")
    assert np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("L")).mean() < 80

"""The page's state, in headless Chromium: its address, selections, undo, and what it does while it waits."""

import io

import numpy as np
import pytest
from browsing import SEVEN
from helpers import bar_image
from PIL import Image

expect = pytest.importorskip("playwright.sync_api").expect


def test_reload_and_back_give_the_same_view(explorer):
    page = explorer.open("mnist").choose_run("figures").click("#routing").choose_image(4).slide("rotation", 35).page
    page.wait_for_url("**rotation=35**")
    shown = explorer.titles(), explorer.text("#chosen"), explorer.input().tolist(), explorer.value("rotation")
    for leave, return_ in ((page.reload, dict), (lambda: explorer.choose_image(5), page.go_back)):
        leave()
        return_()
        expect(page.locator("#chosen")).to_have_text(shown[1])
        assert (explorer.idle().titles(), shown[1], explorer.input().tolist(), explorer.value("rotation")) == shown
    for _ in range(3):
        page.go_back()
    expect(page.locator("#run")).to_have_value("mnist")


def test_a_drawing_survives_a_reload_and_a_change_of_run(explorer):
    explorer.open("mnist").page.check("[value=draw]")
    assert not explorer.idle().input().any()
    drawn = explorer.draw(SEVEN).input()
    explorer.page.reload()
    assert (explorer.idle().input() == drawn).all() and explorer.present() == ["7"]
    assert (explorer.choose_run("a run whose name is long, on white").input() == 255 - drawn).mean() > 0.99
    assert explorer.choose_run("figures").text("#chosen") == "Your drawing" and explorer.input().shape == (32, 32)


def test_a_mistyped_address_opens_what_it_can(explorer):
    explorer.open("figures", "nothing", rotation="x", right=999, strokes="[1]", whole=99, scale=-1)
    expect(explorer.slider("right")).to_have_value("10")
    assert explorer.idle().titles()[0] == "Scores" and explorer.click("#routing").titles()
    assert "gone is not served" in explorer.open("gone", image=3).text("#message")
    assert "have none with the key" in explorer.open("figures", image="none").text("#notice")
    assert explorer.choose_image(0).titles()


def test_another_image_gets_a_fresh_view(explorer):
    explorer.open("figures", "routing").button("Whole rocket").click()
    assert explorer.idle().titles()[0] == "The parts of rocket"
    assert explorer.choose_image(4).titles()[0] == "The parts of house"
    explorer.click("#tree").button("^type").first.click()
    assert "All parts" not in explorer.titles() and "All parts" in explorer.choose_image(1).titles()
    plain = explorer.open("glom-glyphs", "islands").choose_image(1).titles()
    explorer.open("glom-glyphs", "islands", column="[0.5,0.5]", hidden="[0.4,0.4,0.6,0.6]")
    assert len(explorer.titles()) > len(plain) and explorer.choose_image(1).titles() == plain
    assert explorer.value("hide") == 0


def test_a_click_pins_escape_lets_go_and_the_votes_keep_their_part(explorer):
    _, _, votes = explorer.open("figures", "routing").titles()
    explorer.button("Whole boat").click()
    explorer.button("Whole face").hover()
    explorer.slider("iteration").hover()
    assert explorer.slide("iteration", 1).titles()[::2] == ["The parts of boat", votes]
    (part := explorer.button("^Part ").first).tap()
    explorer.button("Whole car").click()
    votes = f"The votes of {part.get_attribute('aria-label')[5:]}"
    assert explorer.slide("iteration", 2).slide("rotation", 90).titles()[::2] == ["The parts of car", votes]
    explorer.slide("rotation", 0).slider("iteration").hover()
    assert explorer.press("Escape").titles()[0] == "The parts of dog"


def test_a_slow_answer_is_marked_cannot_be_saved_and_never_replaces_a_newer_one(explorer):
    page, first, held = explorer.open("bars", "scores").page, explorer.input(), []
    name = explorer.text("#chosen")
    page.route("**/views/scores", lambda route: held.append(route), times=1)
    with page.expect_request("**/views/scores"):
        page.locator("#thumbnails button").nth(1).click()
    expect(page.locator("#figures")).to_have_css("opacity", "0.3")
    assert (explorer.text("#chosen"), explorer.text("#notice")) == (name, "Working…") and page.is_disabled("#save")
    explorer.choose_image(0)
    held[0].continue_()
    page.route("**/views/scores", lambda route: held.append(route), times=1)
    with page.expect_request("**/views/scores"):
        explorer.slider("right").fill("-2")
    explorer.slider("right").fill("2")
    expect(page.locator("#save")).to_be_disabled()
    expect(page.locator("#figures")).to_have_css("pointer-events", "auto")  # or a slow answer would end the pointing
    held[1].continue_()
    assert (explorer.idle().input() == np.roll(first, 2, 1)).all() and page.is_enabled("#save")


def test_a_stopped_or_restarted_server_clears_the_view_and_asks_for_a_reload(explorer, serving, runs):
    with serving([runs["bars"]]) as port:
        explorer.address = f"http://127.0.0.1:{port}/"
        page = explorer.open("mnist").page
    assert "does not answer" in explorer.choose_image(1).text("#notice")
    assert not explorer.titles() and not explorer.text("#chosen") and page.is_disabled("#save")
    with serving([], port):
        assert "restarted" in explorer.choose_image(2).text("#notice") and not explorer.titles()
        with page.expect_navigation():
            explorer.button("Reload").click()
        assert explorer.idle().present() == ["2"]


@pytest.mark.parametrize("name", ["mnist", "glom-glyphs", "pose-digits"])
def test_a_blank_image_has_a_notice_and_no_result_in_any_view(explorer, name):
    page = explorer.open(name).click("#clear").page
    for view in page.evaluate("[...tabs.children].map((tab) => tab.id)"):
        assert "blank" in explorer.click(f"#{view}").text("#notice") and not explorer.titles()


def test_the_pen_draws_under_the_pointer_and_undo_and_reset_take_it_back(explorer):
    page, plain = explorer.open("mnist").page, explorer.input()
    turned = explorer.slide("rotation", 70).slide("shear", 0.3).slide("right", 4).input()
    page.check("[value=mark]")
    once = explorer.drag_input((0.05, 0.09), (0.3, 0.09)).input()
    rows, columns = (once != turned).nonzero()
    assert (once[2, 2:8] == 255).all() and rows.max() <= 4 and columns.max() <= 10 and explorer.value("rotation") == 70
    twice = explorer.drag_input((0.9, 0.1), (0.9, 0.9)).input()
    assert (explorer.press("Control+z").input() == once).all() and (twice != once).any()
    assert (explorer.click("#reset").input() == plain).all() and explorer.value("rotation") == 0
    assert (explorer.click("#undo").input() == once).all()


def test_dragging_moves_an_auto_encoders_capsules_until_a_reset(explorer):
    before = explorer.open("transforming-autoencoder", images=explorer.runs["bars"]).picture("After the motion")
    explorer.drag(explorer.figure("After the motion").locator("image"), (0.5, 0.5), (0.95, 0.55))
    assert [explorer.value(f"capsules' {name}") for name in ("right", "down")] == [2, 1]
    assert (explorer.picture("After the motion") != before).any()
    assert (explorer.click("#reset").picture("After the motion") == before).all()
    assert explorer.value("capsules' right") == 0


def test_sliders_agree_with_drags(explorer):
    page, plain = explorer.open("bars", "pose", sweep="right").page, explorer.input()
    moved = explorer.drag_input((0.02, 0.5), (0.98, 0.5)).input()
    assert explorer.value("right") == 6 and (moved[:, 6:] == plain[:, :-6]).all()
    assert page.get_attribute("[data-now]", "data-now") == "6"
    explorer.click("#reset").page.check("[value=cover]")
    covered = explorer.drag_input((0.1, 0.1), (0.6, 0.6)).input()
    assert explorer.value("cover") == pytest.approx(0.5, abs=0.011) and not covered[2:12, 2:12].any() and covered.any()
    assert (explorer.slide("cover", 0).input() == plain).all()
    explorer.open("glom-glyphs", "islands").drag(explorer.figure("Drag to hide").locator("image"), (0, 0), (0.3, 0.3))
    assert explorer.value("hide") == pytest.approx(0.3, abs=0.011)


def test_a_swipe_that_scrolls_edits_nothing(explorer):
    page = explorer.open("pose-digits").page
    page.set_viewport_size({"width": 360, "height": 700})
    (scene := page.locator("[data-pane]").first).scroll_into_view_if_needed()
    box, touch, top = scene.bounding_box(), page.context.new_cdp_session(page), page.evaluate("scrollY")
    for step, kind in enumerate(["touchStart", *["touchMove"] * 12]):
        point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + 0.9 * box["height"] - 8 * step}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert explorer.idle().page.evaluate("scrollY") > top and page.is_disabled("#undo")
    assert explorer.titles()[0] == "5 objects"


def test_every_dropped_file_is_opened_or_gets_a_message(explorer, tmp_path):
    page = explorer.open("bars", "scores").page
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(65 * 2**20)
    page.set_input_files("#file", tmp_path / "huge.png")
    expect(page.locator("#message")).to_contain_text("over the limit of 64 MB")
    files = {"notes.png": list(b"No image")}
    for label in (2, 1):
        Image.fromarray(bar_image(label, 1)).save(content := io.BytesIO(), "PNG")
        files[f"{label}.png"] = list(content.getvalue())
    dropped = page.evaluate_handle(
        """(files) => {
          const data = new DataTransfer();
          for (const [name, bytes] of files) data.items.add(new File([new Uint8Array(bytes)], name));
          return data;
        }""",
        [list(pair) for pair in files.items()],
    )
    page.dispatch_event("body", "drop", {"dataTransfer": dropped})
    expect(page.locator("#chosen")).to_have_text("2.png")
    assert explorer.idle().present() == ["2"]
    assert "2 files were opened" in explorer.text("#message") and "notes.png: The file" in explorer.text("#message")
    explorer.page.get_by_title("1.png").click()
    page.reload()
    assert explorer.idle().present() == ["1"] and explorer.text("#chosen") == "1.png"


def test_a_narrow_dark_window_works_by_keyboard_and_shows_the_scores_while_drawing(explorer):
    page = explorer.page
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    explorer.open("mnist").click("#clear").draw(SEVEN).page.evaluate("easel.scrollIntoView()")
    for selector in ("#canvas", "[data-class='0']", "[data-class='9']"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
    page.focus("#scores")
    for view in ("routing", "pose", "tree", "compare", "scores"):
        expect(explorer.press("ArrowRight").page.locator(f"#{view}")).to_be_focused()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360 and explorer.text("#caption")
    assert np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("L")).mean() < 80
    for run in ("pose-digits", "inspector", "photo-glom", "fifty"):
        assert explorer.open(run).page.evaluate("document.documentElement.scrollWidth") <= 360, run

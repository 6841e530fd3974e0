"""Driving the explorer's page, as a user would."""

import base64
import io
import re
import urllib.parse

import numpy as np
from PIL import Image

SEVEN = [((0.2, 0.2), (0.8, 0.2)), ((0.8, 0.2), (0.45, 0.85))]  # strokes, in fractions of the image


class Explorer:
    def __init__(self, page, address, runs):
        self.page, self.address, self.runs = page, address, runs

    def open(self, run, view=None, **fields):
        """Load the page afresh, at an address."""
        fields = {"run": self.runs.get(run, run), **({"view": view} if view else {}), **fields}
        self.page.goto("about:blank")
        self.page.goto(f"{self.address}#{urllib.parse.urlencode(fields)}")
        self.page.wait_for_selector("#gallery[aria-busy=false]")
        return self.idle()

    def idle(self):
        self.page.wait_for_selector("#view[aria-busy=false]", state="attached")
        return self

    def click(self, selector):
        self.page.click(selector)
        return self.idle()

    def press(self, key):
        self.page.keyboard.press(key)
        return self.idle()

    def choose_run(self, run):
        self.page.select_option("#run", self.runs.get(run, run))
        return self.idle()

    def choose_image(self, index):
        self.page.locator("#thumbnails button").nth(index).click()
        return self.idle()

    def slider(self, name):
        return self.page.get_by_role("slider", name=name, exact=True)

    def slide(self, name, value):
        self.slider(name).fill(str(value))
        return self.idle()

    def value(self, name):
        return float(self.slider(name).input_value())

    def hover(self, target, place):
        target.scroll_into_view_if_needed()
        box = target.bounding_box()
        self.page.mouse.move(box["x"] + place[0] * box["width"], box["y"] + place[1] * box["height"])
        return self.idle()

    def drag(self, target, start, end):
        box = self.hover(target, start) and target.bounding_box()
        self.page.mouse.down()
        self.page.mouse.move(box["x"] + end[0] * box["width"], box["y"] + end[1] * box["height"], steps=2)
        self.page.mouse.up()
        return self.idle()

    def drag_input(self, start, end):
        return self.drag(self.page.locator("#canvas"), start, end)

    def draw(self, strokes):
        for start, end in strokes:
            self.drag_input(start, end)
        return self

    def button(self, name):
        return self.page.get_by_role("button", name=re.compile(name))

    def figure(self, title):
        return self.page.locator("#figures").get_by_role("group", name=re.compile(title))

    def titles(self):
        return self.page.evaluate("[...figures.children].map((each) => each.ariaLabel ?? each.textContent)")

    def picture(self, title, index=0):
        return pixels(self.figure(title).locator("image").nth(index).get_attribute("href"))

    def input(self):
        return pixels(self.page.get_attribute("#canvas", "src"))[..., 0]

    def text(self, selector):
        return self.page.text_content(selector)

    def present(self):
        return [each.get_attribute("data-class") for each in self.page.locator("[data-present=true]").all()]

    def fields(self):
        return dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.page.evaluate("location.href")).fragment))

    def saved(self):
        with self.page.expect_download() as download:
            self.page.click("#save")
        return np.asarray(Image.open(download.value.path()).convert("RGB")).astype(int)


def pixels(address):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).convert("RGB")).astype(int)

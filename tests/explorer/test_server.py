import http.client
import io
import json
import signal
import socket
import subprocess
import sys

import pytest
import torch
from helpers import TINY
from PIL import Image

import partwhole
from partwhole.data import open_data
from partwhole.explorer import server, views
from partwhole.parsing.tree_picture import parse_tree
from partwhole.tasks.common import editing, messages


@pytest.fixture
def ask(port):
    def call(path, body=None, at=port, **headers):
        connection = http.client.HTTPConnection(server.HOST, at)
        body = json.dumps(body, default=messages.packed) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()

    return call


def given(image, **changes):
    return messages.Input(image=messages.packed(image), **changes)


def test_only_its_own_page_is_served(ask, port):
    assert ask("/", Host=f"localhost:{port}", Origin=f"http://localhost:{port}")[0] == 200
    for host in ("example.invalid", f"localhost.invalid:{port}", ""):
        assert ask("/api/runs", Host=host)[0] == 403
    for origin in ("http://example.invalid", "null", f"http://127.0.0.1:{port + 1}"):
        assert ask("/api/runs/0/upload", b"", Origin=origin)[0] == 403


def test_no_file_but_the_pages_is_served(ask, runs):
    assert ask("/views/tree.js")[0] == 200
    for path in ("/../server.py", "/%2e%2e/server.py", "/types.d.ts", f"/{runs['bars']}/config.json", "/views"):
        assert ask(path)[0] == 404


def test_bad_requests_get_a_message_and_the_server_carries_on(ask, monkeypatch):
    monkeypatch.setattr(server, "MAX_BYTES", 2**20)
    image, picture = {"input": {"image": torch.zeros(1, 20, 20)}}, io.BytesIO()
    for path, body, message in [
        ("0/upload", bytes(2**20 + 1), "over the limit of 1 MB"),
        ("0/upload", b"words", "The file"),
        ("99/images/0", None, "no run 99"),
        ("0/views/routing", image, "no such view"),
        ("0/views/scores", b"{", "not understood"),
        ("0/views/scores", {"input": {"image": torch.zeros(1, 5, 5)}}, "does not take"),
    ]:
        status, text = ask(f"/api/runs/{path}", body)
        assert status == 400 and message in text and "/tmp" not in text
    Image.new("RGB", (50, 70), "grey").save(picture, "JPEG")
    assert json.loads(ask("/api/runs/0/upload", picture.getvalue())[1])["picture"]["shape"] == [1, 20, 20]


def test_every_model_answers_each_of_its_views(tiny):
    model = partwhole.create_model(tiny[0], image_shape=(1, 20, 20), num_classes=3, **tiny[1]).eval()
    other, offered = partwhole.load("figures"), views.describe(model)["views"]
    assert offered
    for image in (torch.rand(1, 20, 20).round(), torch.zeros(1, 20, 20)):
        for view in [*offered, "compare"]:
            answer = views.answer(view, model.requires_grad_(False), other, messages.ViewRequest(input=given(image)))
            json.dumps(answer, default=messages.packed, allow_nan=False)
            assert torch.equal(answer["image"], image)


def test_the_other_run_sees_the_same_move_and_a_chosen_capsule_stays_on_offer():
    image, mnist = torch.zeros(1, 28, 28), partwhole.load("mnist")
    image[0, 8:20, 20:23] = 1
    question = messages.ViewRequest(input=given(image), whole=13)
    theirs = views.answer("compare", mnist, partwhole.load("figures"), question)["sides"][1]["image"]
    assert theirs.shape == (1, 32, 32) and not theirs[..., :20].any()
    many = partwhole.create_model(num_classes=40, **TINY).eval()
    assert 13 in [each["id"] for each in views.answer("pose", many, many, question)["classes"]]


def test_a_gallerys_numbers_are_the_splits_own(ask, bars):
    test = open_data(bars).test
    for item in json.loads(ask("/api/runs/3/images/0")[1])["items"]:
        index = int(item["name"].split(":")[0].removeprefix("Image "))
        assert torch.equal(messages.Picture(**item["picture"]).tensor(), test.images[index] / 255)


def test_changes_move_the_image_as_they_are_named():
    image = torch.zeros(1, 9, 9)
    image[0, 2, 4] = 1
    for changes, inked in [
        ({"right": 2, "down": 1}, [[3, 6]]),
        ({"rotation": 180}, [[6, 4]]),
        ({"shear": 0.5}, [[2, 5]]),
        ({"scale": 2}, [[0, 4]]),
        ({"second": messages.packed(image), "apart": 2}, [[2, 4], [4, 6]]),
        ({"cover": (1, 1, 3, 5)}, []),
    ]:
        assert (editing.edited(given(image, **changes))[0] > 0.9).nonzero().tolist() == inked


def test_a_port_in_use_is_named(port):
    with pytest.raises(partwhole.InputError, match=f"Port {port} cannot be used .address already in use"):
        server.listening(port)


def test_the_command_offers_the_shipped_weights_on_loopback_and_stops_at_ctrl_c(ask):
    command = [sys.executable, "-m", "partwhole", "explore", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            host, _, port = process.stdout.readline().strip("/\n").rpartition(":")
            stalled = socket.create_connection((server.HOST, int(port)))
            stalled.sendall(b"POST /api/runs/0/upload HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")
            names = [run["name"] for run in json.loads(ask("/api/runs", at=int(port))[1])["runs"]]
        finally:
            process.send_signal(signal.SIGINT)
        with stalled:
            process.wait(60)
    assert (host, names, process.returncode) == (
        "http://127.0.0.1",
        ["figures", "glom-figures", "glom-glyphs", "mnist", "multimnist", "pose-digits"],
        0,
    )


@pytest.mark.parametrize("name", ["figures", "glom-figures"])
def test_a_tree_shows_itself_in_a_notebook(name):
    model = partwhole.load(name)
    tree = model.parse(torch.rand(model.config.image_shape).gt(0.9).float())
    assert tree._repr_png_() == parse_tree(tree.image, tree) and Image.open(io.BytesIO(tree._repr_png_())).width > 200


def test_every_model_is_described_with_the_same_keys():
    described = [views.describe(partwhole.load(name)) for name in ("mnist", "glom-glyphs")]
    assert [(each["steps"], each["motions"]) for each in described] == [(0, {}), (8, {})]

import functools
import http.client
import io
import json
import math
import shutil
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
from partwhole.explorer import api, server, uploads, views
from partwhole.explorer.inputs import Choice
from partwhole.explorer.runs import ServedRun
from partwhole.parsing.tree_picture import parse_tree
from partwhole.storage.run_folder import SHIPPED
from partwhole.tasks.common.editing import EditedImage, refitted
from partwhole.tasks.common.gallery import Sample
from partwhole.tasks.common.messages import Edits, ViewOptions, packed


def call(port, path, body=None, **headers):
    connection = http.client.HTTPConnection(server.HOST, port)
    connection.request(
        "GET" if body is None else "POST", path, json.dumps(body) if isinstance(body, dict) else body, headers
    )
    response = connection.getresponse()
    return response.status, response.read().decode(errors="replace")


@pytest.fixture
def ask(port):
    return functools.partial(call, port)


def session_of(port):
    return f"/api/{json.loads(call(port, '/api/runs')[1])['session']}"


def chosen(image, **edits):
    return Choice(Sample("0", "image", image.clone), None, Edits(**edits))


def test_only_its_own_page_is_served(ask, port):
    assert ask("/", Host=f"localhost:{port}", Origin=f"http://localhost:{port}")[0] == 200
    for host in ("example.invalid", f"localhost.invalid:{port}", ""):
        assert ask("/api/runs", Host=host)[0] == 403
    for origin in ("http://example.invalid", "null", f"http://127.0.0.1:{port + 1}"):
        assert ask(f"{session_of(port)}/files", b"", Origin=origin)[0] == 403


def test_no_file_but_the_pages_is_served(ask, runs):
    assert ask("/views/tree.js")[0] == 200
    for path in ("/../server.py", "/%2e%2e/server.py", "/types.d.ts", f"/{runs['bars']}/config.json", "/views"):
        assert ask(path)[0] == 404


def test_bad_requests_get_a_message_and_the_server_carries_on(ask, port, monkeypatch):
    monkeypatch.setattr(api, "MAX_BYTES", 2**20)
    session, picture = session_of(port), io.BytesIO()
    for path, body, message in [
        ("files", bytes(2**20 + 1), "over the limit of 1 MB"),
        ("files", b"words", "The file"),
        ("runs/99/gallery", None, "no run 99"),
        ("runs/0/images/file-0", None, "no longer has that file"),
        ("runs/0/views/islands", {"input": {"image": "blank"}}, "no such view"),
        ("runs/0/views/scores", b"{", "not understood"),
        ("runs/0/views/scores", {"input": {"image": "blank", "edits": {"scale": 0}}}, "scale: "),
    ]:
        status, text = ask(f"{session}/{path}", body)
        assert status == 400 and message in text and "/tmp" not in text
    assert ask("/api/other/runs/0")[0] == 409
    Image.new("RGB", (50, 70), "grey").save(picture, "JPEG")
    key = json.loads(ask(f"{session}/files?name=../a.jpg", picture.getvalue())[1])["key"]
    given = json.loads(ask(f"{session}/runs/0/views/scores", {"input": {"image": key}})[1])["input"]
    assert (given["size"], given["originalSize"]) == ([28, 28], [70, 50])


def test_only_the_latest_uploads_are_kept(monkeypatch):
    monkeypatch.setattr(uploads, "MAX_FILES", 2)
    kept, content = uploads.Uploads(), (SHIPPED / "mnist/examples/drawn-0.png").read_bytes()
    first, *_ = [kept.add(name, content) for name in "abcc"]
    assert [each["name"] for each in kept.listing()] == ["c", "b"] and not first.source().exists()


def test_the_other_run_sees_the_same_move_and_a_chosen_capsule_stays_on_offer():
    image, mnist = torch.zeros(1, 28, 28), partwhole.load("mnist")
    image[0, 4:24, 13:16] = 1
    sides = views.answer("compare", mnist, chosen(image, right=7), ViewOptions(), partwhole.load("figures"))["result"][
        "sides"
    ]
    centres = [side["input"]["image"].nonzero()[:, 2].float().mean() / side["input"]["size"][1] for side in sides]
    assert sides[1]["input"]["size"] == (32, 32) and centres == pytest.approx([0.75, 0.75], abs=0.03)
    many = partwhole.create_model(num_classes=40, **TINY).eval()
    for view in ("pose", "routing"):
        for whole in (13, 14, 39):
            listed = views.answer(view, many, chosen(image), ViewOptions(whole=whole))["result"]["classes"]
            assert whole in [each["id"] for each in listed]


def test_routing_is_replayed_from_the_hough_peak_to_near_the_verified_frame():
    model = partwhole.load("pose-digits")
    choice = chosen(model.read_scene(SHIPPED / "pose-digits/examples/scene-1.png")[0])
    errors = []
    for step in (0, 3, None):
        result = views.answer("locate", model, choice, ViewOptions(step=step))["result"]
        json.dumps(result, default=packed, allow_nan=False)
        found = [each for each in result["instances"] if each["score"] > 0.5]
        errors.append(sum(math.dist(each["votes"]["frame"][:2], (each["x"], each["y"])) for each in found) / len(found))
    assert 3 > errors[0] > errors[1] > errors[2] == pytest.approx(0, abs=1e-3)


def test_a_gallerys_keys_are_the_splits_own_indices(runs, bars):
    test = open_data(bars).test
    for sample in ServedRun(runs["bars"], "cpu").gallery.result().samples:
        assert (
            torch.equal(sample.prepared(), test.images[int(sample.key)] / 255) and sample.name == f"Image {sample.key}"
        )


def test_an_inspectors_gallery_warns_against_choosing_a_threshold_on_its_training_photos(runs, boards, tmp_path):
    assert ServedRun(runs["inspector"], "cpu").gallery.result().problem is None
    good = shutil.copytree(boards / "train/good", tmp_path / "good")
    config = shutil.copytree(runs["inspector"], tmp_path / "run") / "config.json"
    config.write_text(config.read_text().replace(str(boards), str(good)))
    assert "training photos" in ServedRun(str(config.parent), "cpu").gallery.result().problem


def test_other_data_is_offered_with_or_without_labels(runs, boards, tmp_path):
    unlabelled = shutil.copytree(next((boards / "test").glob("[!g]*")), tmp_path / "new")
    (unlabelled / "broken.png").write_text("No image")
    gallery = ServedRun(runs["inspector"], "cpu", str(unlabelled)).gallery.result()
    assert gallery.note == "3 unlabelled images, the worst first (1 cannot be read)"
    assert gallery.samples[0].score > gallery.samples[1].score
    assert ServedRun(runs["marked"], "cpu", str(unlabelled)).gallery.result().mistakes is None
    assert ServedRun("mnist", "cpu", str(SHIPPED / "mnist/examples")).gallery.result().note == "10 unlabelled images"
    with pytest.raises(partwhole.InputError, match="does not exist"):
        server.create_server(["mnist"], "cpu", str(tmp_path / "absent"))


def test_edits_move_the_image_as_they_are_named():
    image = torch.zeros(1, 9, 9)
    image[0, 2, 4] = 1
    for edits, inked in [
        ({"right": 2, "down": 1}, [[3, 6]]),
        ({"rotation": 180}, [[6, 4]]),
        ({"shear": 0.5}, [[2, 5]]),
        ({"scale": 2}, [[0, 4]]),
        ({"cover": (0.1, 0.1, 0.3, 0.55)}, []),
        ({"moves": [((0.5, 2.5 / 9), (0.5, 7.5 / 9), 0.1)], "right": 1}, [[7, 5]]),
        ({"strokes": [[(1.5 / 9, 1.5 / 9)]], "down": 3}, [[4, 1], [5, 4]]),
    ]:
        assert (EditedImage(image, Edits(**edits)).pixels[0] > 0.9).nonzero().tolist() == inked, edits
    assert EditedImage(image, Edits(apart=2), image).pixels[0].round().nonzero().tolist() == [[2, 4], [4, 6]]
    assert image.sum() == 1


@pytest.mark.parametrize("change", ["right", "rotation", "shear"])
def test_a_sweep_gives_the_images_that_its_slider_would(change):
    edits = Edits(down=2, scale=1.2, apart=3, cover=(0, 0, 0.2, 0.3), strokes=[[(0.2, 0.7), (0.6, 0.6)]])
    edited, amounts = EditedImage(torch.rand(3, 12, 16), edits, torch.rand(3, 12, 16)), [-1, 0, 0.5]
    expected = torch.stack([edited.with_edit(change, amount).pixels for amount in amounts])
    torch.testing.assert_close(edited.swept(change, amounts), expected)
    assert not torch.allclose(expected[0], expected[1])


def test_edits_follow_an_image_into_another_models_padding():
    edits = Edits(down=30, cover=(0, 0, 1, 0.5), strokes=[[(1, 1)]])
    padded = refitted(edits, (200, 400), (200, 400), (40, 40))
    assert (padded.down, padded.cover, padded.strokes) == (3, (0.25, 0, 0.75, 0.5), (((1, 0.75),),))
    assert refitted(padded, (200, 400), (40, 40), (200, 400)) == edits


def test_a_port_in_use_is_named(port):
    with pytest.raises(partwhole.InputError, match=f"Port {port} cannot be used .address already in use"):
        server.listening(port)


def test_the_command_offers_the_shipped_weights_ignores_an_abandoned_upload_and_stops_at_ctrl_c():
    command = [sys.executable, "-m", "partwhole", "explore", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            host, _, port = process.stdout.readline().strip("/\n").rpartition(":")
            upload = f"POST {session_of(int(port))}/files HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
            abandoned, stalled = (socket.create_connection((server.HOST, int(port))) for _ in range(2))
            for connection in (abandoned, stalled):
                connection.sendall(upload.encode())
            session_of(int(port))
            abandoned.close()
            names = [run["name"] for run in json.loads(call(int(port), "/api/runs")[1])["runs"]]
        finally:
            process.send_signal(signal.SIGINT)
        with stalled:
            errors = process.communicate(timeout=60)[1]
    assert (host, names[0], process.returncode) == ("http://127.0.0.1", "pose-digits", 0) and "Traceback" not in errors
    assert sorted(names) == sorted(folder.name for folder in SHIPPED.iterdir())


@pytest.mark.parametrize("name", ["figures", "glom-figures"])
def test_a_tree_shows_itself_in_a_notebook(name):
    model = partwhole.load(name)
    tree = model.parse(torch.rand(model.config.image_shape).gt(0.9).float())
    assert tree._repr_png_() == parse_tree(tree.image, tree) and Image.open(io.BytesIO(tree._repr_png_())).width > 200

"""Run each task and the explorer with an installed partwhole: python scripts/try_install.py [reference]"""

import importlib.util
import json
import subprocess
import sys
import tempfile
import urllib.request

from PIL import Image, ImageDraw

COMMAND = [sys.executable, "-m", "partwhole"]
KERNELS = sys.argv[1] if sys.argv[1:] else "native"
CPU = ("--device", "cpu")  # the kernels under test run there, and a hosted runner may list a GPU that it cannot use
WRITE_BOARDS = "import partwhole; partwhole.data.write_boards('boards', good=8, test=2)"


def partwhole(*arguments: str) -> str:
    return subprocess.run([*COMMAND, *arguments], cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


with tempfile.TemporaryDirectory() as folder:
    assert "--epochs" in partwhole("train", "--help")
    machine = json.loads(partwhole("doctor", "--json"))
    assert machine["kernels"].startswith(KERNELS), machine["kernels"]

    partwhole("train", "figures", "--minutes", "0.3", "--out", "run", "--quiet", *CPU)
    accuracy = json.loads(partwhole("evaluate", "run", "--json", *CPU))["accuracy"]
    assert accuracy > 0.3, accuracy

    ImageDraw.Draw(seven := Image.new("L", (28, 28))).line([7, 6, 21, 6, 12, 22], 255, 2)
    seven.save(f"{folder}/seven.png")
    assert json.loads(partwhole("predict", "mnist", "seven.png", "--json", *CPU))["label"] == "7"

    assert json.loads(partwhole("locate", "pose-digits", "seven.png", "--json", *CPU))["instances"][0]["label"] == "7"
    assert json.loads(partwhole("parse", "mnist", "seven.png", "--json", "--out", "parsed", *CPU))["nodes"]
    partwhole(
        "train", "figures", "--model", "transforming-autoencoder", "--minutes", "0.2", "--out", "moves", "--quiet", *CPU
    )
    # This command has no --device, and always runs on the CPU.
    partwhole("transform", "moves", "moves/example.png", "--right", "2", "--out", "moved.png")
    assert Image.open(f"{folder}/moved.png").size == (32, 32)

    if importlib.util.find_spec("transformers"):  # the backbones extra; this downloads a backbone
        subprocess.run([sys.executable, "-c", WRITE_BOARDS], cwd=folder, check=True)
        partwhole("train", "boards", "--model", "inspector", "--out", "line", "--quiet", *CPU)
        assert json.loads(partwhole("evaluate", "line", "--json", *CPU))["auroc"] > 0.9
        assert "defective" in json.loads(partwhole("inspect", "line", "line/example.png", "--json", *CPU))

    explore = [*COMMAND, "explore", "run", "--no-browser", *CPU]
    with subprocess.Popen(explore, cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            address, local = server.stdout.readline().decode().strip(), urllib.request.ProxyHandler({})
            for path, content in (("", b"<html"), ("views/routing.js", b"export"), ("api/runs", b"pose-digits")):
                assert content in urllib.request.build_opener(local).open(address + path).read(), path
        finally:
            server.terminate()
print(*(f"{key} {machine[key]}" for key in ("partwhole", "python", "torch", "kernels")), f"{accuracy:.1%}", sep="; ")

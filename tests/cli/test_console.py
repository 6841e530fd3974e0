"""Arguments, streams, warnings and signals, with Windows simulated."""

import io
import os
import signal
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer.core
from helpers import bar_image
from PIL import Image

import partwhole
from partwhole._kernels import native
from partwhole.cli import main
from partwhole.runtime.display import Display
from partwhole.runtime.interruption import deferred_signals


@pytest.fixture
def cmd(monkeypatch, tmp_path):
    """Runs a command as cmd.exe does with `> file`: nothing is expanded, and the streams are in cp1252."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    for name in ("a.png", "b.png", "c.bmp", "set [1]/d.png", "set [1]/e.bmp", "set 1/f.png", "pl/zdjęcie.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(bar_image(0, 1)).save(name)

    def call(*arguments):
        streams = [io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True) for _ in range(2)]
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as caught:
            patch.setattr(sys, "argv", ["partwhole", *map(str, arguments)])
            patch.setattr(sys, "stdout", streams[0])
            patch.setattr(sys, "stderr", streams[1])
            main()
        return caught.value.code, *(stream.buffer.getvalue().decode("utf-8") for stream in streams)

    return call


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["set [1]", "--include", "*.png"], "d.png"),
        (["*.png"], "a.png b.png"),
        (["?.bmp", "a.png"], "c.bmp a.png"),
        (["set [1]/*.png"], "d.png"),
        (["set [1]"], "d.png e.bmp"),
        (["~/a.*"], "a.png"),
    ],
)
def test_wildcards_are_expanded_in_paths_alone(cmd, run, monkeypatch, tmp_path, arguments, expected):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    status, out, _ = cmd("predict", run.folder, *arguments)
    assert (status, [Path(line.split("\t")[0]).name for line in out.splitlines()]) == (0, expected.split())


def test_a_wildcard_that_matches_nothing_or_too_much_is_named(cmd, run):
    assert "*.tif does not exist" in cmd("predict", run.folder, "*.tif")[2]
    assert cmd("train", "set*") == (2, "", "Error: set* matches both set 1 and set [1]; give just one.\n")


@pytest.mark.parametrize("arguments", [["predict"], ["predict", "--csv"], ["parse"]])
def test_redirected_output_is_utf8(cmd, run, arguments):
    status, out, _ = cmd(*arguments, run.folder, "pl")
    assert status == 0 and "zdjęcie.png" in out
    assert "猫.png does not exist" in cmd(*arguments, run.folder, "猫.png")[2]


def test_a_warning_is_one_plain_line(cli, monkeypatch):
    def export(*arguments):
        warnings.warn("First line,\n    second \x1b[31mline.\n", stacklevel=1)
        raise partwhole.InputError("Stop.")

    monkeypatch.setattr(partwhole, "export", export)
    assert cli("export", "mnist").err == "Warning: First line, second \\x1b[31mline.\nError: Stop.\n"


def test_a_warning_goes_above_the_progress_bar(cli, monkeypatch):
    def export(*arguments):
        with Display(quiet=False):
            warnings.warn("[red] stays text.", stacklevel=1)
        raise partwhole.InputError("Stop.")

    monkeypatch.setattr(partwhole, "export", export)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    erase_line = "\x1b[2K"
    before, after = cli("export", "mnist").err.split(f"{erase_line}Warning: [red] stays text.\n")
    assert "━" in before and "━" in after


@pytest.mark.skipif(os.name == "nt", reason="another signal stands in for Ctrl-Break")
def test_ctrl_break_waits_for_the_checkpoint(monkeypatch):
    monkeypatch.setattr(signal, "SIGBREAK", signal.SIGUSR1, raising=False)
    events = []
    previous = signal.signal(signal.SIGBREAK, lambda *_: events.append("stopped"))
    try:
        with deferred_signals() as pending:
            signal.raise_signal(signal.SIGBREAK)
            events.append("checkpoint")
    finally:
        signal.signal(signal.SIGBREAK, previous)
    assert (pending.signal, events) == (signal.SIGBREAK, ["checkpoint", "stopped"])


@pytest.mark.parametrize(("system", "advice"), [("Windows", "cmake.args=-TClangCL"), ("Darwin", "xcode-select")])
def test_missing_kernels_get_this_systems_advice(monkeypatch, system, advice):
    monkeypatch.setattr(native, "platform", SimpleNamespace(system=lambda: system))
    with pytest.warns(UserWarning, match=f"built without them.*{advice}"):
        native._load_failure.__wrapped__("unbuilt")

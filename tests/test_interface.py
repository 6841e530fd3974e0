"""What users' programs may rely on. `interface.txt` may gain entries, and never change or lose one."""

import dataclasses
import inspect
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import typer
from helpers import TINY_FIELDS, digit_page
from PIL import Image

import partwhole
from partwhole.aliases import ALIASES, aliases_of
from partwhole.benchmarks import suite
from partwhole.cli import app
from partwhole.data import make_glyph_scenes, write_boards
from partwhole.data.sources import KNOWN_NAMES
from partwhole.data.transforms.augment import Augmentation
from partwhole.models import MODELS, abilities
from partwhole.models.pose.dense import Candidates
from partwhole.models.pose.votes import InstanceVotes
from partwhole.nn import routing
from partwhole.ops.matrix import MatrixParents
from partwhole.storage.run_folder import shipped_names
from partwhole.studies import STUDIES, run_study
from partwhole.studies.runner import Study

RECORD = Path(__file__).with_name("interface.txt")
STORED = Path(__file__).with_name("stored") / "version-1"
PHOTO_GLOM = STORED.with_name("version-2") / "photo-glom"
MODEL_METHODS = ["forward", "loss", "read", "classify", "parse", "decode", "reconstruct"]
MODEL_METHODS += [
    "settle",
    "watch",
    "fill",
    "read_out",
    "recognise",
    "move",
    "generate",
    "locate",
    "votes",
    "name_parts",
    "part_names",
]
METHODS = {
    "ParseTree": ["roots", "children", "to_dict", "save"],
    "Frame": ["__matmul__", "inverse", "apply", "matrix", "from_matrix"],
    "Instance": ["frame", "corners", "to_dict"],
    "Located": ["to_dict"],
    "Inspection": ["to_dict"],
    "Finding": ["to_dict"],
    "Wholes": ["assignments"],
    "Split": ["batch", "take"],
    "Solids": ["split"],
    "PrimaryCapsules": ["count"],
    "RoutingRule": ["__call__"],
}
KEYED_BY_DATA = {"per_class", "scores", "islands", "ari", "mbo", "cosine", "others", "tables", "kinds"}


def parameters(function):
    """Each with its default, and with its place if it can be given by place. A renamed one has both names."""
    found = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    places = ["" if each.kind == each.KEYWORD_ONLY else f"{place}:" for place, each in enumerate(found, 1)]
    released = {new: old for old, new in ALIASES.get(function.__name__, {}).items()}
    return [
        f"{place}{each.replace(name=name, annotation=each.empty)}"
        for place, each in zip(places, found, strict=True)
        for name in (each.name, released.get(each.name, each.name))
    ]


def field_names(config_class):
    return [*(field.name for field in dataclasses.fields(config_class)), *aliases_of(config_class)]


def described(name, value, methods=()):
    if inspect.isclass(value) and issubclass(value, Exception):
        yield name, [value.__base__.__name__]
    elif value is partwhole.Model or value is partwhole.nn.RoutingRule or isinstance(value, property):
        yield name, []
    else:
        yield name, parameters(value) if callable(value) else list(value)
    for method in methods:
        if method in {key for kind in value.__mro__ if "partwhole" in kind.__module__ for key in vars(kind)}:
            yield from described(f"{name}.{method}", getattr(value, method))


def keys(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path)}
    if not isinstance(value, dict):
        return set()
    names = {key: path + ("*" if path[:-1].rpartition(".")[2] in KEYED_BY_DATA else key) for key in value}
    return {found for key, name in names.items() for found in keys(value[key], f"{name}.") or [name]}


def assert_recorded(prefix, found):
    lines = (line.split("  ") for line in RECORD.read_text("utf-8").splitlines() if line.startswith(prefix))
    recorded = {(name, item) for name, *items in lines for item in ["", *items]}
    current = {(prefix + name, item) for name, items in found for item in ["", *items]}
    assert not recorded - current, "This breaks programs that work with an earlier release."
    new = sorted(current - recorded)
    assert not new, f"This is new: if it is to be public for good, add it to {RECORD.name}: {new}"


def test_python_names_and_signatures():
    found = []
    for module in (partwhole, partwhole.data, partwhole.nn, partwhole.ops, partwhole.parsing):
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                methods = ["forward", *METHODS.get(name, ())] if inspect.isclass(value) else ()
                found += described(f"{module.__name__}.{name}", value, methods)
    results = abilities.Classification, abilities.Recognition, abilities.Settling, MatrixParents
    for result in (*results, Candidates, InstanceVotes):
        found += described(f"result {result.__name__}", result)
    found += [
        ("partwhole.models", partwhole.models.__all__),
        *described("partwhole.models.Recipe", partwhole.models.Recipe),
    ]
    assert_recorded("python ", found)


def test_models_and_their_fields_and_methods():
    found = []
    for name, model in MODELS.items():
        found += [(name, field_names(model.config_class))]
        found += list(described(name, model, MODEL_METHODS + ["read_scene"] * (name == "pose")))[1:]
    assert_recorded("model ", found)


def test_aliases():
    assert_recorded("alias ", [(owner, [f"{old}={new}" for old, new in ALIASES[owner].items()]) for owner in ALIASES])


def test_commands_and_flags_and_the_names_that_they_take():
    main = typer.main.get_command(app)
    found = [
        (name, [flag + "..." * each.multiple for each in command.params for flag in each.opts + each.secondary_opts])
        for name, command in {"partwhole": main, **main.commands}.items()
    ]
    names = {"DATA": KNOWN_NAMES, "RUN": shipped_names(), "study NAME": STUDIES, "bench NAME": suite.BENCHMARKS}
    names |= {"--routing": routing._BUILT_IN, "--augmentation": field_names(Augmentation)}
    assert_recorded("command ", [*found, *names.items()])


@pytest.mark.filterwarnings("ignore")
def test_json_keys(cli, run, train, monkeypatch, few_scenes):
    scenes, image = make_glyph_scenes(8), run.folder / "example.png"
    arrays = {"images": scenes.images, "labels": np.arange(8) % 2, "parts": scenes.parts, "wholes": scenes.wholes}
    np.savez("scenes.npz", test_hidden=scenes.parts == 1, **{f"test_{name}": each for name, each in arrays.items()})
    np.savez("wrong.npz", test_images=scenes.images, test_labels=np.arange(8) % 3)
    monkeypatch.setattr(suite, "milliseconds", lambda *steps: [1.0, 2.0])
    printed = SimpleNamespace(stdout=json.dumps(list(suite.BENCHMARKS["routing"]())))
    monkeypatch.setattr(suite, "subprocess", SimpleNamespace(run=lambda *arguments, **options: printed, PIPE=None))
    Path("scenes").mkdir()
    Image.fromarray(digit_page([("3", partwhole.Frame(30, 30))])[0].numpy() > 0.5).save("scenes/0.png")
    Path("scenes/frames.csv").write_text("file_name,label,x,y,angle,scale\n0.png,4,30,30,0,1")
    commands = {
        "evaluate classes": ["evaluate", run.folder, "wrong.npz", "--out", "out"],
        "evaluate islands": ["evaluate", "glom-glyphs", "scenes.npz"],
        "evaluate motions": ["evaluate", STORED / "transforming-autoencoder", "scenes.npz", "--out", "out"],
        "predict": ["predict", run.folder, image],
        "predict defects": ["predict", run.folder, image, "--good=0"],
        "evaluate defects": ["evaluate", run.folder, "wrong.npz", "--out", "out", "--good=0"],
        "parse": ["parse", run.folder, image, "--out", "out"],
        "parse masks": ["parse", PHOTO_GLOM, image, "--out", "out", "--save-masks=png"],
        "evaluate photographs": ["evaluate", PHOTO_GLOM, "scenes.npz", "--out", "out"],
        "locate": ["locate", "pose-digits", "scenes/0.png", "--out", "out"],
        "evaluate scenes": ["evaluate", "pose-digits", "scenes", "--out", "out"],
        "inspect": ["inspect", PHOTO_GLOM.with_name("inspector"), "scenes/0.png", "--threshold=0.01", "--out", "out"],
        "evaluate pieces": [
            "evaluate",
            PHOTO_GLOM.with_name("inspector"),
            write_boards("boards", 1, 1),
            "--out",
            "out",
        ],
        "export": ["export", STORED / "cnn", "--out", "model.onnx"],
        "bench": ["bench", "routing"],
        "doctor": ["doctor"],
    }
    values = {}
    for name, arguments in commands.items():
        outcome = cli(*arguments, "--json")
        assert outcome.status == 0, outcome.err
        values[name] = outcome.json_lines()
    study = run_study(Study("any", "?", (1, 1), {"one": lambda lab: {"title": {"row": {"column": 1.0}}}}), Path())
    values["results.json"] = json.loads((study / "results.json").read_bytes())
    values["metrics.jsonl"] = run.history
    for name in ("glom", "transforming-autoencoder", "pose"):
        options = {"model": name, "model_options": TINY_FIELDS[name], "epochs": 1, "out": name}
        values[f"metrics.jsonl of {name}"] = train(scenes.images, validation=0.25, **options).history
    metadata = {each.key: each.value for each in onnx.load("model.onnx").metadata_props}
    values["ONNX metadata"] = metadata | {"preprocessing": json.loads(metadata["preprocessing"])}
    found = [(name, sorted(keys(value))) for name, value in values.items()]
    tables = {"csv": ("predict", run.folder), "csv of locate": ("locate", "pose-digits")}
    for name, command in (tables | {"csv of defects": ("predict", run.folder, "--good=0")}).items():
        found.append((name, cli(*command, image, "--csv").out.splitlines()[0].split(",")))
    found.append(("csv of inspect", cli(*commands["inspect"][:3], "--csv").out.splitlines()[0].split(",")))
    assert_recorded("output ", found)

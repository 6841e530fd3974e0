import json
import re
import runpy
import statistics
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"
UPDATE = runpy.run_path(SCRIPTS / "update_results.py")
MEASURE = runpy.run_path(SCRIPTS / "measure_runs.py")

# For each claim's anchor: the study, the table, and the row and column of each of our figures.
CLAIMS = {
    "routing": ("routing", "MNIST", [("3 iterations, with reconstruction", "error, %"), ("CNN", "error, %")]),
    "overlap": ("runs", "Recipes", [(f"MultiMNIST, {row}", "test error, %") for row in ("capsules", "CNN")]),
    "affine": ("affine", "Affine MNIST", [(row, "affine, %") for row in ("Capsules", "CNN")]),
    "viewpoint": (
        "viewpoint-eth80",
        "Unseen azimuths, matched on familiar views",
        [(row, "unseen error, %") for row in ("Matrix capsules", "CNN")],
    ),
    "scrambled": ("scrambled", "All parts shuffled", [(row, "AUROC, faces") for row in ("Capsules", "CNN")]),
    "robustness": ("robustness", "Accuracy in %", [(row, "PGD") for row in ("Capsules", "CNN")]),
    "few-shot": (
        "few-shot",
        "Accuracy in %, against training images of each class",
        [(row, "10") for row in ("Capsules", "CNN")],
    ),
    "pose": ("pose", "R² of reading the change from the direction", [(row, "across") for row in ("Capsules", "CNN")]),
    "tree": (
        "tree",
        "Parts given to the right one of two figures; chance is 50%",
        [("Capsules", "edges by couplings, %"), ("CNN", "edges by gradients, %")],
    ),
    "natural": ("natural-cifar10-jpeg", "From scratch", [(row, "accuracy, %") for row in ("Capsules", "CNN")]),
}


def stored(study):
    return json.loads((UPDATE["STORED"] / f"{study}.json").read_bytes())


@pytest.mark.parametrize("page", UPDATE["PAGES"], ids=lambda page: page.stem)
def test_a_pages_tables_are_those_of_the_stored_json(page):
    text = page.read_text("utf-8")
    assert UPDATE["updated"](text) == text != UPDATE["updated"](text.replace("\n| ", "\n| 0"))


def test_every_stored_file_is_shown():
    text = "".join(page.read_text("utf-8") for page in UPDATE["PAGES"])
    assert all(f"<!-- {path.stem}: " in text for path in UPDATE["STORED"].iterdir())


def test_the_only_typed_table_is_the_summary_of_claims_and_its_figures_are_the_stored_ones():
    text = UPDATE["PAGES"][0].read_text("utf-8")
    (summary,) = re.findall(r"\n\n((?:\|.*\n)+)", text)
    ours = {re.search(r"\(#([\w-]+)\)", row)[1]: row.split("|")[3] for row in summary.splitlines()[2:]}
    assert ours.keys() == CLAIMS.keys()
    for claim, (study, title, cells) in CLAIMS.items():
        table = stored(study)["tables"][title]
        for typed, (row, column) in zip(re.findall(r"\d+\.\d+", ours[claim]), cells, strict=True):
            mean = statistics.fmean(table[row][column])
            value = 100 - mean if claim == "overlap" else mean
            assert typed == f"{value:.{len(typed.partition('.')[2])}f}", claim


def test_the_stored_runs_were_measured_with_the_arguments_that_the_script_has_now():
    for title, rows in stored("runs")["commands"].items():
        for name, commands in rows.items():
            row = MEASURE["TABLES"][title][1][name]
            assert commands.get("train") == MEASURE["TRAINING"].get(row.run)
            assert commands["evaluate"].partition(" ")[2] == row.evaluate


def test_a_smaller_training_set_keeps_the_test_images_and_shares_none_with_them(tmp_path):
    for name in ("a", "b"):
        (tmp_path / "all" / name).mkdir(parents=True)
        for number in range(10):
            (tmp_path / "all" / name / f"{name}{number}.png").touch()
    MEASURE["split_folders"](tmp_path / "all", tmp_path / "whole")
    MEASURE["split_folders"](tmp_path / "all", tmp_path / "few", 3)
    train, test, few_train, few_test = (
        {path.name for path in tmp_path.glob(f"{out}/{split}/*/*")}
        for out in ("whole", "few")
        for split in ("train", "test")
    )
    assert (len(train), len(test), len(few_train)) == (16, 4, 6)
    assert few_test == test and few_train < train and not train & test

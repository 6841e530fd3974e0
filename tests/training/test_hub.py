import json
import shutil

import pytest
from helpers import same_weights
from huggingface_hub import ModelCard, constants

import partwhole
from partwhole.storage import hub


@pytest.fixture
def cached(run, tmp_path, monkeypatch):
    """A run as the Hub's client leaves it after a download, with the client offline."""
    repository, commit = tmp_path / "models--someone--bars", "a" * 40
    snapshot = shutil.copytree(run.folder, repository / "snapshots" / commit, ignore=shutil.ignore_patterns("*.png"))
    (repository / "refs").mkdir()
    (repository / "refs/v1").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.fetched.cache_clear()
    return snapshot


def test_a_run_loads_from_the_hub_and_its_cache_is_not_written_to(cached, run, bars):
    assert same_weights(partwhole.load("hf://someone/bars@v1"), run.model)
    assert partwhole.evaluate("hf://someone/bars@v1", bars, quiet=True)["pictures"] == []


@pytest.mark.parametrize(
    ("name", "message"),
    [("someone/bars", "not a run folder"), ("hf://someone/else", "cannot be fetched"), ("hf://a/b/c", "OWNER/NAME")],
)
def test_only_the_prefix_reaches_the_hub(cached, name, message):
    with pytest.raises(partwhole.InputError, match=message):
        partwhole.load(name)


def test_the_card_is_one_that_the_hub_reads_and_names_stay_text(run, bars, tmp_path):
    text = (run.folder / "README.md").read_text()
    assert ModelCard(text).data.pipeline_tag == "image-classification" and str(bars.parent) not in text
    model = partwhole.load(run.folder)
    model.classes = ("a\n```\n# b", "<img>", "c")
    partwhole.save(model, tmp_path)
    block = (tmp_path / "README.md").read_text().partition("```json\n")[2].partition("\n```\n")[0]
    assert json.loads(block)["classes"] == list(model.classes)

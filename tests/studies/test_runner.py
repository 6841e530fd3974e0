import json

import pytest
import torch
from helpers import TINY, first_seed

import partwhole
from partwhole.studies import run_study
from partwhole.studies.runner import Study
from partwhole.training import checkpoint_manager


def test_a_study_gives_the_spread_over_seeds_and_resumes(tmp_path):
    calls = []

    def experiment(lab):
        calls.append(lab.seed)
        return {"Title": {"first": {"score": lab.seed / 2}, "second": {"other": 250.0}}}

    study = Study("why", "Why?", (1, 1), {"one": experiment, "two": experiment})
    run_study(study, tmp_path, seeds=2, only=["one"])
    folder = run_study(study, tmp_path, seeds=3, only=["one"])
    assert calls == [0, 1, 2] and "0.500 ± 0.500" in (folder / "results.md").read_text()
    assert json.loads((folder / "results.json").read_text())["tables"]["Title"]["first"] == {"score": [0, 0.5, 1]}
    assert [path.name for path in folder.glob("*.png")] == ["one.png"]


def test_studies_share_a_model_only_if_its_data_options_and_seed_are_the_same(bars, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_manager, "draw_run", lambda *arguments: None)
    read = []

    @torch.no_grad()  # as experiments that only measure do; training must still work
    def experiment(lab):
        for name, epochs in [("bars", 1), ("bars", 2), ("other", 1)]:
            last = lab.trained(name, lambda: read.append(lab.seed) or bars, epochs=epochs, model_options=TINY)[1]
        return {"Title": {"row": {"loss": last["train_loss"]}}}

    for name, seeds in (("first", 1), ("second", 2)):
        run_study(Study(name, "Why?", (1, 1), {"one": experiment}), tmp_path, seeds=seeds, device="cpu")
    assert read == [0, 0, 0, 1, 1, 1]


def test_changed_data_is_measured_again_and_a_quick_run_leaves_a_full_one(tmp_path):
    (data := tmp_path / "data").mkdir()
    study = Study("why", "Why?", (1, 1), {"one": lambda lab: {"T": {"files": {"n": len(list(data.iterdir()))}}}}, "any")
    for count in (1, 2):
        (data / str(count)).touch()
        assert first_seed(full := run_study(study, tmp_path, data=data)) == [{"files": {"n": count}}]
    run_study(study, tmp_path, data=data, effort=0.1, seeds=2)
    assert "full size, with one seed" in (full / "results.md").read_text()


def test_data_is_refused_where_it_is_missing_or_not_wanted(tmp_path):
    for takes, data, message in [(None, tmp_path, "its own data"), ("a folder", tmp_path / "no", "give a folder")]:
        with pytest.raises(partwhole.InputError, match=message):
            run_study(Study("why", "Why?", (1, 1), {}, takes), tmp_path, data=data)

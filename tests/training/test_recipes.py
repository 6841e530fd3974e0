import shlex
import tomllib
from pathlib import Path

import pytest
import torch

import partwhole
from partwhole.data import DataSet, Split
from partwhole.options import with_config_file
from partwhole.training import checkpoint_manager, session
from partwhole.training.budget import StepBudget

RECIPES = sorted((Path(__file__).parents[2] / "recipes").glob("*.toml"))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_a_recipe_names_its_command_and_trains_as_it_says(path, tmp_path, monkeypatch):
    monkeypatch.setattr(session, "_budget", lambda *arguments: StepBudget(1))
    monkeypatch.setattr(checkpoint_manager, "draw_run", lambda *arguments: None)
    text, views = path.read_text("utf-8"), torch.cartesian_prod(*map(torch.tensor, ([0, 1], [0, 40], [30])))
    assert shlex.split(text.splitlines()[0])[-2:] == ["--config", f"recipes/{path.name}"]
    split = Split(torch.rand(4, 1, 20, 20), views[:, 0], views=views)
    data, options = DataSet("", ("a", "b"), train=split, validation=split), with_config_file(path, {})
    run = partwhole.train(data, **options, out=tmp_path, device="cpu", quiet=True)
    wanted = tomllib.loads(text)
    stored = partwhole.storage.run_folder.read_config(run.folder)
    assert stored.model == wanted["model"]
    assert all(getattr(stored.training.recipe, key) == wanted[key] for key in wanted.keys() & {"epochs", "schedule"})
    assert all(hasattr(run.model.config, key) for key in wanted.get("set", {}))


def test_the_schedule_may_differ_from_the_models_own(train, bars, tmp_path):
    rates = [
        train(bars, out=tmp_path / name, epochs=2, schedule=name).history[-1]["learning_rate"]
        for name in ("triangular", "exponential")
    ]
    assert rates[0] != rates[1]
    with pytest.raises(partwhole.InputError, match="schedule"):
        train(bars, schedule="cosine")

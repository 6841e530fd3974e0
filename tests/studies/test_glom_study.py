import functools
import json

import pytest
from helpers import first_seed

from partwhole import load
from partwhole.studies import STUDIES, run_study
from partwhole.studies.glom import fixtures
from partwhole.training import checkpoint_manager

pytestmark = pytest.mark.usefixtures("sketches")


def results_of(root, *only):
    return first_seed(run_study(STUDIES["glom"], root, effort=0.04, only=only, device="cpu"))


@pytest.fixture
def shipped(monkeypatch):
    monkeypatch.setattr(fixtures, "glyph_model", lambda *arguments, **fields: (load("glom-glyphs"), 0.2))


def test_glom_beats_the_baselines_and_its_vectors_tell_kind_and_place(shipped, tmp_path):
    glyphs, figures, vectors = results_of(tmp_path, "readout")
    for table in (glyphs, figures):
        for level in ("ARI of parts", "ARI of wholes"):
            assert table["GLOM"][level] > 0.1 + max(row[level] for name, row in table.items() if name != "GLOM")
    assert vectors["Glyphs"]["kind right"] > 0.8 and vectors["Glyphs"]["place's median error, pixels"] == 0


def test_a_clamped_whole_puts_its_parts_in_a_hidden_box_only_by_settling(shipped, tmp_path):
    (table,) = results_of(tmp_path, "causes")
    for edit in ("moved", "replaced"):
        assert min(table[f"One whole {edit}"].values()) > 0.9
        for control in (f"Control: not {edit}", f"Control: {edit}, no settling"):
            assert max(table[control]["its parts: right"], table[control]["decoded pixels: IoU"]) < 0.3


def test_the_state_comes_to_rest_and_context_decides(shipped, tmp_path):
    settling, stopping, ambiguity = results_of(tmp_path, "convergence")
    assert settling["Step 32"]["change"] < 0.1 * settling["Step 2"]["change"]
    assert stopping["Tolerance 0.2"]["steps"] < stopping["Tolerance 0"]["steps"]
    decided = ambiguity["Within whole B, step 8"]
    assert decided["whole B"] > 0.1 + max(decided["whole A"], decided["whole C"])
    assert max(ambiguity["Alone, step 1"].values()) < 0.1 + min(ambiguity["Alone, step 1"].values())


def test_generalisation_and_accounting_measure_what_they_name(shipped, tmp_path):
    glyphs, _, video = results_of(tmp_path, "generalisation")
    assert glyphs["6 wholes"]["ARI of wholes"] > 0.9 > glyphs["New wholes of the same glyphs"]["ARI of wholes"]
    assert video["8 a frame, afresh"]["ARI of wholes"] > 0.9
    assert video["1 a frame, carried over"]["ARI of wholes"] > 0.1 + video["1 a frame, afresh"]["ARI of wholes"]
    (costs,) = results_of(tmp_path / "other", "accounting")
    assert costs["No ground: parts"]["attention edges"] == (24 * 5 - 6) ** 2 - 24**2
    assert costs["Glyphs × 10: wholes"]["state, kB"] == pytest.approx(10 * 60 * 64 * 4 / 1000)


def test_variants_are_trained_once_each_with_their_own_fields(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_manager, "draw_run", lambda *arguments: None)
    monkeypatch.setattr(fixtures, "glyphs", functools.partial(fixtures.glyphs, count=50))
    monkeypatch.setattr(fixtures, "training_glyphs", lambda lab, count: fixtures.glyphs(lab).images)
    monkeypatch.setattr(fixtures, "glyph_model", functools.partial(fixtures.glyph_model, dim=8, width=8, steps=2))
    results_of(tmp_path, "collapse", "ablation")
    configs = [json.loads(path.read_text())["model_config"] for path in tmp_path.glob("runs/*/*/config.json")]
    assert len(configs) == len({json.dumps(config) for config in configs}) == 13

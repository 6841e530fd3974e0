"""The studies of capsules: each runs at a tiny size. `test_known_answers.py` checks what they score."""

import pytest
import torch
from helpers import first_seed, write_class_folders

import partwhole
from partwhole.data import DataSet, Split, make_figures
from partwhole.studies import STUDIES, affine, natural, overlap, pose, robustness, run_study, tree, viewpoint
from partwhole.studies.comparison import COMPARED_MODELS, auroc
from partwhole.studies.runner import Lab
from partwhole.training import checkpoint_manager


def few_solids():
    views = torch.cartesian_prod(torch.arange(5), torch.tensor([0, 180]), torch.tensor([30, 60]))
    split = Split(torch.rand(len(views), 2, 32, 32), views[:, 0], views=views)
    return DataSet("solids", tuple("abcde"), train=split, test=split)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


@pytest.fixture
def tables(root, made_up_mnist, sketches, monkeypatch):
    monkeypatch.setattr(checkpoint_manager, "draw_run", lambda *arguments: None)
    monkeypatch.setattr(viewpoint, "_solids", lambda *counts: few_solids())
    return lambda name, effort=0.0004, **options: first_seed(
        run_study(STUDIES[name], root, effort=effort, device="cpu", **options)
    )


@pytest.mark.parametrize(
    ("name", "extra_row", "column"),
    [
        ("overlap", "Recurrent glimpses", "both right, %"),
        ("affine", "Spatial transformer", "affine, %"),
        ("viewpoint", "Matrix capsules", "unseen error, %"),
        ("scrambled", None, "AUROC, faces"),
        ("robustness", None, "PGD"),
        ("few-shot", None, "1"),
        ("pose", "Control: the pixels", "across"),
        ("tree", None, "edges by gradients, %"),
    ],
)
def test_a_study_trains_every_model_on_equally_many_images(tables, root, name, extra_row, column, monkeypatch):
    seen, trained = [], Lab.trained

    def recording(*arguments, **options):
        model, metrics = trained(*arguments, **options)
        seen.append(metrics["images"])
        return model, metrics

    monkeypatch.setattr(Lab, "trained", recording)
    table = tables(name, only=["vectors", "matrices"] if name == "viewpoint" else ())[0]
    assert set(table) == {*COMPARED_MODELS, extra_row} - {None}
    assert all(column in row for row in table.values()) and list((root / f"{name}-quick").glob("*.png"))
    assert len(seen) >= len(COMPARED_MODELS) and len(set(seen)) == 1


def test_the_routing_study_trains_what_its_rows_name(tables, root):
    (table,) = tables("routing")
    configs = [partwhole.load(run).config for run in root.glob("runs/*/mnist-compact-*")]
    paper = {(config.routing, config.reconstruction_weight > 0) for config in configs}
    assert paper >= {(rule, has_decoder) for rule in ("uniform", "dynamic") for has_decoder in (True, False)}
    assert len(table) == len(configs) + 1 == 10


def test_the_decoders_study_draws_with_each_decoder(tables, root):
    (table,) = tables("decoders", effort=0.1)
    assert list(table) == ["None", "Plain", "Masked", "Diffusion"] and "sharpness" not in table["None"]
    assert len({row.get("squared error") for row in table.values()}) == 4
    assert list(root.glob("decoders-quick/*/drawn.png"))


def test_views_come_from_file_names_and_test_objects_are_never_trained_on():
    facts = [(label, number, azimuth) for label in range(2) for number in range(10) for azimuth in (0, 315)]
    names = [f"{label}/toy-{number}-066-{azimuth:03}.png" for label, number, azimuth in facts]
    split = viewpoint._with_named_views(Split(torch.rand(40, 1, 2, 2), torch.tensor(facts)[:, 0], names))
    assert split.views[[1, -2]].tolist() == [[0, 315, 24], [19, 0, 24]]
    tested = []
    for seed in range(3):
        train, test = viewpoint._hold_out_objects(split, seed)
        assert test.labels.bincount().tolist() == [6, 6] and not torch.isin(train.views[:, 0], test.views[:, 0]).any()
        tested += test.names
    assert len(set(tested)) == 36


def test_the_better_models_stop_at_the_worst_ones_familiar_accuracy(tables, monkeypatch):
    errors, targets = iter([10.0, 25.0, 5.0, 20.0]), []

    def scored(lab, splits, kind, options, until=None):
        targets.append(until)
        return {"familiar error, %": 24.0 if until else next(errors)}

    monkeypatch.setattr(viewpoint, "_scored", scored)
    matched = tables("viewpoint", effort=0.0005, only=["matched"])[1]
    assert targets[4:] == pytest.approx([0.75] * 3, abs=2e-4) and max(targets[4:]) <= 0.75
    assert [row["familiar error, %"] for row in matched.values()] == [24, 25, 24, 24]


def test_the_natural_study_takes_a_users_images(tables, backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(natural, "BACKBONE", backbone)
    scratch, frozen = tables("natural", data=write_class_folders(tmp_path, size=(16, 16)))
    assert "Capsules, none of the above" in scratch and scratch["CNN"]["images seen"] == 4 * 24
    assert frozen["Linear layer"]["accuracy, %"] > 50


def test_data_that_is_not_the_published_set_is_refused(tables, bars):
    for name, message in [("affine", affine.STUDY.takes), ("viewpoint", "known views")]:
        with pytest.raises(partwhole.InputError, match=message):
            tables(name, data=bars)


def test_auroc_is_the_chance_of_the_right_order():
    assert auroc(torch.tensor([3.0, 1.0]), torch.tensor([2.0, 0.0])) == 0.75


def test_ink_goes_to_the_digit_that_draws_it_more():
    true = torch.tensor([[[[1.0, 1, 0, 0]], [[0, 1, 1, 0]]]])
    given = [overlap._separation(drawn, true)["ink given to its digit, %"] for drawn in (true, true * 0, true.flip(1))]
    assert given == [100, 50, 0]


def test_an_edge_is_right_if_the_parts_own_whole_claims_it_more():
    parts, claims = torch.tensor([[0, 1, 2, 9, 10]]), torch.tensor([[[9.0, 2, 0, 0, 1]], [[0, 1, 1, 1, 1]]])
    assert tree.edges_right(claims, parts).tolist() == [1, 0, 1, 0.5]


def test_a_pose_is_read_only_from_directions_that_follow_it():
    labels, noise, amounts = torch.arange(200) % 2, torch.randn(5, 200, 16), torch.tensor(pose._AMOUNTS)
    following = 0.05 * noise + amounts[:, None, None] * torch.randn(2, 16)[labels]
    assert pose.linear_r_squared(following, labels) > 0.98 and pose.linear_r_squared(noise, labels) < 0.1
    labels[0] = 2  # a class of one image is left out
    assert pose.linear_r_squared(following, labels) > 0.98


def test_attacks_keep_their_budgets_and_lower_the_true_class():
    model, figures = partwhole.load("figures").requires_grad_(False), make_figures(10)
    images, labels = figures.images / 255, figures.labels
    pixel = robustness.one_pixel_attack(model, images, labels)
    fgsm, pgd = (robustness.pgd_attack(model, images, labels, steps) for steps in (1, 10))
    assert ((pixel != images).sum((1, 2, 3)) == 1).all() and (pgd - images).abs().max() <= 0.1 + 1e-6
    leads = [float(robustness._log_margin(model, each, labels).mean()) for each in (pgd, fgsm, pixel, images)]
    assert leads == sorted(set(leads))

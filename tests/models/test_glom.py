import copy

import numpy as np
import pytest
import torch
from helpers import TINY_FIELDS, assert_close, made_up_profile, same_weights

import partwhole
from partwhole.data import make_glyph_scenes, open_data
from partwhole.data.transforms.background import UniformBackground
from partwhole.models import build_model
from partwhole.models.glom import mixing
from partwhole.models.glom.columns import rotary_phases, rotate

SOURCES = ("bottom_up", "top_down", "persistence", "lateral")


def glom(image_shape=(1, 24, 24), **fields):
    return partwhole.create_model("glom", image_shape=image_shape, **{"dim": 16, "width": 16, "steps": 3} | fields)


def scenes(count=4, **options):
    return make_glyph_scenes(count, wholes=2, **options).images / 255


@pytest.mark.parametrize(
    ("shape", "fields", "grid"),
    [
        ((1, 32, 32), {}, (32, 32)),
        ((3, 9, 14), {"levels": 3}, (9, 14)),
        ((2, 11, 7), {"levels": 5, "patch": 3}, (4, 3)),
        ((1, 1, 1), {"levels": 1}, (1, 1)),
        ((3, 65, 40), {"background": [0.5]}, (33, 20)),
    ],
)
def test_any_shape_patch_and_number_of_levels_settles_trains_and_parses(shape, fields, grid):
    model, images = glom(shape, **fields), torch.rand(2, *shape)
    settling = model.settle(images, history=True)
    assert settling.history.shape == (3, 2, model.config.levels, *grid, 16)
    assert torch.equal(settling.history[-1], settling.states)
    lengths = settling.states.norm(dim=4)
    torch.testing.assert_close(lengths, settling.mask[:, None].expand_as(lengths).float(), atol=1e-3, rtol=0)
    sum(model.loss(images).values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert [level.labels.shape for level in model.parse(images[0]).levels] == [shape[1:]] * model.config.levels
    assert model.fill(images, torch.rand(2, *shape[1:]) < 0.3).shape == images.shape


@pytest.mark.parametrize("images", [torch.zeros(0, 1, 24, 24), torch.zeros(3, 1, 24, 24), torch.ones(1, 1, 24, 24)])
@pytest.mark.parametrize("background", [None, [0]])
def test_empty_batches_and_blank_images_stay_finite(images, background):
    model = glom(background=background, levels=3, contrast_weight=1, variance_weight=1)
    loss = sum(model.loss(images).values())
    loss.backward()
    assert loss.isfinite() and model(images).states.isfinite().all()
    used = model.parameters() if len(images) else [model.network.log_weights]
    assert all(parameter.grad.isfinite().all() for parameter in used)


def test_a_step_is_the_normalised_sum_of_its_four_sources():
    weights = dict(zip(SOURCES, (0.5, 0.7, 1.1, 1.3), strict=True))
    model, images = glom(**weights).double(), torch.rand(1, 1, 6, 7, dtype=torch.float64)
    network, (before, after) = model.network, model.settle(images, steps=2, history=True).history[:, 0]
    turns = rotary_phases(torch.cartesian_prod(torch.arange(6), torch.arange(7)), network.frequencies).unflatten(
        1, (6, 7)
    )
    own = rotate(before, turns.conj())
    seen = network.read(torch.nn.functional.unfold(torch.cat([images - 0.5, 0 * images], 1), 5, padding=2)[0].T)
    gain = 2 / 16**0.5
    predicted = gain * (0.5 * seen.view(6, 7, 16) + 0.7 * network.downward[0](4 * own[1]))
    lateral = partwhole.ops.neighbourhood_attention(before[:1], 2, 4.0)[0]
    total = rotate(predicted, turns[0]) + 1.1 * before[0] + 1.3 * lateral
    torch.testing.assert_close(after[0], total / total.norm(dim=2, keepdim=True))


@pytest.mark.parametrize("field", [*SOURCES, "location"])
def test_a_zero_removes_its_own_source_and_nothing_else(field):
    full, without = glom(background=[0]), glom(background=[0], **{field: 0})
    without.load_state_dict(full.state_dict())
    assert (full(scenes()).states - without(scenes()).states).abs().max() > 0.01
    if field == "location":
        full.network.paced_frequencies.data.zero_()
    else:
        full.network.log_weights.data[:, SOURCES.index(field)] = -torch.inf
    assert_close([without(scenes()).states], [full(scenes()).states])


def test_with_only_persistence_nothing_moves_and_settling_stops_early():
    settling = glom(bottom_up=0, top_down=0, lateral=0).settle(scenes(), steps=9, tolerance=1e-3)
    assert len(settling.changes) == 2


def test_moving_the_image_moves_the_islands_and_turns_their_vectors():
    model, images = glom(background=[0]), torch.nn.functional.pad(scenes(), [6] * 4)
    still, moved = model(images).states, model(images.roll((3, -2), (2, 3))).states
    turns = rotary_phases(torch.tensor([[3, -2]]), model.network.frequencies)[:, None]
    assert_close([moved], [rotate(still.roll((3, -2), (2, 3)), turns)], 1e-3)


def test_the_kernels_give_the_float64_references_states_whatever_the_batch():
    model, images = glom(background=[0], levels=3), scenes()
    states = model(images).states
    assert_close([states], [copy.deepcopy(model).double()(images.double()).states], 1e-3)
    assert_close([model(images[2:3]).states], [states[2:3]])


def test_a_still_video_is_one_long_settling():
    model, images = glom(background=[0]), scenes()
    *_, last = model.watch([images] * 3, steps=2)
    assert_close([last.states], [model.settle(images, steps=6).states], 1e-3)


def test_hidden_pixels_are_not_seen_and_the_others_are_kept():
    model, images, hidden = glom(background=[0]), scenes(), torch.zeros(4, 24, 24, dtype=torch.bool)
    hidden[:, 8:14, 8:14] = True
    filled = model.fill(images, hidden)
    assert torch.equal(filled, model.fill(images.where(~hidden[:, None], 1 - images), hidden))
    assert torch.equal(filled[:, 0][~hidden], images[:, 0][~hidden])


def test_each_loss_has_its_own_weight_and_zero_drops_it():
    def terms(**weights):
        torch.manual_seed(0)
        return glom(background=[0], **weights).loss(scenes(8))

    names = ("reconstruction", "consensus", "grouping", "contrast", "variance")
    ones = terms(**{f"{name}_weight": 1 for name in names})
    scaled = terms(**{f"{name}_weight": weight for weight, name in enumerate(names)})
    assert list(scaled) == list(names[1:])
    assert [(scaled[name] / ones[name]).item() for name in scaled] == pytest.approx([1, 2, 3, 4])


def test_training_never_reads_a_mask(train, tmp_path):
    truth, runs = make_glyph_scenes(20, wholes=2), []
    for name, order in (("true", torch.arange(24 * 24)), ("scrambled", torch.randperm(24 * 24))):
        parts, wholes = (mask.flatten(1)[:, order].view_as(mask) for mask in (truth.parts, truth.wholes))
        arrays = {"images": truth.images, "parts": parts, "wholes": wholes, "hidden": parts == 1}
        splits = {"train": slice(16), "validation": slice(16, None)}
        path = tmp_path / f"{name}.npz"
        np.savez(path, **{f"{split}_{key}": arrays[key][rows] for split, rows in splits.items() for key in arrays})
        assert set(open_data(path, labelled=False).train.masks) == {"parts", "wholes", "hidden"}
        runs.append(train(path, model="glom", model_options=TINY_FIELDS["glom"], epochs=2, out=tmp_path / name))
    assert same_weights(runs[0].model, runs[1].model)
    assert runs[0].history[-1]["validation_loss"] == runs[1].history[-1]["validation_loss"]


def test_the_scene_level_trains_under_autocast():
    model = glom(background=[0], levels=3)
    with torch.autocast("cpu", torch.bfloat16):
        loss = sum(model.loss(scenes(8)).values())
    loss.backward()
    assert all(parameter.grad.isfinite().all() and parameter.grad.any() for parameter in model.parameters())


def test_an_overlay_keeps_both_images_and_knows_which_is_which():
    images = scenes(8)
    mixture = mixing.overlay(images, (0.0,), 0.2)
    assert torch.equal(mixture.sources == 2, (images[:, 0] > 0) & (mixture.sources > 0))
    shared = ((mixture.images[:, 0] > 0) & (mixture.sources == 0)).sum((1, 2))
    assert (mixture.images.sum((1, 2, 3)) + shared == 60).all()
    assert torch.equal(mixture.components > 0, mixture.sources == 2)


def test_a_paste_takes_each_pixel_from_the_image_that_it_names():
    images = torch.rand(4, 3, 16, 16)
    mixture = mixing.paste_blobs(images)
    assert torch.equal((mixture.images == images).all(1), mixture.sources == 2)
    assert torch.equal((mixture.images == images.roll(1, 0)).all(1), mixture.sources == 1)


def test_a_collapsed_state_and_a_scattered_one_get_warnings():
    image, collapsed = scenes(1)[0], glom(background=[0], location=False)
    for network in (collapsed.network.read, *collapsed.network.upward, *collapsed.network.downward):
        torch.nn.init.zeros_(network[-1].weight)
    assert "collapsed" in collapsed.parse(image).warning
    assert "all background" in collapsed.parse(0 * image).warning
    trained = partwhole.load("glom-glyphs")
    assert trained.parse(image).warning is None and "no islands" in trained.parse(image, threshold=0.9999).warning
    assert "background differs" in trained.parse(0.3 + 0.7 * image).warning
    torch.nn.init.zeros_(trained.network.upward[0][-1].weight)  # turned by position, one vector looks like many
    assert "collapsed: its wholes" in trained.parse(image).warning


def test_a_uniform_background_is_found_only_where_there_is_one():
    on_paper = torch.tensor([0.9, 0.8, 0.7]).view(3, 1, 1) - 0.5 * scenes(20) + 0.01 * torch.randn(20, 3, 24, 24)
    background = UniformBackground.of(on_paper)
    assert background.colour == pytest.approx((0.9, 0.8, 0.7), abs=0.01)
    model = build_model("glom", (3, 24, 24), 0, {}, made_up_profile(blank=background))
    assert model(on_paper).mask.sum() == 20 * 30
    assert UniformBackground.of(torch.rand(20, 3, 24, 24)) is None


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dim": 7}, "dim"),
        ({"part_radius": 5, "whole_radius": 3}, "part_radius"),
        ({"background": [0, 0]}, "background"),
    ],
)
def test_bad_fields_are_named(fields, cause):
    with pytest.raises(partwhole.InputError, match=cause):
        glom(**fields)


def test_a_model_without_any_loss_is_refused():
    with pytest.raises(partwhole.InputError, match="nothing to learn"):
        glom(reconstruction_weight=0, consensus_weight=0, grouping_weight=0)


def test_bad_arguments_are_named():
    model, images = glom(), scenes()
    for call, cause in [
        (lambda: model.settle(images, steps=0), "steps"),
        (lambda: model(images.expand(-1, 3, -1, -1)), r"\(4, 3, 24, 24\)"),
        (lambda: model.settle(images, hidden=images), "hidden"),
        (lambda: model.settle(images[:1], start=model(images).states), "states"),
        (lambda: model.parse(images), "one image"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()

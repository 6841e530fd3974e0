"""What the shipped digit model finds on pages that are drawn in known frames."""

import dataclasses
import math

import pytest
import torch
from helpers import digit_page, turn_between
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import partwhole
from partwhole import Frame, InputError
from partwhole.geometry import warp_affine
from partwhole.models.pose import pyramid

DIGITS = [("3", Frame(25, 30, 40)), ("4", Frame(64, 66, -120, 1.1)), ("7", Frame(101, 35, 175, 0.9))]
MIXED = [("3", Frame(25, 30, 40, 0.9)), ("4", Frame(85, 55, -120, 1.9))]


@pytest.fixture(scope="module")
def model():
    return partwhole.load("pose-digits")


def configured(**fields):
    model = partwhole.load("pose-digits")
    model.config = model.detector.config = dataclasses.replace(model.config, **fields)
    return model


def assert_found(instances, expected, pixels=2.5, degrees=20, growth=0.2):
    """By default within what is left open by which way up, and how large, a handwritten digit is."""
    instances, expected = sorted(instances, key=lambda each: each.label), sorted(expected, key=lambda each: each[0])
    assert [each.label for each in instances] == [label for label, _ in expected]
    for found, (_, frame) in zip(instances, expected, strict=True):
        assert math.dist((found.x, found.y), (frame.x, frame.y)) < pixels * frame.scale
        assert turn_between(found.angle, frame.angle) < degrees and abs(math.log(found.scale / frame.scale)) < growth


def labelled(instances, motion=None):
    return [(each.label, (motion or Frame()) @ each.frame) for each in instances]


@settings(max_examples=15, phases=[Phase.generate])
@given(st.sampled_from("347"), st.builds(Frame, *[st.floats(40, 70)] * 2, st.floats(-180, 180), st.floats(0.9, 2)))
def test_move_turn_or_scale_the_image_and_the_frame_follows(model, digit, placed):
    page, motion = digit_page([(digit, Frame(20, 20))], (40, 40)), placed @ Frame(-20, -20)
    moved = warp_affine(page[None], motion.matrix(), (110, 113), mode="bicubic")[0].clamp(0, 1)
    (before,) = model.locate(page)
    assert_found(model.locate(moved, scales=(0.8, 2.2)), labelled([before], motion), 1.2, 10, 0.15)


def test_a_quarter_turn_of_a_page_turns_every_instance_and_its_parts(model):
    motion, page = Frame(0, 128, 90), digit_page(DIGITS)
    before, after = (sorted(model.locate(each), key=lambda one: one.label) for each in (page, page.rot90(1, (1, 2))))
    assert_found(before, DIGITS)
    assert_found(after, labelled(before, motion), 0.3, 3, 0.03)
    for first, second in zip(before, after, strict=True):
        torch.testing.assert_close(motion.apply(first.corners), Frame().apply(second.corners), atol=1, rtol=0)


def test_an_instances_box_parts_and_uncertainty_are_in_the_images_pixels(model):
    (found,) = model.locate(digit_page([("3", Frame(60, 50, 90, 3))]), scales=(2.5, 3.5))
    upright = found.frame.inverse().apply
    torch.testing.assert_close(
        upright(found.corners), 14 * torch.tensor([[-1, -1], [1, -1], [1, 1], [-1, 1.0]]).double()
    )
    assert len(found.parts) >= 5 and sum(part.agreement > 0.5 for part in found.parts) >= 4
    for part in found.parts:
        x, y = upright((part.x, part.y)).tolist()
        assert (x < -3, x > 3, y < -3, y > 3) == tuple(each in part.name for each in ("left", "right", "top", "bottom"))
        assert part.agreement < 0.5 or math.dist((part.vote.x, part.vote.y), (found.x, found.y)) < 12
    (small,) = model.locate(digit_page([("3", Frame(20, 17, 90))], (32, 40)))
    ratios = [found.uncertainty[key] / small.uncertainty[key] for key in ("x", "y", "angle", "scale")]
    assert ratios == pytest.approx([3, 3, 1, 3], rel=0.4) and len({found, small}) == 2


@pytest.mark.parametrize("angle", [0, 50, 90, 135])
def test_a_symmetric_digit_is_found_once_at_one_of_its_angles(model, angle):
    (found,) = model.locate(digit_page([("8", Frame(24, 24, angle))], (48, 48)))
    assert found.label == "8" and turn_between(found.angle, angle, 180) < 25


def test_an_empty_page_has_no_instances(model):
    paper = torch.linspace(0.5, 0.9, 90) + 0.01 * torch.randn(1, 70, 90)
    for page in (torch.zeros(1, 70, 90), torch.ones(1, 70, 90), paper, torch.ones(1, 1, 1), torch.rand(1, 2, 300)):
        assert model.locate(page) == []
    assert model.parse(paper).warning == "No object was found."


def test_autocast_finds_the_same_digits(model):
    with torch.autocast("cpu", torch.bfloat16):
        assert_found(model.locate(digit_page(DIGITS)), DIGITS)


def test_dark_ink_on_shaded_paper_is_read(model):
    page = torch.linspace(0.45, 0.9, 128) * (1 - 0.7 * digit_page(DIGITS)) + 0.01 * torch.randn(1, 96, 128)
    assert_found(model.locate(page), DIGITS)


def test_only_the_ranges_of_scale_and_angle_are_searched(model):
    assert_found(model.locate(digit_page(MIXED), scales=(0.8, 2.2)), MIXED)
    assert_found(model.locate(digit_page(MIXED), scales=(1.7, 2.2)), MIXED[1:])
    found = configured(max_angle=45).locate(digit_page(DIGITS))
    assert "3" in [each.label for each in found] and all(abs(each.angle) <= 60 for each in found)


def test_tiles_find_what_the_whole_image_does_even_on_their_borders(model, monkeypatch):
    page = digit_page([("3", Frame(44, 48, 40)), ("4", Frame(88, 20, -120)), ("7", Frame(100, 70, 175))])
    whole, sizes = model.locate(page), []
    monkeypatch.setattr(pyramid, "_TILE", 2)
    with model.detector.register_forward_pre_hook(lambda module, inputs: sizes.append(inputs[0].shape[3])):
        assert_found(model.locate(page), labelled(whole), 0.05, 0.5, 0.01)
    assert len(whole) == 3 and len(sizes) == 6 and max(sizes) <= 100


@pytest.mark.parametrize(("digits", "max_scale"), [(DIGITS, 1.25), (MIXED, 2.2)])
def test_forward_gives_a_batch_the_instances_of_locate(digits, max_scale):
    model, page = configured(max_scale=max_scale), digit_page(digits)
    with torch.no_grad():
        scores, labels, frames, uncertainties = model(torch.stack([page, 0 * page]))
    count = len(digits)
    assert (scores > 0).sum(1).tolist() == [count, 0] and not frames[0, count:].any()
    assert torch.equal(scores, scores.sort(descending=True).values)
    found = [(model.classes[labels[0, k]], Frame(*frames[0, k])) for k in range(count)]
    assert_found(instances := model.locate(page), found, 0.5, 4, 0.06)  # the levels are padded differently
    own = next(each for each in instances if each.label == found[0][0])
    assert uncertainties[0, 0].tolist() == pytest.approx(list(own.uncertainty.values()), rel=0.15)


def test_it_classifies_and_parses_at_any_angle(model):
    photos = torch.stack([digit_page([(label, Frame(14, 14, frame.angle))], (28, 28)) for label, frame in DIGITS])
    assert [each.label for each in partwhole.predict(model, photos)] == ["3", "4", "7"]
    tree = model.parse(page := digit_page(DIGITS))
    parts, wholes = (level.labels for level in tree.levels)
    assert [node.id for node in tree.nodes] == list(range(len(tree.nodes))) and len(tree.roots) == 3
    assert all(
        tree.nodes[part].parent == whole for part, whole in zip(parts[parts >= 0], wholes[parts >= 0], strict=True)
    )
    for label, frame in DIGITS:
        (root,) = (node for node in tree.nodes if node.name == label)
        assert (wholes[digit_page([(label, frame)])[0] > 0.5] == root.id).float().mean() > 0.7
    assert (wholes[page[0] == 0] < 0).float().mean() > 0.85


def test_wrong_arguments_are_named(model):
    page = digit_page([])
    with pytest.raises(ValueError, match=r"\(1, height, width\), but received \(1, 1, 96, 128\)"):
        model.locate(page[None])
    with pytest.warns(UserWarning, match="from 255 to 255"):
        model.locate(page + 255)
    for image, options, message in [
        (page, {"threshold": math.nan}, "threshold is nan"),
        (page, {"scales": (2, 1)}, "the smaller first"),
        (page, {"scales": (0.01, 1)}, "too large to search for objects as small as 0.28 pixels"),
        (torch.zeros(1, 1, 1).expand(1, 10**5, 10**5), {}, "over the limit of 25,000,000"),
    ]:
        with pytest.raises(InputError, match=message):
            model.locate(image, **options)


def test_the_votes_of_each_instance_are_in_the_images_pixels(model):
    page, scales = digit_page(MIXED), (0.8, 2.1)
    found = model.votes(page, scales=scales)
    assert list(found) == model.locate(page, scales=scales) and len(found) == 2
    for instance, votes in found.items():
        assert votes.frame.tolist() == pytest.approx(list(vars(instance.frame).values()), abs=1e-3)
        centre = (votes.assignments[..., None] * votes.frames[..., :2]).sum((0, 1)) / votes.assignments.sum()
        assert math.dist(centre.tolist(), (instance.x, instance.y)) < 2 * instance.scale
    peaks = model.votes(page, 0, scales=scales)
    assert all(not torch.allclose(peaks[each].frame, found[each].frame) for each in found)
    assert model.votes(0 * page) == {}
    with pytest.raises(ValueError, match="iterations"):
        model.votes(0 * page, -1)

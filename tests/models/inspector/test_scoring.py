import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from partwhole import Frame, InputError
from partwhole.data.transforms.input_transform import InputTransform
from partwhole.models.inspector import calibration, parts, thresholds
from partwhole.models.inspector.appearance import Appearance, farthest_points
from partwhole.models.inspector.arrangement import Arrangement
from partwhole.models.inspector.composition import composition_errors
from partwhole.models.inspector.findings import areas_of, explain
from partwhole.models.inspector.results import finding_of


@given(st.integers(1, 300), st.integers(1, 60), st.booleans())
def test_a_coreset_has_distinct_points_even_among_copies(total, count, are_copies):
    picks = farthest_points(torch.randn(total, 3) * (not are_copies), count)
    assert len(picks.unique()) == len(picks) == min(total, count)


def test_the_memory_is_bounded_and_keeps_a_rare_patch():
    images = 0.1 * torch.randn(40, 4, 5, 6)
    images[3, 1, 2] = 5
    appearance = Appearance(6, 0)
    appearance.fit_projection(images)
    sources = appearance.fit_memory(images.flatten(1, 2), 16)
    assert len(appearance.memory) == 16
    assert appearance(images[3:4])[0, 1, 2] < 0.01 * appearance(images[3:4], sources == 3)[0, 1, 2]


def two_variants(count):
    """Layouts whose two ends go together."""
    layouts = 0.05 * torch.randn(count, 1, 8, 2)
    layouts[:, 0, [0, 1, 2, 7], 0] += torch.arange(count)[:, None] % 2 * 2 - 1
    return layouts


def test_a_part_of_another_variant_is_left_unexplained():
    arrangement, tests = Arrangement(1, 1, (1, 8), 0), two_variants(2)
    arrangement.fit(two_variants(10))
    tests[1, 0, 7] *= -1
    good, mixed = arrangement(tests)[0].square().sum(3)[:, 0]
    assert mixed.argmax() == 7 and mixed.max() > 20 * good.max()


def test_leaving_an_example_out_is_like_never_having_seen_it():
    layouts, whole, rest = torch.randn(12, 3, 3, 4), Arrangement(1, 3, (3, 3), 0), Arrangement(1, 3, (3, 3), 0)
    whole.fit(layouts)
    rest.fit(layouts[1:])
    residuals, distances = whole(layouts[:1], left_out=0)
    assert (residuals - rest(layouts[:1])[0]).norm() < 0.03 * residuals.norm() and distances.argmin() != 0


def scattered(count):
    """One-hot classes (10, 10, 3): a plate, and that many loose parts of two patches."""
    classes = torch.ones(50, 2, dtype=torch.long)
    classes[torch.randperm(50)[:count]] = 2
    return torch.eye(3)[classes.view(10, 10)]


def test_loose_parts_are_discovered_and_counted_wherever_they_lie():
    examples = torch.stack([scattered(3) for _ in range(12)])
    plate = torch.eye(2)[torch.ones(12, 10, 10, dtype=torch.long)]
    found = parts.with_loose_parts(
        plate, examples + 0.02 * torch.randn_like(examples), torch.zeros(12, 10, 10, 1), 0.86
    )
    assert torch.equal(found, examples)
    tests = torch.stack([scattered(count) for count in (3, 2, 4, 0)])
    same, *others = composition_errors(tests, examples, torch.tensor(1)).amax((1, 2))
    assert same < 1.1 and min(others) > 20
    assert not composition_errors(tests, examples, torch.tensor(2)).any()


def test_like_regions_are_one_part_and_the_surroundings_are_none():
    classes = torch.zeros(12, 16, dtype=torch.long)
    classes[1:11, 1:15], classes[3:6, 3:6], classes[6:9, 10:13] = 1, 2, 2
    features = torch.eye(3)[classes] + 0.05 * torch.randn(4, 12, 16, 3)
    found = parts.discover(features, torch.zeros(4, 12, 16, 1), torch.zeros(4, 2), (classes > 0).float(), 0.86)
    assert (found[::2, ::2] == classes).float().mean() > 0.95 and found.max() == 2


@pytest.mark.parametrize(("count", "rate"), [(8, 0.05), (19, 0.05), (200, 0.05), (200, 0.01), (40, 0.2)])
def test_the_threshold_gives_about_the_rate_of_false_alarms(count, rate):
    scores = np.random.default_rng(0).lognormal(0, 0.1, (400, count + 200))
    alarms = np.mean([(row[count:] > calibration.threshold_for(row[:count].tolist(), rate)).mean() for row in scores])
    assert 0.5 * rate < alarms < 1.15 * rate


@given(st.lists(st.floats(0.5, 3), min_size=2, max_size=60))
def test_a_stricter_rate_never_lowers_the_threshold(scores):
    thresholds = [calibration.threshold_for(scores, rate) for rate in (0.5, 0.2, 0.1, 0.05, 0.03, 0.01, 1e-4)]
    assert thresholds == sorted(thresholds)


@pytest.mark.parametrize("rate", [0, 1e-320, 5, float("nan")])
def test_an_impossible_rate_is_refused(rate):
    with pytest.raises(InputError, match="false-alarm rate"):
        calibration.threshold_for([1, 1.1], rate)


def test_known_defects_put_the_threshold_in_the_gap():
    good = [0.9, 1.0, 1.1]
    assert 1.1 < calibration.threshold_between(good, [1.2, 3]) < 1.2
    assert 1.1 < calibration.threshold_between(good, [100]) < 1.5
    assert calibration.threshold_between(good, [0.95]) >= 1


@pytest.mark.parametrize(("count", "named"), [(8, 1), (20, 0)])
def test_a_good_image_over_the_threshold_is_named_unless_the_rate_accounts_for_it(count, named):
    scores = torch.cat([torch.linspace(0.87, 1.15, count - 1), torch.tensor([1.56])])
    assert thresholds.are_suspect(scores, calibration.are_outliers(scores), 1.25, 0.05).sum() == named


def plate(*squares):
    """Part 1, and on it squares of part 2: their top, left and side."""
    labels = np.ones((60, 80), int)
    for top, left, side in squares:
        labels[top : top + side, left : left + side] = 2
    return labels


def findings(found, expected, peak, turn=0, channel=1, screws=None):
    maps, (rows, columns) = np.ones((2, 60, 80)), np.indices((60, 80))
    maps[channel] += 2 * np.exp(-((rows - peak[0]) ** 2 + (columns - peak[1]) ** 2) / 40)
    to_image = InputTransform((Frame(200, 200, turn, 2) @ Frame(-40, -30)).matrix(), (60, 80), (400, 400))
    areas = [[100 * (k + 1) for k in range(count)] for count in screws] if screws else areas_of(2, [expected])
    faults = explain(maps, 1.3, found, expected, 2, [areas_of(1, [expected]), areas])
    return [finding_of(each, to_image, ["plate", "screw"]) for each in faults]


@pytest.mark.parametrize(
    ("second", "peak", "kind", "message"),
    [
        ([], (45, 65), "missing", "screw is missing (1 found, 2 expected)"),
        ([(40, 60, 10), (10, 60, 10)], (15, 65), "extra", "there is an extra screw (3 found, 2 expected)"),
        ([(40, 53, 10)], (45, 57), "misplaced", "screw is 14 pixels left of its place"),
        ([(10, 60, 10)], (15, 65), "misplaced", "screw is 60 pixels above its place"),
        ([(38, 58, 14)], (45, 65), "wrong size", "screw is too large, with 196% of its usual area"),
        ([(40, 60, 10)], (45, 65), "surface", "screw does not go with the rest of the piece"),
    ],
)
def test_each_change_of_a_part_is_named_once(second, peak, kind, message):
    (finding,) = findings(plate((10, 10, 10), *second), plate((10, 10, 10), (40, 60, 10)), peak)
    assert (finding.kind, finding.part, finding.message) == (kind, "screw", message)
    assert finding.peak == (200 + 2 * (peak[1] + 0.5 - 40), 200 + 2 * (peak[0] + 0.5 - 30))


@pytest.mark.parametrize(
    ("second", "peak", "screws", "message"),
    [
        ([], (45, 65), [2, 2, 2, 3], "screw is missing (1 found, 2 expected)"),
        ([], (45, 65), [2, 3, 3, 3], "screw is missing"),
        ([(40, 49, 10)], (45, 54), [1, 2, 3], "screw is 22 pixels left of its place"),
        ([(10, 60, 10)], (45, 65), [1, 2, 3], "screw is missing"),
        ([(10, 60, 10)], (15, 65), [1, 2, 3], "plate does not go with the rest of the piece"),
        ([(40, 60, 10), (10, 60, 10)], (15, 65), [1, 2], "there is an extra screw"),
        ([(38, 58, 14)], (45, 65), [1, 2], "screw does not go with the rest of the piece"),
        ([(37, 57, 16)], (45, 65), [1, 2], "screw is too large, with 256% of its usual area"),
    ],
)
def test_a_finding_relies_on_a_count_only_if_the_good_pieces_agree_on_it(second, peak, screws, message):
    (finding,) = findings(plate((10, 10, 10), *second), plate((10, 10, 10), (40, 60, 10)), peak, screws=screws)
    assert finding.message == message


def test_directions_and_regions_are_those_of_the_image_and_not_of_the_piece():
    (finding,) = findings(plate((40, 53, 10)), plate((40, 60, 10)), (45, 57), turn=90)
    assert finding.message == "screw is 14 pixels below its place"
    assert tuple(finding.region) == pytest.approx((140, 220, 174, 240), abs=1)


def test_a_shift_that_good_pieces_have_too_does_not_explain_a_scratch():
    (finding,) = findings(plate((40, 53, 10)), plate((40, 60, 10)), (45, 62), channel=0)
    assert (finding.kind, finding.message) == ("surface", "screw has an unusual surface")

from itertools import combinations, permutations, product

import pytest
import torch

from partwhole.data import FIGURE_CLASSES, PART_KINDS, make_figures
from partwhole.data.synthetic.figure_layouts import LAYOUTS, PARTS, RADIUS
from partwhole.data.synthetic.primitives import draw_parts
from partwhole.errors import InputError


@pytest.fixture(scope="module")
def figures():
    return make_figures(300, size=96, annotate=True)


def test_figures_depend_on_their_seed_alone():
    state = torch.get_rng_state()
    images = make_figures(20, seed=1).images
    assert torch.equal(images, make_figures(20, seed=1, annotate=True).images)
    assert not torch.equal(images, make_figures(20, seed=2).images)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(("count", "size"), [(0, 32), (1, 300), (70, 32), (3, 9)])
def test_any_count_and_size(count, size):
    made = make_figures(count, size=size, annotate=True)
    assert (made.images.shape, made.images.dtype) == ((count, 1, size, size), torch.uint8)
    assert made.part_masks.shape == (count, len(PARTS), size, size)
    assert made.part_poses.shape == (count, len(PARTS), 2, 3)


def test_classes_are_balanced(figures):
    assert figures.labels.bincount().tolist() == [30] * len(FIGURE_CLASSES)


def test_every_whole_has_the_same_parts_at_the_same_size(figures):
    assert (figures.part_kinds == figures.part_kinds[0]).all()
    in_whole = figures.whole_poses[:, None, :, :2].inverse() @ figures.part_poses[..., :2]
    assert torch.allclose(in_whole @ in_whole.mT, torch.eye(2), atol=1e-5)
    ink = figures.images.sum((1, 2, 3)) / figures.whole_poses[..., :2].det()
    assert ink.max() / ink.min() < 1.02


def test_parts_do_not_overlap(figures):
    assert figures.part_masks.sum(1).max() == 1
    assert figures.part_masks.flatten(2).any(2).all()
    assert torch.equal(figures.whole_masks, figures.part_masks.any(1))


def test_no_whole_is_an_affine_copy_of_another():
    groups = [[index for index, part in enumerate(PARTS) if part == kind] for kind in dict.fromkeys(PARTS)]
    matchings = torch.tensor([sum(order, ()) for order in product(*map(permutations, groups))])
    for first, second in combinations(torch.tensor(list(LAYOUTS.values()))[..., :2], 2):
        misfits = []
        for source, target in [(first, second), (second, first)]:
            points = torch.cat([source, torch.ones(len(PARTS), 1)], 1)[matchings]
            misfits.append((points @ points.pinverse() @ target - target).norm(dim=-1).amax(1).min())
        # Under the best map and matching, some part is off by many times the jitter.
        assert min(misfits) > 1.5


@pytest.mark.parametrize("size", [12, 32])
def test_figures_are_in_frame_and_anti_aliased(size):
    made = make_figures(300, size=size, max_rotation=180, annotate=True)
    poses = made.part_poses.clone()
    poses[..., 2] += 2
    wider = draw_parts(made.part_kinds[0].tolist(), poses, size + 4).sum(1)
    wider[:, 2:-2, 2:-2] = 0
    assert wider.max() == 0
    assert len(made.images.unique()) > 200


def test_poses_lead_from_canonical_to_pixel_coordinates(figures):
    centres = torch.arange(96) + 0.5
    masks = figures.part_masks.float()
    centroids = torch.stack([masks.sum(2) @ centres, masks.sum(3) @ centres], -1) / masks.sum((2, 3))[..., None]
    assert (centroids - figures.part_poses[..., 2]).abs().max() < 1
    assert (centroids - figures.part_poses[..., 2]).mean((0, 1)).abs().max() < 0.02

    index, row, column = figures.whole_masks.nonzero().T
    offsets = torch.stack([column, row], -1) + 0.5 - figures.whole_poses[index, :, 2]
    assert (figures.whole_poses[..., :2].inverse()[index] @ offsets[..., None]).norm(dim=1).max() < RADIUS


def test_a_triangle_points_up_and_turns_clockwise():
    poses = torch.tensor([[[1.0, 0, 8], [0, 1, 8]], [[0, -1, 8], [1, 0, 8]]])
    upright, turned = draw_parts([PART_KINDS.index("triangle")], poses[:, None], 16)[:, 0]
    assert upright[9].sum() > upright[5].sum() > 0
    assert torch.allclose(turned, upright.rot90(-1))


def test_pose_options(figures):
    linear = make_figures(200, size=8, pose="similarity", max_rotation=20, annotate=True).whole_poses[..., :2]
    assert torch.linalg.cond(linear).max() < 1.001
    assert 18 < torch.atan2(linear[:, 1, 0], linear[:, 0, 0]).rad2deg().abs().max() <= 20
    assert torch.linalg.cond(figures.whole_poses[..., :2]).max() > 1.2


@pytest.mark.parametrize("option", [{"count": -1}, {"size": 2}, {"pose": "rigid"}, {"max_rotation": -5}])
def test_a_bad_option_is_named(option):
    with pytest.raises(InputError, match=str(*option.values())):
        make_figures(**{"count": 1} | option)


@pytest.mark.parametrize("misplaced", [2, 8])
def test_misplaced_parts_take_each_others_poses(misplaced):
    intact, scrambled = (make_figures(20, annotate=True, misplaced=count) for count in (0, misplaced))
    assert torch.equal(intact.labels, scrambled.labels) and (intact.images != scrambled.images).flatten(1).any(1).all()
    are_same = (intact.part_poses[:, :, None] == scrambled.part_poses[:, None]).flatten(3).all(3)
    assert are_same.any(1).all() and ((~are_same.diagonal(dim1=1, dim2=2)).sum(1) <= misplaced).all()

import json

import pytest
import torch
from helpers import bar_image, small_model

CROSS = torch.from_numpy(bar_image(2, 1))[None] / 255


def test_a_trained_model_finds_the_whole_on_its_ink(run):
    tree = run.model.parse(CROSS)
    assert [root.name for root in tree.roots] == ["2"]
    assert tree.roots[0].presence == pytest.approx(run.model(CROSS[None]).scores.max().item())
    labelled = tree.levels[1].labels == tree.roots[0].id
    assert (labelled <= (CROSS[0] > 0)).all()
    assert labelled.sum() > 0.5 * CROSS.sum()


@pytest.mark.parametrize("name", ["compact", "capsnet"])
@pytest.mark.parametrize("iterations", [1, 3])
def test_the_tree_is_well_formed(name, iterations):
    tree = small_model(name, iterations=iterations).parse(torch.rand(1, 20, 20), threshold=0, max_parts=3)
    assert [node.id for node in tree.nodes] == list(range(len(tree.nodes)))
    assert sorted(root.name for root in tree.roots) == ["0", "1", "2"]
    assert all(1 <= len(tree.children(root)) <= 3 for root in tree.roots)
    for part in (node for node in tree.nodes if node.level == 0):
        whole = tree.nodes[part.parent]
        assert whole.level == 1
        assert 0.33 <= part.coupling <= 1
        assert part.presence == pytest.approx(part.pose.norm().item())
        assert whole.region.top <= part.region.top < part.region.bottom <= whole.region.bottom <= 20
        assert whole.region.left <= part.region.left < part.region.right <= whole.region.right <= 20
        assert (tree.levels[1].labels[tree.levels[0].labels == part.id] == whole.id).all()
    assert torch.equal(tree.levels[0].labels == -1, tree.levels[1].labels == -1)


def test_a_parts_region_lies_in_its_receptive_field():
    model = small_model("capsnet", image_shape=(1, 40, 40))
    tree = model.parse(torch.rand(1, 40, 40))
    assert tree.children(tree.roots[0])
    for part in tree.children(tree.roots[0]):
        row, column = map(int, part.name.split()[-1].split(","))
        assert 2 * row - 1 <= part.region.top < part.region.bottom <= 2 * row + 18  # 17 pixels, and one of blur
        assert 2 * column - 1 <= part.region.left < part.region.right <= 2 * column + 18


def test_parsing_changes_nothing_and_works_in_inference_mode():
    model = small_model("compact").train()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    expected = model.parse(CROSS).to_dict()
    with torch.inference_mode():
        assert model.parse(CROSS.clone()).to_dict() == expected
    assert all(module.training for module in model.modules())
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("name", ["compact", "capsnet"])
def test_a_blank_image_has_no_labelled_pixels(name):
    tree = json.loads(json.dumps(small_model(name).parse(torch.zeros(1, 20, 20)).to_dict(), allow_nan=False))
    assert [level["labels"] for level in tree["levels"]] == [[[-1] * 20] * 20] * 2


def test_a_batch_is_not_one_image():
    with pytest.raises(ValueError, match=r"\(1, 20, 20\).*\(1, 1, 20, 20\)"):
        small_model("compact").parse(CROSS[None])

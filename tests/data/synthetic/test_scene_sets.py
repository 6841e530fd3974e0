import torch

from partwhole.data import Split, open_data
from partwhole.data.synthetic import digits, scene_sets


def test_digit_pairs_validates_on_digits_that_training_never_uses(monkeypatch):
    """Each made-up digit is one pixel whose brightness identifies it."""
    images = torch.zeros(120, 1, 28, 28, dtype=torch.uint8)
    images[:, 0, 14, 14] = 130 + torch.arange(120)
    monkeypatch.setattr(digits, "mnist", lambda split: Split(images, torch.arange(120) % 10))
    monkeypatch.setattr(scene_sets, "_DIGIT_SCENES", 30)
    data = open_data("digit-pairs", ("train", "validation"))
    train, validation = (set(split.images.unique().tolist()) - {0} for split in (data.train, data.validation))
    assert len(train) > 50 and len(validation) > 30 and not train & validation


def test_a_bounding_box_spans_the_gaps_in_its_mask_and_one_pixel_more():
    masks, expected = torch.zeros(2, 2, 12, 12, dtype=torch.bool)
    masks[0, 0, 3] = masks[0, 7, 9] = expected[0, :9, 2:11] = True
    assert torch.equal(scene_sets.bounding_boxes(masks), expected)

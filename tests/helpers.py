import contextlib
import json
import math
import struct

import numpy as np
import torch
from PIL import Image, ImageDraw

import partwhole
from partwhole.data import Split
from partwhole.data.profile import Profile
from partwhole.models import MODELS
from partwhole.models.abilities import FitsDirectly

TINY = {"stages": [[8]], "primary_types": 1, "decoder_widths": [8]}
_TINY_CNN = {"stages": [[8]], "channels": 2, "width": 8, "dense_dropout": 0.1}
TINY_FIELDS = {
    "compact": TINY | {"dropout": 0.1, "iterations": 2},
    "capsnet": {"channels": 8, "primary_types": 2, "decoder_widths": [8]},
    "pretrained": {"backbone_side": 32, "primary_types": 2, "decoder_widths": [8], "iterations": 2},
    "matrix": {"widths": [4, 2, 2, 2], "iterations": 2},
    "transforming-autoencoder": {"capsules": 2, "recognition": 3, "generation": 3},
    "glom": {"dim": 8, "width": 8, "steps": 2, "bptt_steps": 2, "patch": 2, "background": 0, "whole_radius": 4},
    "photo-glom": {"columns": 6, "layers": [-1], "dim": 8, "width": 8, "steps": 2},
    "pose": {"width": 2, "hypotheses": 4, "verifier_width": 2, "classifier_width": 1}
    | {"iterations": 1, "refinements": 1, "threshold": 0},
    "inspector": {"patches": 9, "layers": [-1], "memory": 32, "examples": 3},
    "cnn": _TINY_CNN,
    "stn": _TINY_CNN,
    "glimpse": {"width": 8},
}

WITH_BACKBONE = ("pretrained", "photo-glom", "inspector")
BY_DESCENT = [name for name, model in MODELS.items() if not issubclass(model, FitsDirectly)]


def assert_close(found, exact, tolerance=1e-4, floor=1e-30):
    """Each tensor's largest error is under `tolerance` of its largest exact value."""
    for a, b in zip(found, exact, strict=True):
        assert a.shape == b.shape
        if b.numel():
            assert (a.double() - b).abs().max() <= tolerance * max(b.abs().max(), floor)


def with_grads(op, *inputs):
    """The outputs of `op`, and the inputs' gradients for fixed random gradients of those."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    outputs = op(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    generator = torch.Generator().manual_seed(1)
    total = sum((output * torch.randn(output.shape, generator=generator)).sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(total, inputs)]


def exact_with_grads(op, *inputs):
    with partwhole.backend("reference"):
        return with_grads(op, *(tensor.double() for tensor in inputs))


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def small_model(name, image_shape=(1, 20, 20), num_classes=3, **options):
    sizes = {
        "capsnet": {"channels": 32, "primary_types": 4, "decoder_widths": (16,)},
        "glom": {"dim": 16, "width": 16, "steps": 3},
        "photo-glom": TINY_FIELDS["photo-glom"],
        "pose": TINY_FIELDS["pose"] | {"width": 4, "verifier_width": 4},
    }
    return partwhole.create_model(
        name, image_shape=image_shape, num_classes=num_classes, **sizes.get(name, {}) | options
    )


def batch_for(model, images, labels):
    """The arguments of a model's loss for these images, which a pose model first composes into scenes."""
    return model.get_batch(Split(images, labels), torch.arange(len(images)))


def shaken(model, amount=0.05):
    """Some weights start at zero, which would hide a fault."""
    with torch.no_grad():
        for weight in model.trainable_module.parameters():
            weight += amount * torch.randn_like(weight)
    return model


def same_weights(a, b):
    return all(map(torch.equal, a.state_dict().values(), b.state_dict().values()))


def warned(record):
    """The text of the warnings that pytest recorded."""
    return "\n".join(str(each.message) for each in record)


def bar_image(label, offset, size=20):
    """uint8 (size, size): a level bar, an upright bar, or a cross."""
    image = np.zeros((size, size), np.uint8)
    if label != 1:
        image[7 + offset : 10 + offset, 3:-3] = 255
    if label != 0:
        image[3:-3, 7 + offset : 10 + offset] = 255
    return image


def stored_data(size):
    """What the runs in `stored` were trained on."""
    images = torch.tensor(np.stack([bar_image(k % 3, k % 4, size) for k in range(12)]))
    return images[:, None], [("level", "upright", "crôss")[k % 3] for k in range(12)]


def outputs_of(model, images):
    found = model(images)
    found = {"transformed": found} if isinstance(found, torch.Tensor) else found._asdict()
    return {name: tensor.float().contiguous() for name, tensor in found.items() if tensor is not None}


def write_idx(path, values):
    values = np.asarray(values, np.uint8)
    path.write_bytes(struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.tobytes())


def write_idx_set(folder, size=20):
    for prefix, count in (("train", 150), ("t10k", 30)):
        write_idx(folder / f"{prefix}-images-idx3-ubyte", [bar_image(k % 3, k % 4, size) for k in range(count)])
        write_idx(folder / f"{prefix}-labels-idx1-ubyte", np.arange(count) % 3)
    return folder


def noisy_bar(label, seed, size=(30, 40)):
    """A Pillow image of a bar or a cross on a grey background, which no other seed repeats."""
    noise = np.random.default_rng(seed).integers(0, 30, (20, 20))
    image = Image.fromarray((bar_image(label, seed % 4) * 0.4 + 110 + noise).astype(np.uint8))
    return image.resize(size[::-1], Image.Resampling.BILINEAR)


def write_class_folders(folder, counts=(12, 12, 12), seed=0, names=("level", "upright", "=cross"), size=(30, 40)):
    for label, count in enumerate(counts):
        (folder / names[label]).mkdir(parents=True)
        for number in range(count):
            noisy_bar(label, seed + 100 * label + number, size).save(folder / names[label] / f"{number}.png")
    return folder


_STROKES = {  # upright, about the centre of mass, at MNIST's size
    "3": [[(-5, -8), (0, -9.5), (4, -7.5), (3.5, -3.5), (-2, -0.5), (4, 1.5), (5, 6), (1, 9), (-6, 8)]],
    "4": [[(-4, -9), (-6.5, 1), (6, 0.5)], [(4, -9), (2.5, 10)]],
    "7": [[(-7, -5), (-6, -6.5), (6, -6.5), (-1.5, 12)]],
    "8": [[(4.5 * np.sin(2 * t), 9 * np.sin(t)) for t in np.linspace(0, 2 * np.pi, 25)]],
}


def digit_page(digits, size=(96, 128)):
    """White strokes on black (1, height, width), for pairs of a digit (3, 4, 7 or 8) and its `Frame`."""
    page = Image.new("L", (4 * size[1], 4 * size[0]))
    for label, frame in digits:
        for stroke in _STROKES[label]:
            points = (4 * frame.apply(stroke) - 0.5).flatten().tolist()
            ImageDraw.Draw(page).line(points, 255, round(10 * frame.scale), joint="curve")
    return torch.from_numpy(np.array(page.reduce(4)))[None] / 255


def turn_between(first, second, period=360):
    return abs(math.remainder(first - second, period))


def first_seed(study_folder):
    """Each of its tables, with one number in a cell."""
    tables = json.loads((study_folder / "results.json").read_text())["tables"].values()
    return [{name: {key: row[key][0] for key in row} for name, row in table.items()} for table in tables]


def made_up_profile(**fields):
    usual = {"image_shape": (1, 28, 28), "images": 1000, "counts": (500, 500), "multi_label": False, "aligned": True}
    usual |= {"mean": (0.5,), "std": (0.2,), "lighting": (0.1, 0.2)}
    usual |= {
        "ground": None,
        "blank": None,
        "most_labels": 1,
        "has_views": False,
        "drawings": None,
        "symmetries": frozenset(),
    }
    return Profile(**usual | fields)

"""GLOM on the user's photographs, beside clustering and Slot Attention. Without `--data` there is nothing to run."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from sklearn.cluster import AgglomerativeClustering
from sklearn.feature_extraction import grid_to_graph
from torch import Tensor
from torch.nn import functional

from partwhole.benchmarks.measuring import milliseconds, peak_extra_megabytes
from partwhole.data import DataSet, Split
from partwhole.data.dataset import LazyImages, sample, unlabelled
from partwhole.data.readers.masks import find_masks, open_masks, open_photographs
from partwhole.data.transforms.input_transform import size_of
from partwhole.errors import InputError
from partwhole.models.freezing import freeze
from partwhole.models.photo_glom import PhotoGlom, teaching
from partwhole.models.photo_glom.borders import pixel_labels
from partwhole.models.photo_glom.config import LEVELS, PhotoGlomConfig
from partwhole.models.photo_glom.features import cell_positions, photograph
from partwhole.parsing.islands import one_hot_masks
from partwhole.parsing.scores import resized
from partwhole.runtime.transfer import nested_to_device
from partwhole.studies.glom.slot_attention import FeatureSlots, fit
from partwhole.studies.runner import Lab
from partwhole.studies.tables import Table
from partwhole.tasks.common.batches import encoded
from partwhole.tasks.segment.evaluation import Scores, Truths, truths_of

GLOM = "GLOM"
BACKBONE = PhotoGlomConfig.backbone
_ABLATIONS: dict[str, dict[str, Any]] = {
    "Trained and run for one step": {"steps": 1},
    "No lateral attention": {"lateral": 0},
    "No top-down": {"top_down": 0},
    "No bottom-up after the first step": {"bottom_up": 0},
    "No persistence": {"persistence": 0},
    "No location": {"location": False},
}
_WARD_DISTANCES = {"parts": 2.0, "wholes": 4.0}
_SLOTS, _SLOT_BATCH = 7, 8
_COLUMNS = {"mBO": "mbo", "foreground ARI": "ari", "islands": "islands"}
_MATCHED_IMAGES, _GRANULARITIES = 64, (0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.9, 1.0)
_TIMED_SIZE = (480, 640)


class _Photograph(NamedTuple):
    image: Tensor  # uint8
    features: Tensor  # half (rows, columns, features)
    truths: Truths


Labels = dict[str, Tensor]  # by level
Method = Callable[[Tensor, Tensor], Labels]  # from a photograph's features and pixels


def photographs(lab: Lab) -> dict[str, Table]:
    """The data has folders SET/train and SET/test, with masks. All but the test folders are trained on, as one set."""
    if lab.data is None:
        return {}
    model, last = _trained(lab)
    methods: dict[str, Method] = {
        "Ward's clustering": functools.partial(_ward, model),
        "The clusters that teach GLOM, with its borders": functools.partial(_teacher, model),
        **_slot_attention(lab, model, last["seconds"]),
        GLOM: _glom(model),
    }
    for folder in sorted(lab.data.glob("*/train")):
        for source in (each for each in find_masks(folder) if each.is_file()):
            name = f"GLOM, taught by {folder.parent.name}'s masks"
            methods[name] = _glom(_trained(lab, folder, masks=str(source))[0])
            methods[f"{name}, for one step"] = _glom(_trained(lab, folder, masks=str(source), steps=1)[0])
    return _tables(lab, model, methods, "Photographs")


def photograph_ablation(lab: Lab) -> dict[str, Table]:
    """Each variant is trained anew, for as many steps."""
    if lab.data is None:
        return {}
    model = _trained(lab)[0]
    methods = {"Everything": _glom(model)} | {
        name: _glom(_trained(lab, **fields)[0]) for name, fields in _ABLATIONS.items()
    }
    # Unsettled votes agree less, so at the same thresholds they give more islands, and that alone lowers the ARI.
    methods["One step, read out as coarsely"] = _as_coarse(lab, _trained(lab, steps=1)[0], model)
    methods["Borders on the patch grid"] = functools.partial(_on_patches, model)
    return _tables(lab, model, methods, "Ablation on photographs")


def photograph_cost(lab: Lab) -> dict[str, Table]:
    """From a decoded image. The memory is how far the process grows during a call, and needs Linux."""
    if lab.data is None:
        return {}
    model = freeze(_trained(lab)[0])
    image = model.read_scene(_pool(lab).images[0])[0]  # type: ignore[index]
    image = functional.interpolate(image[None], _TIMED_SIZE, mode="bilinear").to(model.device)
    steps = {"The backbone alone": lambda: model.encode(image), "The whole parse": lambda: model.parse(image[0])}
    table = {name: {"ms": each} for name, each in zip(steps, milliseconds(*steps.values()), strict=True)}
    if sys.platform == "linux":
        weights = sum(each.nbytes for each in model.parameters()) / 1e6
        for name, step in steps.items():
            table[name]["MB, with the weights"] = weights + peak_extra_megabytes(step)
    return {"One photograph of 640×480": table}


def _trained(lab: Lab, folder: Path | None = None, **fields: Any) -> tuple[PhotoGlom, dict[str, Any]]:
    name = lab.named("photographs") + (f"-{folder.parent.name}" if folder else "")
    options: dict[str, Any] = {"model_options": {"cache": str(lab.runs.parent / "features"), **fields}}
    options |= {"epochs": lab.scaled(20, 1)} if lab.effort < 1 else {}
    model, last = lab.trained(
        name, lambda: DataSet("", (), train=_pool(lab, folder)), model="glom", backbone=BACKBONE, **options
    )
    assert isinstance(model, PhotoGlom)
    return model, last


def _pool(lab: Lab, folder: Path | None = None) -> Split:
    """The photographs of one folder or, by default, of every SET/train and of each folder that has no splits."""
    assert lab.data
    sets = [each for each in sorted(lab.data.glob("*/")) if (each / "train").is_dir() or not (each / "test").is_dir()]
    folders = [folder] if folder else [each / "train" if (each / "train").is_dir() else each for each in sets]
    if not (files := [name for each in folders for name in _files(each).names or ()]):
        raise InputError(
            f"{lab.data} has no photographs to train on; give it folders such as coco/train and coco/test."
        )
    return sample(unlabelled(LazyImages(files), files), lab.scaled(len(files), 8))


def _files(folder: Path) -> Split:
    split = open_photographs(folder).train
    assert split is not None
    return split


def _tables(lab: Lab, model: PhotoGlom, methods: dict[str, Method], title: str) -> dict[str, Table]:
    """A table for each test set, and each level that its masks score."""
    assert lab.data
    if not (folders := [each for each in sorted(lab.data.glob("*/test")) if find_masks(each)]):
        raise InputError(f"{lab.data} has no SET/test folder with masks; add one to score on.")
    tables = {}
    for folder in folders:
        tests = _test_set(lab, model, folder)
        for level in [level for level in LEVELS if any(level in each.truths for each in tests)]:
            table: Table = {}
            for name, method in methods.items():
                scores = Scores()
                for image, features, truths in tests:
                    labels = method(features.to(model.device, model.dtype), image / 255)[level]
                    scores.add({level: resized(labels, size_of(image))}, truths)
                means = scores.means()
                table[name] = {title: means[key][level] for title, key in _COLUMNS.items()}
            tables[f"{title}: {folder.parent.name}, {level}"] = table
    return tables


def _test_set(lab: Lab, model: PhotoGlom, folder: Path) -> list[_Photograph]:
    split = _files(folder)
    assert split.names
    masks = [each for source in find_masks(folder) for each in open_masks(source, split.names, lab.display.warn)]
    split, tests = sample(split, lab.scaled(len(split))), []
    for index, name in enumerate(split.names or ()):
        image = model.read_scene(name)[0]
        if truths := truths_of(split, index, masks, size_of(image)):
            tests.append(_Photograph((255 * image).round().byte(), model.cached_features(image), truths))
    return tests


def _glom(model: PhotoGlom, granularity: float = 1.0) -> Method:
    return lambda features, image: {
        each.name: each.labels for each in model.parse_features(features, image, None, granularity).levels
    }


def _as_coarse(lab: Lab, model: PhotoGlom, other: PhotoGlom) -> Method:
    """At the granularity at which it finds as many wholes as the other model, on a sample of the training images."""
    ready = model.preprocessing.prepare(sample(_pool(lab), _MATCHED_IMAGES), model.config.image_shape)[0]
    assert ready is not None
    grids = [model.cached_features(photograph(ready, k)).to(model.device, model.dtype) for k in range(len(ready))]

    def wholes(model: PhotoGlom, granularity: float) -> int:
        return sum(int(model.head.islands(grid, None, granularity)[1].parents.max()) for grid in grids)

    wanted = wholes(other, 1)
    return _glom(model, min(_GRANULARITIES, key=lambda each: abs(wholes(model, each) - wanted)))


def _on_patches(model: PhotoGlom, features: Tensor, image: Tensor) -> Labels:
    islands = model.head.islands(features)[1]
    return {"parts": islands.parts, "wholes": islands.wholes}


def _ward(model: PhotoGlom, features: Tensor, image: Tensor) -> Labels:
    """Of neighbouring patches, on the last layer's unit vectors, with smoothed borders."""
    grid, last = features.shape[:2], features.chunk(len(model.config.layers), 2)[0]
    vectors, labels = functional.normalize(last.flatten(0, 1), dim=1).float().cpu(), {}
    for level, distance in _WARD_DISTANCES.items():
        ward = AgglomerativeClustering(None, distance_threshold=distance, connectivity=grid_to_graph(*grid))
        labels[level] = _smoothed(one_hot_masks(torch.from_numpy(ward.fit_predict(vectors)).view(grid)))
    return labels


def _teacher(model: PhotoGlom, features: Tensor, image: Tensor) -> Labels:
    """The first of each level's segmentations."""
    memberships = [
        one_hot_masks(each[0].long()) for each in teaching.clusters(features.cpu(), len(model.config.layers))
    ]
    return {
        level: pixel_labels(each, torch.arange(len(each)), image)
        for level, each in zip(LEVELS, memberships, strict=True)
    }


def _slot_attention(lab: Lab, model: PhotoGlom, seconds: float) -> dict[str, Method]:
    """On the same samples of the same features, for the same time. It has one level, and is told its count."""
    ready = model.preprocessing.prepare(_pool(lab), model.config.image_shape)[0]
    assert ready is not None
    split = encoded(model, ready)
    slots = FeatureSlots(split.batch(slice(1))[0].shape[2]).to(lab.device)

    def loss() -> Tensor:
        batch = model.head.get_batch(split, torch.randint(len(split), (_SLOT_BATCH,)))
        features, (positions, _) = nested_to_device(batch, lab.device)
        return functional.mse_loss(slots(features, positions, _SLOTS)[0], features)

    @torch.no_grad()
    def method(output: int, features: Tensor, image: Tensor) -> Labels:
        positions = cell_positions(features.shape[:2]).to(features)
        masks = slots(features.flatten(0, 1)[None], positions[None], _SLOTS)[output][0]
        labels = pixel_labels(masks.unflatten(1, features.shape[:2]).cpu(), torch.arange(_SLOTS), image)
        return dict.fromkeys(LEVELS, labels)

    fit(slots, loss, seconds)
    return {
        "Slot Attention, by its decoder": functools.partial(method, 1),
        "Slot Attention, by its attention": functools.partial(method, 2),
    }


def _smoothed(memberships: Tensor) -> Tensor:
    return functional.interpolate(memberships[None], scale_factor=7, mode="bilinear")[0].max(0).indices

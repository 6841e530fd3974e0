"""Wholes with two parts swapped. No model has seen one, and all are shown at any angle."""

import torch
from torch import Tensor

from partwhole.data import FIGURE_CLASSES, DataSet, Split, make_figures, open_data
from partwhole.data.synthetic.textures import dead_leaves, random_crops
from partwhole.drawing.sheets import image_rows
from partwhole.errors import InputError
from partwhole.models.classifier import Classifier
from partwhole.models.pose import Pose
from partwhole.studies.comparison import CNN, auroc, classifier, percent, training_set
from partwhole.studies.locate.digits import ANY_ANGLE, POSE, turned
from partwhole.studies.locate.pieces import kinds
from partwhole.studies.runner import Lab
from partwhole.studies.tables import Table

_FIGURE_MINUTES, _FACE_MINUTES = 5, 9
# Finer parts, which allow for another face's proportions and have not learned to overlook a covered region.
_FACE_FIELDS = {"object_size": 48, "occlusion_prob": 0, "verifier_width": 16, "distortion": 0.7}
_KEPT = 0.95  # of the intact wholes, at the threshold
# Boxes of equal size, as shares of an upright portrait's height and width.
_EYES, _MOUTH, _BAND_HEIGHT, _COLUMNS = 0.38, 0.68, 0.16, (0.2, 0.8)
_FACE_ANGLES = 4  # at which each portrait is shown


def swapped_figures(lab: Lab) -> dict[str, Table]:
    """Figures are drawn from their parts, so a swap leaves no seam."""

    def data() -> DataSet:
        figures = make_figures(lab.scaled(20_000, 120), seed=100 + lab.seed, pose="similarity", max_rotation=0)
        return training_set(Split(figures.images, figures.labels), FIGURE_CLASSES)

    minutes = _FIGURE_MINUTES * lab.effort
    pose = lab.trained("upright-figures", data, model="pose", minutes=minutes)[0]
    cnn = classifier(lab, "upright-figures", data, model="cnn", minutes=minutes, augmentation=ANY_ANGLE)[0]
    assert isinstance(pose, Pose)
    intact, swapped = (
        make_figures(lab.scaled(2000, 20), seed=1, pose="similarity", max_rotation=180, misplaced=count)
        for count in (0, 2)
    )
    lab.keep("figures.png", image_rows({"Intact": intact.images[:10] / 255, "Swapped": swapped.images[:10] / 255}))
    table: Table = {}
    models: dict[str, Pose | Classifier] = {POSE: pose, CNN: cnn}
    for name, model in models.items():
        scores = [_classify(model, each.images / 255) for each in (intact, swapped)]
        table[name] = _rejection(*(each.amax(1) for each in scores))
        table[name]["AUROC, told the class"] = auroc(*(each.gather(1, intact.labels[:, None])[:, 0] for each in scores))
    return {"Figures with two parts swapped": table}


def swapped_faces(lab: Lab) -> dict[str, Table]:
    """For a kind of the user's data with `portraits/PERSON/`, of people who are not in its training photos.

    The eyes and the mouth change places. The control has the same two boxes pasted in their own places, from another
    photo of the person, so it has the same seams. The CNN learns to tell the training faces from clutter.
    """
    tables = {}
    for kind in kinds(lab) if lab.data and any(lab.data.glob("*/portraits")) else ():
        if not (kind.folder / "portraits").is_dir():
            continue
        name, minutes = f"{lab.named('pieces')}-{kind.folder.name}", _FACE_MINUTES * lab.effort
        pose = lab.trained(name, kind.folder.resolve, model="pose", minutes=minutes, model_options=_FACE_FIELDS)[0]
        assert isinstance(pose, Pose)
        shape = pose.config.image_shape
        width, height = map(int, pose.config.photo_sizes[0])
        portraits = open_data(kind.folder / "portraits", image_shape=(shape[0], height, width)).train
        if portraits is None or portraits.labels.bincount().min() < 2:
            raise InputError(f"{kind.folder / 'portraits'} needs a folder of two or more photos for each person.")
        versions = [
            turned(
                torch.stack([pose.preprocessing.resized(face, shape) for face in faces]).repeat(_FACE_ANGLES, 1, 1, 1)
            )[0]
            for faces in _pasted(*portraits.batch(slice(None)))
        ]
        lab.keep("faces.png", image_rows({"Control": versions[0][::8][:10], "Swapped": versions[1][::8][:10]}))
        cnn = _face_cnn(lab, name, torch.cat(list(kind.photos().values())), pose)
        small = (torch.stack([cnn.preprocessing.resized(each, cnn.config.image_shape) for each in v]) for v in versions)
        tables[f"Eyes and mouth swapped: {kind.folder.name}"] = {
            POSE: _rejection(*(_classify(pose, each).amax(1) for each in versions)),
            CNN: _rejection(*(_classify(cnn, each)[:, 1] for each in small)),
        }
    return tables


def _pasted(faces: Tensor, people: Tensor) -> tuple[Tensor, Tensor]:
    """The control and the swapped faces. Both take their two boxes from the person's next photo."""
    donors = faces.clone()
    for person in people.unique():
        donors[people == person] = faces[people == person].roll(1, 0)
    height, width = faces.shape[2:]
    eyes, mouth = (slice(top := round(share * height), top + round(_BAND_HEIGHT * height)) for share in (_EYES, _MOUTH))
    columns = slice(*(round(share * width) for share in _COLUMNS))
    control, swapped = faces.clone(), faces.clone()
    for own, other in ((eyes, mouth), (mouth, eyes)):
        control[:, :, own, columns], swapped[:, :, own, columns] = (
            donors[:, :, own, columns],
            donors[:, :, other, columns],
        )
    return control, swapped


def _face_cnn(lab: Lab, name: str, photos: Tensor, pose: Pose) -> Classifier:
    def data() -> DataSet:
        shape = (photos.shape[1], pose.config.object_size, pose.config.object_size)
        faces = torch.stack([pose.preprocessing.resized(photo, shape) for photo in photos])
        clutter = random_crops(dead_leaves()[:, : shape[0]], 10 * len(faces), shape[2])
        labels = torch.tensor([0] * len(clutter) + [1] * len(faces))
        return training_set(Split((255 * torch.cat([clutter, faces])).round().byte(), labels), ("clutter", "face"))

    options = {"model": "cnn", "minutes": _FACE_MINUTES * lab.effort, "augmentation": ANY_ANGLE}
    return classifier(lab, name, data, **options)[0]


def _classify(model: Pose | Classifier, images: Tensor) -> Tensor:
    return torch.cat([model.classify(batch.to(model.device)).cpu() for batch in images.split(100)])


def _rejection(intact: Tensor, swapped: Tensor) -> dict[str, float]:
    return {"AUROC": auroc(intact, swapped), "still reported, %": percent(swapped >= intact.quantile(1 - _KEPT))}

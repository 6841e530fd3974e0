"""From what the user gave to splits that a model can train on, with an account of what was found."""

import dataclasses
import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from partwhole.data import DataSet, Split, hold_out, open_data
from partwhole.data.dataset import Loose, even_sample
from partwhole.data.fingerprints import fingerprints
from partwhole.data.preprocessing import Preprocessing, Shape
from partwhole.data.profile import Profile, profile
from partwhole.data.survey import Survey, survey
from partwhole.errors import InputError
from partwhole.evaluation.preparation import prepared, warn_of_conflicts, warn_of_copies
from partwhole.fields import MAX_SIDE
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.runtime.team import Team
from partwhole.training import summary
from partwhole.training.options import Options

KEPT_SIDE = 64
_LEAST_SIDE = 8
_VALIDATION_SHARE, _MOST_VALIDATION = 0.1, 3000
_TRIAL_IMAGES = 16


@dataclass(frozen=True)
class Intake:
    found: DataSet  # as it was read
    train: Split
    validation: Split | None
    held_share: float  # of the training images, that went to validation
    preprocessing: Preprocessing
    profile: Profile
    fingerprints: Tensor  # of the training images

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.fingerprints.numpy().tobytes() + self.train.labels.numpy().tobytes()).hexdigest()


@dataclass(frozen=True)
class Rations:
    """The shares of the images that there is time for. All processes take the same, and so does a resumed run."""

    shares: dict[str, float]
    team: Team
    display: Display

    def affordable(
        self, splits: dict[str, Split], work: Callable[[Split], object], seconds: float, doing: str
    ) -> dict[str, Split]:
        """As much of each split as `work` gets through in `seconds`, going by a trial."""
        trial = splits["train"].take(even_sample(splits["train"], _TRIAL_IMAGES))
        work(trial.take(torch.tensor([0])))  # the first call is slow
        start = time.monotonic()
        work(trial)
        (needed,) = self.team.highest((time.monotonic() - start) / len(trial) * sum(map(len, splits.values())))
        if (share := self.shares.setdefault(doing.lower(), min(max(seconds, 10) / needed, 1))) >= 1:
            return splits
        self.display.warn(
            f"{doing} all the images would take {needed / 60:.1f} minutes, so about {share:.0%} of them are used; "
            "allow more minutes to use them all."
        )
        return {name: hold_out(split, 1 - share, seed=0)[0] for name, split in splits.items()}


def take_in(data: object, options: Options, kind: type[Model], rations: Rations, display: Display) -> Intake:
    found = open_data(data, include=options.include, labelled=kind.needs_labels)
    for note in found.notes:
        display.warn(note)
    splits = {"train": _trainable(found, kind.needs_labels), **found.splits}
    share = 0.0
    if "validation" not in splits:
        share = min(_VALIDATION_SHARE, _MOST_VALIDATION / len(splits["train"]))
        share = share if options.validation is None else options.validation
        if share and len((divided := hold_out(splits["train"], share, options.seed))[1]):
            splits["train"], splits["validation"] = divided
    elif options.validation == 0:
        del splits["validation"]
    elif options.validation:
        display.warn("The data has a validation split of its own, so no training images are held out.")

    if options.minutes and isinstance(splits["train"].images, Loose):
        trial = Preprocessing().prepare
        splits = rations.affordable(splits, lambda few: trial(few, (3, 64, 64)), 15 * options.minutes, "Reading")
    with display.counting("Looking at the images", len(splits["train"])) as advance:
        seen = survey(splits["train"], advance)
    display.say(summary.of_data(found, splits, seen))

    shape = _input_shape(seen, options, kind.most_pixels(len(splits["train"])))
    preprocessing = Preprocessing(resize=options.resize, white=seen.white)
    if options.channels:  # one error, and not one for each image
        readable, errors = preprocessing.prepare(splits["train"].take(even_sample(splits["train"], 4)), shape)
        if readable is None:
            raise InputError(f"The images cannot be read with channels set to {options.channels}. {errors[0]}")
    ready = prepared(splits, preprocessing, shape, display)
    train = ready.get("train")
    counts = [0] if train is None else train.counts(len(found.classes)).tolist()
    if train is None and not kind.needs_labels:
        raise InputError("No training image can be read; replace them.")
    if train is None or (0 in counts and kind.needs_labels):
        name = found.classes[counts.index(0)]
        raise InputError(f"No training image of the class {name!r} can be read; replace them, or remove the class.")

    known = fingerprints(train)
    if kind.needs_labels:
        warn_of_conflicts(train, known, display)
    for name in ("validation", "test"):
        if name in ready:
            warn_of_copies(ready[name], name, known, display)
    sample = profile(train, len(found.classes))
    preprocessing = dataclasses.replace(
        preprocessing, ground=sample.ground, drawings=sample.drawings, unscaled=list(seen.sizes) == [shape[1:]]
    )
    return Intake(found, train, ready.get("validation"), share, preprocessing, sample, known)


def _trainable(found: DataSet, needs_labels: bool) -> Split:
    owner = found.source or "The data"
    if found.train is None:
        others = " and ".join(found.splits) or "no"
        raise InputError(f"{owner} has {others} images but none to train on; add a training split.")
    if not needs_labels:
        return found.train
    if not found.classes:
        raise InputError(f"{owner} has no labels; train glom or transforming-autoencoder, which need none.")
    if len(found.classes) < 2:
        raise InputError(
            f"{owner} has only one class, {found.classes[0]!r}, and a classifier needs "
            "at least two; give images of another class too, with a folder or a label of their own."
        )
    if 0 in (counts := found.train.counts(len(found.classes)).tolist()):
        raise InputError(
            f"{owner} has no training image of the class {found.classes[counts.index(0)]!r}; add some, or give the "
            "class the same name in every split, or remove it."
        )
    return found.train


def _input_shape(seen: Survey, options: Options, most_pixels: int) -> Shape:
    (height, width), *others = seen.sizes
    if others or max(height, width) > KEPT_SIDE:
        height, width = (min(max(side, _LEAST_SIDE), MAX_SIDE) for side in seen.size_within(most_pixels))
    return options.channels or seen.channels, *(options.size or (height, width))

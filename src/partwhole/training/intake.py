"""From what the user gave to splits that a model can train on, with an account of what was found."""

import dataclasses
import hashlib
from dataclasses import dataclass

import torch
from torch import Tensor

from partwhole.data import DataSet, Split, hold_out, open_data
from partwhole.data.dataset import Loose, divided, even_sample
from partwhole.data.fingerprints import History, fingerprints, is_near, sketches
from partwhole.data.profile import Profile, profile
from partwhole.data.scan import Survey, survey
from partwhole.data.transforms.preprocessing import Preprocessing, Shape
from partwhole.errors import InputError
from partwhole.evaluation.preparation import prepared, warn_of_conflicts, warn_of_copies, with_training_polarity
from partwhole.fields import MAX_SIDE
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.storage.run_config import RunConfig
from partwhole.training import fine_tuning, summary
from partwhole.training.fine_tuning import Source
from partwhole.training.options import Options
from partwhole.training.rations import Rations, even_share
from partwhole.training.validation import unseen_indices, warn_of_seen

KEPT_SIDE = 64
_LEAST_SIDE = 8
_VALIDATION_SHARE, _MOST_VALIDATION = 0.1, 3000


@dataclass(frozen=True)
class Intake:
    found: DataSet  # as it was read
    train: Split
    validation: Split | None
    held_share: float  # of the training images, that went to validation
    held_out: tuple[int, ...] | None  # their indices, in a fine-tuned run
    preprocessing: Preprocessing
    profile: Profile
    history: History
    digest: str  # of the training images and their labels
    validation_digest: str


def take_in(
    data: object,
    options: Options,
    kind: type[Model],
    rations: Rations,
    display: Display,
    source: Source | None = None,
    resumed: RunConfig | None = None,
) -> Intake:
    """`source` is the run to start from. A `resumed` run keeps the choices that it made when it began."""
    found = open_data(data, include=options.include, labelled=kind.needs_labels)
    for note in found.notes:
        display.warn(note)
    splits = {"train": _trainable(found, kind.needs_labels), **found.splits}
    share, held_out = 0.0, None
    if "validation" not in splits:
        share = min(_VALIDATION_SHARE, _MOST_VALIDATION / len(splits["train"]))
        share = share if options.validation is None else options.validation
        if resumed and resumed.training:
            is_same = resumed.training.images == len(splits["train"])  # or else the difference is named later
            held_out = resumed.training.held_out if is_same else None
        elif share and source and len(source.history.train):
            held_out = _unseen(splits["train"], share, options, source, rations, display)
        if share:
            whole = splits["train"]
            parts = hold_out(whole, share, options.seed) if held_out is None else divided(whole, held_out)
            if len(parts[1]):
                splits["train"], splits["validation"] = parts
            if source and not len(source.history.train) and source.data and source.data == found.source:
                display.warn(
                    f"{source.name} has trained on {found.source} and does not record on which images, so the "
                    "validation score may be flattered; judge by a test split."
                )
    elif options.validation == 0:
        del splits["validation"]
    elif options.validation:
        display.warn("The data has a validation split of its own, so no training images are held out.")

    if options.minutes and isinstance(splits["train"].images, Loose):
        trial = Preprocessing().prepare
        splits = rations.affordable(splits, lambda few: trial(few, (3, 64, 64)), 15 * options.minutes, "Reading")
    if source and len(source.history.train) and "validation" in splits and "validation" in found.splits:
        warn_of_seen(splits["validation"], source, display)
    with display.counting("Looking at the images", len(splits["train"])) as advance:
        seen = survey(splits["train"], advance)
    if resumed:
        seen = dataclasses.replace(seen, range=resumed.preprocessing.range)
    elif source:
        seen = dataclasses.replace(seen, range=fine_tuning.pixel_range(source, seen.range, display))
    display.say(summary.of_data(found, splits, seen))

    shape = _input_shape(seen, options, kind.most_pixels(len(splits["train"])))
    preprocessing = seen.preprocessing(options.resize)
    if source and source.shape[0] == shape[0] == 1 and seen.channels == 3:
        display.warn(
            f"{source.name} takes grey images, so these colour images are made grey and their colour is lost; "
            "give --channels 3 to keep it."
        )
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
    held = ready.get("validation")
    history = _history(known, train, held, source, shape)
    digests = _digest(known, train), _digest(fingerprints(held), held) if held else "none"
    if source and source.preprocessing.ground and sample.ground not in (None, source.preprocessing.ground):
        display.warn(
            f"These images have {sample.ground} backgrounds and {source.name} learned on "
            f"{source.preprocessing.ground} ones, so less of what it learned carries over; invert them to keep more."
        )
    ready = with_training_polarity(ready, preprocessing, display)
    train, held = ready["train"], ready.get("validation")
    return Intake(found, train, held, share, held_out, preprocessing, sample, history, *digests)


def _unseen(
    train: Split, share: float, options: Options, source: Source, rations: Rations, display: Display
) -> tuple[int, ...]:
    compared = 1.0
    if options.minutes and isinstance(train.images, Loose):
        trial = source.preprocessing.prepare
        compared = rations.share({"train": train}, lambda few: trial(few, source.shape), 0, "Comparing")
    return unseen_indices(train, even_share(train, compared), share, options.seed, source, display)


def _history(known: Tensor, train: Split, validation: Split | None, source: Source | None, shape: Shape) -> History:
    """With the source's training images, which the weights have learned too. Sketches compare only at one shape."""
    earlier, own = source.history if source and source.shape == shape else History(), sketches(train)
    inherited = earlier.train_sketches[~is_near(earlier.train_sketches, own)] if source else earlier.train_sketches
    return History(
        torch.cat([known, earlier.train[~torch.isin(earlier.train, known)]]),
        torch.cat([own, inherited]),
        sketches(validation) if validation else History().validation_sketches,
    )


def _digest(hashes: Tensor, split: Split) -> str:
    return hashlib.sha256(hashes.numpy().tobytes() + split.labels.numpy().tobytes()).hexdigest()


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

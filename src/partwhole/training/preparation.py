"""From an opened data set to splits that a model can train on."""

import dataclasses
import hashlib
from dataclasses import dataclass

import torch
from torch import Tensor

from partwhole.data import DataSet, Split, hold_out
from partwhole.data.dataset import LazyImages, even_sample, partition
from partwhole.data.fingerprints import SeenImages, fingerprints, is_near, sketches
from partwhole.data.profile import Profile, profile
from partwhole.data.scan import ImageStats, scan_images
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.data.transforms.resize import Shape
from partwhole.errors import InputError
from partwhole.models.base import Model
from partwhole.options import Options
from partwhole.runtime.display import Display
from partwhole.storage.run_config import RunConfig
from partwhole.tasks import task_of
from partwhole.tasks.base import Task
from partwhole.tasks.common.batches import encoded
from partwhole.tasks.common.preparation import prepare_splits, warn_of_copies, with_training_polarity
from partwhole.training import fine_tuning, summary
from partwhole.training.checkpoint import Checkpoint
from partwhole.training.fine_tuning import ParentRun
from partwhole.training.subsampling import Subsampler, balanced_sample
from partwhole.training.unseen import unseen_indices, warn_of_seen

# Under `--minutes`, the seconds of each minute that may go to reading the images, and to caching their features.
_READING_SECONDS, _ENCODING_SECONDS = 15, 40


@dataclass(frozen=True)
class PreparedData:
    dataset: DataSet  # as it was opened
    train: Split
    validation: Split | None
    validation_fraction: float  # of the training images, that was held out
    held_out: tuple[int, ...] | None  # their indices, in a fine-tuned run
    preprocessing: Preprocessing
    profile: Profile
    seen: SeenImages  # what the weights will have been trained and validated on
    digest: str  # of the training images and their labels
    validation_digest: str


def prepare_data(
    dataset: DataSet,
    options: Options,
    model_class: type[Model],
    resumed: Checkpoint | None,
    subsampler: Subsampler,
    display: Display,
) -> PreparedData:
    """Hold out validation images, choose the preprocessing, and apply it. A `resumed` run keeps its earlier choices."""
    task, stored = task_of(model_class), resumed.config if resumed else None
    has_weights = resumed is not None and (resumed.is_finished or resumed.state.step > 0)
    parent = ParentRun.read(options.start_from) if options.start_from and not has_weights else None
    for note in dataset.notes:
        display.warn(note)

    splits, fraction, held_out = _with_validation(dataset, options, task, parent, stored, subsampler, display)
    if options.minutes and isinstance(splits["train"].images, LazyImages):
        seconds = _READING_SECONDS * options.minutes
        splits = subsampler.within(splits, lambda few: Preprocessing().prepare(few, (3, 64, 64)), seconds, "Reading")
    if parent and len(parent.seen.train) and "validation" in splits and "validation" in dataset.splits:
        warn_of_seen(splits["validation"], parent, display)

    stats = _scan(splits["train"], parent, stored, display)
    display.say(summary.of_data(dataset, splits, stats))
    size = options.size or model_class.default_size(stats, len(splits["train"]))
    shape, preprocessing = (options.channels or stats.channels, *size), stats.preprocessing(options.resize)
    if parent and parent.shape[0] == shape[0] == 1 and stats.channels == 3:
        display.warn(
            f"{parent.name} takes grey images, so these colour images are made grey and their colour is lost; "
            "give --channels 3 to keep it."
        )
    if options.channels:  # try a few images first, to give one error instead of one for each image
        readable, errors = preprocessing.prepare(splits["train"].take(even_sample(splits["train"], 4)), shape)
        if readable is None:
            raise InputError(f"The images cannot be read with channels set to {options.channels}. {errors[0]}")

    ready = prepare_splits(splits, preprocessing, shape, display)
    if (train := ready.get("train")) is None:
        raise InputError("No training image can be read; replace them.")
    validation, hashes = ready.get("validation"), fingerprints(train)
    task.check_training_split(train, dataset.classes, hashes, display)
    for name in ("validation", "test"):
        if name in ready:
            warn_of_copies(ready[name], name, hashes, display)

    profiled = profile(train, len(dataset.classes))
    preprocessing = dataclasses.replace(preprocessing, unscaled=list(stats.sizes) == [shape[1:]])
    if model_class.corrects_inputs:
        preprocessing = dataclasses.replace(preprocessing, background=profiled.background, drawings=profiled.drawings)
    if parent:
        fine_tuning.warn_of_polarity(parent, preprocessing, display)
    ready = with_training_polarity(ready, preprocessing, display)
    return PreparedData(
        dataset=dataset,
        train=ready["train"],
        validation=ready.get("validation"),
        validation_fraction=fraction,
        held_out=held_out,
        preprocessing=preprocessing,
        profile=profiled,
        seen=_seen_images(hashes, train, validation, parent, shape),
        digest=_digest(hashes, train),
        validation_digest=_digest(fingerprints(validation), validation) if validation else "none",
    )


def cache_features(
    model: Model, prepared: PreparedData, minutes: float | None, subsampler: Subsampler, display: Display
) -> tuple[Split, Split | None]:
    """The training and validation splits as `trainable_module` takes them: passed through any frozen backbone."""
    if model.trainable_module is model:
        return prepared.train, prepared.validation
    splits = {"train": prepared.train} | ({"validation": prepared.validation} if prepared.validation else {})
    if minutes:
        splits = subsampler.within(splits, lambda few: encoded(model, few), _ENCODING_SECONDS * minutes, "Encoding")
    with display.counting("Caching the backbone's features", sum(map(len, splits.values()))) as advance:
        splits = {name: encoded(model, split, advance) for name, split in splits.items()}
    return splits["train"], splits.get("validation")


def within_minutes(model: Model, prepared: PreparedData, minutes: float, subsampler: Subsampler) -> PreparedData:
    """As many of the training images as the model's `encode` gets through in half of that time."""

    def encode(few: Split) -> None:
        with torch.no_grad():
            model.encode(few.batch(slice(None))[0].to(model.device))

    splits = subsampler.within({"train": prepared.train}, encode, 30 * minutes, "Encoding")
    return dataclasses.replace(prepared, train=splits["train"])


def _with_validation(
    dataset: DataSet,
    options: Options,
    task: Task,
    parent: ParentRun | None,
    resumed: RunConfig | None,
    subsampler: Subsampler,
    display: Display,
) -> tuple[dict[str, Split], float, tuple[int, ...] | None]:
    """The splits, the fraction that was held out, and its indices if the fraction and the seed do not decide them."""
    splits = dataset.splits
    if "validation" in splits:
        if options.validation == 0:
            del splits["validation"]
        elif options.validation:
            display.warn("The data has a validation split of its own, so no training images are held out.")
        return splits, 0.0, None

    whole, held_out = splits["train"], None
    if not (fraction := task.validation_fraction(whole) if options.validation is None else options.validation):
        return splits, 0.0, None
    if resumed and resumed.training:
        if resumed.training.images == len(whole):  # otherwise `check_same_data` reports the difference
            held_out = resumed.training.held_out
    elif parent and len(parent.seen.train):
        compared = 1.0
        if options.minutes and isinstance(whole.images, LazyImages):
            compared = subsampler.fraction(
                {"train": whole}, lambda few: parent.preprocessing.prepare(few, parent.shape), 0, "Comparing"
            )
        held_out = unseen_indices(whole, balanced_sample(whole, compared), fraction, options.seed, parent, display)
    train, validation = hold_out(whole, fraction, options.seed) if held_out is None else partition(whole, held_out)
    if len(validation):
        splits["train"], splits["validation"] = train, validation
    if parent and not len(parent.seen.train) and parent.data and parent.data == dataset.source:
        display.warn(
            f"{parent.name} has trained on {dataset.source} and does not record on which images, so the "
            "validation score may be flattered; judge by a test split."
        )
    return splits, fraction, held_out


def _scan(train: Split, parent: ParentRun | None, resumed: RunConfig | None, display: Display) -> ImageStats:
    """The images' sizes, channels and pixel range. The range is an earlier run's where that applies."""
    with display.counting("Looking at the images", len(train)) as advance:
        stats = scan_images(train, advance)
    if resumed:
        return dataclasses.replace(stats, range=resumed.preprocessing.range)
    if parent:
        return dataclasses.replace(stats, range=fine_tuning.pixel_range(parent, stats.range, display))
    return stats


def _seen_images(
    hashes: Tensor, train: Split, validation: Split | None, parent: ParentRun | None, shape: Shape
) -> SeenImages:
    """Fingerprints of all images that the weights have seen. A parent's are comparable only at the same shape."""
    earlier, own = parent.seen if parent and parent.shape == shape else SeenImages(), sketches(train)
    inherited = earlier.train_sketches[~is_near(earlier.train_sketches, own)] if parent else earlier.train_sketches
    return SeenImages(
        torch.cat([hashes, earlier.train[~torch.isin(earlier.train, hashes)]]),
        torch.cat([own, inherited]),
        sketches(validation) if validation else SeenImages().validation_sketches,
    )


def _digest(hashes: Tensor, split: Split) -> str:
    return hashlib.sha256(hashes.numpy().tobytes() + split.labels.numpy().tobytes()).hexdigest()

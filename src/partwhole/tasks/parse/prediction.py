"""Parsing a user's images with a trained model."""

import functools
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from torch import Tensor

from partwhole.data.dataset import Source
from partwhole.data.readers.files import Include
from partwhole.errors import InputError
from partwhole.models import require_steps
from partwhole.models.abilities import Parses, ParsesPhotographs
from partwhole.models.base import Model
from partwhole.parsing import ParseTree
from partwhole.runtime.display import warn
from partwhole.storage.run_folder import RunName, for_inference
from partwhole.tasks import require_task
from partwhole.tasks.common.inputs import gather, read_each


def parse(
    run: RunName | Model,
    images: Source | Iterable[Source],
    *,
    include: Include = (),
    steps: int | None = None,
    granularity: float = 1.0,
    video: bool = False,
    device: str = "auto",
) -> list[ParseTree]:
    """One tree for each image, in order. `run` and `images` are as for `predict`.

    For a model of photographs, a `granularity` above 1 gives more islands and one below gives fewer. With `video` the
    images are frames: the state carries over and an island keeps its id. A folder's frames go by their numbers.

    An image that cannot be read gives a warning, and a tree without nodes whose `warning` says why.
    """
    model = for_inference(run, device)
    parse_image, trees = parser_for(model, steps, granularity, video), []
    sources = gather(images, model.config.image_shape[0], include)
    if video and isinstance(images, str | os.PathLike):
        sources.sort(key=frame_order)
    for path, image, warning, error in read_each(model, sources):
        if problem := error or warning:
            warn(problem)
        trees.append(replace(ParseTree((), (), error) if image is None else parse_image(image), path=path))
    return trees


def parser_for(
    model: Model, steps: int | None, granularity: float = 1.0, video: bool = False
) -> Callable[[Tensor], ParseTree]:
    """The model's `parse` method with the options bound, or an `InputError` if it has no such method or option."""
    require_steps(model, steps)
    require_task(model, "parse")
    if isinstance(model, ParsesPhotographs):
        if video:
            return model.video_parser(steps=steps, granularity=granularity)
        return functools.partial(model.parse, steps=steps, granularity=granularity)
    if video or granularity != 1:
        option = "video" if video else "granularity"
        raise InputError(f"The {model.name} model has no {option} option; only glom with a backbone has.")
    assert isinstance(model, Parses)
    return model.parse if steps is None else functools.partial(model.parse, steps=steps)  # type: ignore[call-arg]


def frame_order(path: object) -> list[str | int]:
    """A sort key that puts frame9.png before frame10.png."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"(\d+)", str(path)))]

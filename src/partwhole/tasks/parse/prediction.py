"""Parsing a user's images with a trained model."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace

from torch import Tensor

from partwhole.data.dataset import Source
from partwhole.data.readers.files import Include
from partwhole.models import require_steps
from partwhole.models.abilities import Parses
from partwhole.models.base import Model
from partwhole.parsing import ParseTree
from partwhole.runtime.display import warn
from partwhole.storage.run_folder import RunName, load
from partwhole.tasks import require_task
from partwhole.tasks.common.inputs import gather, read_each


def parse(
    run: RunName | Model,
    images: Source | Iterable[Source],
    *,
    include: Include = (),
    steps: int | None = None,
    device: str = "auto",
) -> list[ParseTree]:
    """One tree for each image, in order. `run` and `images` are as for `predict`.

    An image that cannot be read gives a warning, and a tree without nodes whose `warning` says why.
    """
    model = run if isinstance(run, Model) else load(run, device=device)
    parse_image, trees = parser_for(model, steps), []
    for path, image, warning, error in read_each(model, gather(images, model.config.image_shape[0], include)):
        if problem := error or warning:
            warn(problem)
        trees.append(replace(ParseTree((), (), error) if image is None else parse_image(image), path=path))
    return trees


def parser_for(model: Model, steps: int | None) -> Callable[[Tensor], ParseTree]:
    """The model's `parse` method with `steps` bound, or an `InputError` if it has no such method or argument."""
    require_steps(model, steps)
    require_task(model, "parse")
    assert isinstance(model, Parses)
    return model.parse if steps is None else functools.partial(model.parse, steps=steps)  # type: ignore[call-arg]

"""Inspecting a user's images with a trained model."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence

from torch import Tensor

from partwhole.data.dataset import Source
from partwhole.data.readers.files import Include
from partwhole.models.base import Model
from partwhole.models.inspector.model import MAX_SCORE, Inspector, Outputs
from partwhole.models.inspector.results import Inspection
from partwhole.storage.run_folder import RunName, for_inference
from partwhole.tasks import require_task
from partwhole.tasks.common.inputs import gather, read_each

Observer = Callable[[Tensor, Inspection, Outputs], object]  # of each image that can be read


def inspect(
    run: RunName | Model,
    images: Source | Iterable[Source],
    *,
    threshold: float | None = None,
    false_alarm_rate: float | None = None,
    include: Include = (),
    device: str = "auto",
) -> list[Inspection]:
    """One result for each image, in order. `run` and `images` are as for `predict`.

    A piece is defective if its score is above the threshold. That is the run's own, unless `threshold` or another
    `false_alarm_rate` is given. An image that cannot be read gets a result with an `error`, and a warning.
    """
    model = as_inspector(for_inference(run, device))
    sources = gather(images, model.config.image_shape[0], include)
    results = list(inspect_each(model, sources, model.threshold(threshold, false_alarm_rate)))
    for result in results:
        if problem := result.error or result.warning:
            warnings.warn(problem, stacklevel=2)
    return results


def as_inspector(model: Model) -> Inspector:
    require_task(model, "inspect")
    assert isinstance(model, Inspector)
    return model


def inspect_each(
    model: Inspector, sources: Sequence[Source], threshold: float, observe: Observer | None = None
) -> Iterator[Inspection]:
    for path, image, warning, error in read_each(model, sources):
        if image is None:  # a piece that was not seen must not pass
            yield Inspection(path=path, score=MAX_SCORE, defective=True, threshold=threshold, error=error)
            continue
        inspection, outputs = model.examine(image, threshold)
        inspection = dataclasses.replace(inspection, path=path, warning=warning)
        if observe:
            observe(image, inspection, outputs)
        yield inspection

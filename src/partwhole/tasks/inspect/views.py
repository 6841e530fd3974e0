"""The explorer's view of an inspection, and its gallery from worst to best."""

import contextlib
import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

from partwhole.data.readers.inspection import InspectionSet
from partwhole.errors import InputError
from partwhole.models.inspector.model import Inspector, Outputs
from partwhole.runtime.display import Display
from partwhole.tasks.common.editing import EditedImage, as_bytes, preview_size
from partwhole.tasks.common.gallery import MAX_SCENES, Gallery, Sample, counted, evenly_spaced
from partwhole.tasks.common.messages import ViewOptions, ViewResponse

_NEAREST_SIDE = 320


def inspect(model: Any, edited: EditedImage, options: ViewOptions) -> ViewResponse:
    image, outputs = edited.pixels, _outputs(model, edited)
    result = model.verdict(image, outputs, model.threshold(options.threshold))
    answer = {**result.to_dict(), "size": image.shape[1:], "heat": result.heat_map, "good": None}
    if result.nearest is not None:
        size = preview_size(image.shape[1:], _NEAREST_SIDE)
        answer["good"] = as_bytes(model.nearest_good_piece(image, outputs, size))
    return answer


@functools.lru_cache(2)  # another threshold needs no second pass through the backbone
def _outputs(model: Inspector, edited: EditedImage) -> Outputs:
    return model.outputs_for(edited.pixels)


def labelled_gallery(data: InspectionSet) -> Gallery:
    samples = [
        Sample(
            str(index),
            image.name if isinstance(image := data.images[index], Path) else f"Image {index}",
            functools.partial(data.images.__getitem__, index),
            label=kind or "good",
            is_defect=kind is not None,
        )
        for index, kind in enumerate(data.kinds)
    ]
    kept, split = evenly_spaced(samples, MAX_SCENES), "" if data.split == "all" else f"{data.split} "
    return Gallery(kept, f"{counted(len(kept), len(samples))} {split}images")


def worst_first(model: Inspector, gallery: Gallery, display: Display) -> Gallery:
    scored = []
    with display.counting("Inspecting", len(gallery.samples)) as advance:
        for sample in gallery.samples:
            with contextlib.suppress(InputError):  # it is counted in the note
                image = model.preprocessing.read_full_size(sample.source(), model.config.image_shape[0])
                scored.append(replace(sample, score=float(model.outputs_for(image).scores)))
            advance(1)
    unreadable = len(gallery.samples) - len(scored)
    note = f"{gallery.note}, the worst first" + f" ({unreadable:,} cannot be read)" * bool(unreadable)
    return replace(gallery, samples=sorted(scored, key=lambda sample: -(sample.score or 0)), note=note)

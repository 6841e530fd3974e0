"""Applying a stored run to image files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from partwhole.data import read_image
from partwhole.data.ground import common_ground
from partwhole.errors import InputError
from partwhole.models.abilities import Classifies, Parses
from partwhole.parsing import ParseTree
from partwhole.training import run_folder
from partwhole.training.evaluation import BATCH_SIZE


class Batch(NamedTuple):
    paths: list[Path]  # those that could be read
    images: Tensor
    errors: list[InputError]
    warnings: list[str]


class Predictor:
    def __init__(self, run: str | Path, device: str) -> None:
        self.model = run_folder.load(run, device=device)

    def read(self, files: Sequence[Path]) -> Iterator[Batch]:
        shape = self.model.config.image_shape
        for first in range(0, len(files), BATCH_SIZE):
            read, images, errors, warnings = [], [torch.empty(0, *shape)], [], []
            for path in files[first : first + BATCH_SIZE]:
                try:
                    images.append(read_image(path, shape).unsqueeze(0))
                except InputError as error:
                    errors.append(error)
                    continue
                read.append(path)
                ground = common_ground(images[-1])
                if ground and self.model.ground and ground != self.model.ground:
                    warnings.append(
                        f"{path} has a {ground} ground and the model learned on {self.model.ground} ones, "
                        "so its polarity is inverted and the answer may be wrong; invert the image."
                    )
            yield Batch(read, torch.cat(images).to(self.model.device), errors, warnings)

    def scores(self, images: Tensor) -> list[dict[str, float]]:
        if not isinstance(self.model, Classifies):
            raise InputError(f"The {self.model.name} model does not classify; use a run of one that does.")
        return [dict(zip(self.model.classes, row, strict=True)) for row in self.model.classify(images).tolist()]

    def parse(self, image: Tensor) -> ParseTree:
        if not isinstance(self.model, Parses):
            raise InputError(f"The {self.model.name} model does not parse; use a run of one that does.")
        return self.model.parse(image)


class TreeDrawer:
    """Draws parses into a folder. Images that share a name get numbered pictures."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser()
        run_folder.make_folder(self.folder)
        self.used: set[str] = set()

    def drew(self, path: Path) -> bool:
        return path.name.endswith(".parse.png") and path.parent.samefile(self.folder)

    def draw(self, source: Path, image: Tensor, tree: ParseTree) -> Path:
        from partwhole import pictures  # Matplotlib is slow to import, and predicting does without it

        stem = run_folder.unused_name(source.stem, lambda name: name.casefold() in self.used)
        self.used.add(stem.casefold())
        path = self.folder / f"{stem}.parse.png"
        run_folder.write_file(path, pictures.parse_tree(image, tree))
        return path

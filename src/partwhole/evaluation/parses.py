"""Pictures of parses."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from partwhole.models.abilities import Parses, Settles
from partwhole.parsing import ParseTree
from partwhole.storage.files import make_folder, unused_name, write_file


@torch.no_grad()
def parse_pictures(model: Parses, image: Tensor, tree: ParseTree, steps: int | None = None) -> dict[str, bytes]:
    from partwhole import pictures

    drawn = {"parse.png": pictures.parse_tree(image, tree)}
    if isinstance(model, Settles):
        history = model.settle(image[None], steps=steps, history=True).history
        assert history is not None
        drawn["settling.gif"] = pictures.settling(image, tree, history[:, 0])
    return drawn


class TreeDrawer:
    """Keeps them in a folder. Images that share a name get numbered pictures."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser()
        make_folder(self.folder)
        self.used: set[str] = set()

    def drew(self, path: Path) -> bool:
        return path.name.endswith((".parse.png", ".settling.gif")) and path.parent.samefile(self.folder)

    def write(self, source: Path, pictures: Mapping[str, bytes]) -> list[Path]:
        stem = unused_name(source.stem, lambda name: name.casefold() in self.used)
        self.used.add(stem.casefold())
        paths = {self.folder / f"{stem}.{name}": content for name, content in pictures.items()}
        for path, content in paths.items():
            write_file(path, content)
        return list(paths)

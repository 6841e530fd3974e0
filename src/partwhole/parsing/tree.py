"""Which parts make which wholes in one image."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from partwhole.errors import InputError
from partwhole.geometry import Frame
from partwhole.runtime.files import write_file


class Region(NamedTuple):
    """The box `image[:, top:bottom, left:right]`."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def around(cls, mask: Tensor) -> "Region":
        """The smallest box that holds a (height, width) mask, or the whole image if the mask is empty."""
        rows, columns = mask.numpy(force=True).nonzero()
        if not len(rows):
            return cls(0, 0, *mask.shape)
        return cls(int(rows.min()), int(columns.min()), int(rows.max()) + 1, int(columns.max()) + 1)


@dataclass(frozen=True, eq=False)
class Node:
    id: int  # its index in the tree's nodes, except in a video, where an island keeps its id from frame to frame
    level: int  # its index in the tree's levels
    name: str  # a whole's class, or which capsule or island it is
    presence: float  # from 0 to 1
    pose: Tensor = field(repr=False)  # its vector
    region: Region
    parent: int | None = None
    coupling: float | None = None  # the share of its output, or of an island's columns, that goes to its parent
    position: tuple[float, float] | None = None  # an island's mean row and column
    frame: Frame | None = None  # from a model with true poses


@dataclass(frozen=True, eq=False)
class Level:
    name: str
    labels: Tensor = field(repr=False)  # (height, width): a node's id for each pixel, or -1


@dataclass(frozen=True, eq=False)
class ParseTree:
    """`levels` run from parts to wholes. Every tensor is on the CPU."""

    nodes: tuple[Node, ...]
    levels: tuple[Level, ...]
    warning: str | None = None  # why it should not be trusted
    image: Tensor | None = field(default=None, repr=False)  # that was parsed
    path: str | None = None  # of that image, if `partwhole.parse` read it from a file

    @property
    def roots(self) -> list[Node]:
        return [node for node in self.nodes if node.parent is None]

    def children(self, parent: Node) -> list[Node]:
        return [node for node in self.nodes if node.parent == parent.id]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        return {
            "nodes": [_node_dict(node) for node in self.nodes],
            "levels": [{"name": level.name, "labels": level.labels.tolist()} for level in self.levels],
            "warning": self.warning,
        }

    def save(self, path: str | Path) -> None:
        """Draw the tree on its image, and write that to a PNG file."""
        if (path := Path(path).expanduser()).suffix.lower() != ".png":
            raise InputError(f"{path} would be a PNG file; give a name that ends in .png.")
        if (picture := self._repr_png_()) is None:
            raise InputError("This tree has no image to draw on; take one from a model's parse.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, picture)

    def _repr_png_(self) -> bytes | None:
        from partwhole.parsing.tree_picture import parse_tree  # Matplotlib is slow to import

        return None if self.image is None else parse_tree(self.image, self)

    def __str__(self) -> str:
        return "\n".join(line for root in self.roots for line in self._outline(root))

    def _outline(self, node: Node) -> list[str]:
        top, left, bottom, right = node.region
        coupling = "" if node.coupling is None else f"  coupling {node.coupling:.2f}"
        head = f"{node.name}  presence {node.presence:.2f}{coupling}  rows {top}:{bottom}  columns {left}:{right}"
        return [head, *(f"  {line}" for child in self.children(node) for line in self._outline(child))]


class PhotoTree(ParseTree):
    """A photograph's parse: each level labels every pixel, and each part lies within its whole."""


def _node_dict(node: Node) -> dict[str, Any]:
    values = {**vars(node), "pose": node.pose.tolist(), "region": node.region._asdict()}
    del values["frame"]
    return values | ({"frame": vars(node.frame).copy()} if node.frame else {})

"""A parse tree through several layers of routing. The method is ours."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from partwhole.parsing.tree import Level, Node, ParseTree, Region


class Layer(NamedTuple):
    presences: Tensor  # (rows, columns, types)
    poses: Tensor  # (rows, columns, types, dim)


class Edges(NamedTuple):
    """From one layer to the next."""

    windows: Tensor  # (positions, slots): the children that the parents at each position see
    couplings: Tensor  # (positions, slots, types)


def layered_tree(
    layers: Sequence[Layer],
    edges: Sequence[Edges],
    wholes: Tensor,
    classes: Sequence[str],
    size: Sequence[int],
    field: tuple[int, int],
    max_parts: int,
) -> ParseTree:
    """Each capsule's parent is the one on its strongest path to one of `wholes`, which index the last layer.

    The leaves are the best capsules of the `max_parts` best cells. `field` is the side and the stride, in pixels, of
    what a cell of the first layer sees.
    """
    if max_parts < 1:
        raise ValueError(f"Expected max_parts to be at least 1, but received {max_parts}.")
    strengths = torch.zeros(layers[-1].presences.numel()).index_fill(0, wholes, 1)
    parents, couplings = list[Tensor](), list[Tensor]()
    for layer, between in zip(layers[-2::-1], edges[::-1], strict=True):
        strengths, parent, coupling = _strongest_paths(layer.presences.flatten(), between, strengths)
        parents.insert(0, parent)
        couplings.insert(0, coupling)

    _, columns, types = layers[0].presences.shape
    best, kinds = strengths.view(-1, types).max(1)
    cells = best.argsort(descending=True, stable=True)[: min(max_parts, max(int((best > 0).sum()), 1))]
    (side, stride), centres = field, field[1] * torch.stack([cells // columns, cells % columns], 1)
    gaps = (torch.cartesian_prod(*map(torch.arange, size))[:, None] - centres).abs().float().view(*size, -1, 2)
    covers = gaps.amax(3) <= side // 2
    nearest = gaps.norm(dim=3).where(covers, stride * side).argmin(2)

    # Each leaf's ancestor in each layer. Wholes are listed strongest first, whether or not a leaf reaches them.
    lines = [cells * types + kinds[cells]]
    for parent in parents:
        lines.append(parent[lines[-1]])
    members = [line.unique().tolist() for line in lines[:-1]] + [wholes.tolist()]
    ids = {key: number for number, key in enumerate((k, each) for k, some in enumerate(members) for each in some)}
    nodes = []
    for (level, index), number in ids.items():
        is_top, (presences, poses) = level + 1 == len(layers), layers[level]
        row, column, kind = map(int, torch.unravel_index(torch.tensor(index), presences.shape))
        node = Node(
            id=number,
            level=level,
            name=classes[index] if is_top else f"type {kind} at {row},{column}",
            presence=float(presences[row, column, kind]),
            pose=poses[row, column, kind],
            region=Region.around(covers[..., lines[level] == index].any(2)),
            parent=None if is_top else ids.get((level + 1, int(parents[level][index]))),
            coupling=None if is_top else float(couplings[level][index]),
        )
        nodes.append(node)

    names = ["parts", *(f"groups {number}" for number in range(1, len(layers) - 1)), "wholes"]
    owners = (torch.tensor([ids.get((k, index), -1) for index in line.tolist()]) for k, line in enumerate(lines))
    levels = (Level(name, owner[nearest].where(covers.any(2), -1)) for name, owner in zip(names, owners, strict=True))
    return ParseTree(tuple(nodes), tuple(levels))


def _strongest_paths(presences: Tensor, edges: Edges, above: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each child: its path's strength, its parent and its coupling to that.

    An edge's strength is the child's fraction of its parent's total input.
    """
    windows, couplings = edges
    positions, slots, types = couplings.shape
    given = couplings * presences[windows, None]
    paths, kinds = (given / given.sum(1, keepdim=True).clamp_min(1e-20) * above.view(positions, 1, types)).max(2)
    strongest = torch.zeros_like(presences).scatter_reduce(0, windows.flatten(), paths.flatten(), "amax")
    is_best = (paths == strongest[windows]).flatten()
    edge = torch.zeros(len(presences), dtype=torch.long)
    edge.scatter_reduce_(0, windows.flatten()[is_best], is_best.nonzero()[:, 0], "amax")
    kind = kinds.flatten()[edge]
    return strongest, edge // slots * types + kind, couplings.flatten(0, 1)[edge, kind]

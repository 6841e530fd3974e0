"""Reading a parse tree from one layer of routing.

A whole's input is the sum of its coupled votes, so its length splits exactly into one term per child: the *support*.
A child's receptive field covers most of a small image, so its region comes from a saliency map of its support.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.nn import RoutedCapsules
from partwhole.parsing import Level, Node, ParseTree, Region

_REGION_THRESHOLD = 0.4  # a pixel is in a part's region above this fraction of the part's peak saliency
_LABEL_THRESHOLD = 0.1  # and can be labelled with the part above this fraction
_CHUNK_SIZE = 32


def parse_capsules(
    children: Tensor,
    routed: RoutedCapsules,
    classes: Sequence[str],
    name_of: Callable[[int], str],
    saliency_of: Callable[[Tensor, Tensor], Tensor],
    threshold: float,
    max_parts: int,
) -> ParseTree:
    """The tree of one image, whose `children` (1, n_in, d_in) are the input of `routed`.

    `name_of` names a child by its index. `saliency_of(indices, directions)` gives maps (parts, height, width).
    """
    parents, couplings = (batch[0] for batch in routed(children, return_couplings=True))
    children, lengths = children[0], parents.norm(dim=1)
    wholes = lengths.argsort(descending=True)[: max(1, int((lengths > threshold).sum()))]

    # (children, wholes, d_in): the direction in which a child's pose supports a whole.
    directions = torch.einsum(
        "iwod,wo->iwd", routed.matrices()[:, wholes], functional.normalize(parents[wholes], dim=1)
    )
    support = couplings[:, wholes] * (directions * children.unsqueeze(1)).sum(2)
    # A child belongs to the whole that it supports most, unless its coupling to that one is below uniform.
    support = support * (couplings[:, wholes] >= 0.999 / (len(classes) + routed.none_of_the_above))
    strongest, owners = support.max(1)
    order = strongest.argsort(descending=True)
    order = order[strongest[order] > 0]
    parts = torch.cat([order[owners[order] == whole][:max_parts] for whole in range(len(wholes))])
    owners = owners[parts]

    saliency = saliency_of(parts, directions[parts, owners]).cpu()
    masks = saliency > _REGION_THRESHOLD
    nodes = [
        Node(
            id=node,
            level=1,
            name=classes[whole],
            presence=float(lengths[whole]),
            pose=parents[whole].cpu(),
            region=Region.around(masks[owners.cpu() == node].any(0)),
        )
        for node, whole in enumerate(wholes.tolist())
    ]
    nodes += [
        Node(
            id=len(wholes) + index,
            level=0,
            name=name_of(part),
            presence=float(children[part].norm()),
            pose=children[part].cpu(),
            region=Region.around(masks[index]),
            parent=owner,
            coupling=float(couplings[part, wholes[owner]]),
        )
        for index, (part, owner) in enumerate(zip(parts.tolist(), owners.tolist(), strict=True))
    ]

    # Index 0 stands for no part.
    winners = torch.cat([saliency.new_full((1, *saliency.shape[1:]), _LABEL_THRESHOLD), saliency]).argmax(0)
    part_ids = torch.tensor([-1, *range(len(wholes), len(nodes))])
    whole_ids = torch.tensor([-1, *owners.tolist()])
    return ParseTree(tuple(nodes), (Level("parts", part_ids[winners]), Level("wholes", whole_ids[winners])))


def gradient_saliency(
    image: Tensor, primary_capsules: Callable[[Tensor], Tensor], parts: Tensor, directions: Tensor
) -> Tensor:
    """Saliency maps (parts, height, width), with a peak of 1: each part's squared gradient times pixel contrast."""
    gradients = [image.new_zeros(0, *image.shape)]
    size = max(1, min(_CHUNK_SIZE, 2**20 // image[0].numel()))  # fewer copies of a large image, to bound memory
    for first in range(0, len(parts), size):
        chunk = slice(first, first + size)
        with torch.enable_grad():
            copies = image.detach().repeat(len(parts[chunk]), 1, 1, 1).requires_grad_()
            poses = primary_capsules(copies)[torch.arange(len(copies)), parts[chunk]]
            gradients += torch.autograd.grad((poses * directions[chunk]).sum(), copies)
    # Gradients are noisy from pixel to pixel, so smooth them.
    sensitivity = functional.avg_pool2d(torch.cat(gradients).float().square(), 3, stride=1, padding=1)
    contrast = (image - image.flatten(1).median(1).values.view(-1, 1, 1)).abs()
    saliency = (sensitivity * contrast).sum(1)
    return saliency / saliency.amax((1, 2), keepdim=True).clamp_min(torch.finfo(saliency.dtype).tiny)

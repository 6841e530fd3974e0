"""Copy-paste augmentation (Ghiasi et al. 2021) on grids of features, which makes a few masks go further."""

import torch
from torch import Tensor

_MAX_SHIFT = 5  # columns
_ID_STEP = 4096  # above any id of a segment, so that each pasted object has ids of its own


def paste_object(features: Tensor, segments: Tensor, source: tuple[Tensor, Tensor], number: int) -> None:
    """Lays one of the source's masked objects over an image, near its own place. `number` counts these, from 1.

    Features are (rows, columns, features), and segments int64 (levels, segmentations, rows, columns).
    """
    source_features, source_segments = source
    masked = [level[0] for level in source_segments if (level[0] < 0).any()]
    if not masked:
        return
    ids = masked[-1][masked[-1] < 0].unique()
    cells = (masked[-1] == ids[torch.randint(len(ids), ())]).nonzero()
    moved = cells + torch.randint(-_MAX_SHIFT, _MAX_SHIFT + 1, (2,))
    is_inside = ((moved >= 0) & (moved < torch.tensor(features.shape[:2]))).all(1)
    (rows, columns), (new_rows, new_columns) = cells[is_inside].T, moved[is_inside].T
    own = source_segments[..., rows, columns]
    features[new_rows, new_columns] = source_features[rows, columns]
    segments[..., new_rows, new_columns] = own + number * _ID_STEP * torch.where(own < 0, -1, 1)

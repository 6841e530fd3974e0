"""The pictures that a run leaves to explain itself."""

from pathlib import Path
from typing import Any

import torch

from partwhole.data import Split
from partwhole.models.abilities import Parses, Reconstructs
from partwhole.models.base import Model
from partwhole.training.run_folder import write_file

_EXAMPLES = 10


@torch.no_grad()
def draw_run(folder: Path, model: Model, split: Split, history: list[dict[str, Any]]) -> None:
    from partwhole import pictures  # Matplotlib is slow to import, and predicting does without it

    firsts = [int((split.labels == label).int().argmax()) for label in split.labels.unique()[:_EXAMPLES]]
    images, labels = split.batch(torch.tensor(firsts))
    images = images.to(model.device)
    drawn = {"curves": pictures.curves(history), "example": pictures.plain(images[0])}

    if isinstance(model, Reconstructs):
        output = model(images)
        names = [[model.classes[index] for index in row.tolist()] for row in (labels, output.scores.argmax(1))]
        drawn["reconstructions"] = pictures.reconstructions(images, model.decode(output.capsules), *names)

        # The paper's figure 4: each dimension of one capsule in turn, moved from -0.25 to 0.25.
        capsules, chosen = output.capsules[0], output.scores[0].argmax()
        offsets = torch.linspace(-0.25, 0.25, 11, device=images.device)
        moves = torch.eye(capsules.shape[1], device=images.device)[:32, None] * offsets[:, None]
        moved = capsules + moves.flatten(0, 1).unsqueeze(1)
        sheet = model.decode(moved, chosen.expand(len(moved))).unflatten(0, moves.shape[:2])
        drawn["perturbations"] = pictures.perturbations(sheet, offsets.tolist(), model.classes[int(chosen)])

    if isinstance(model, Parses):
        drawn["parse"] = pictures.parse_tree(images[0], model.parse(images[0]))

    for name, png in drawn.items():
        write_file(folder / f"{name}.png", png)

"""Are the islands the parts and wholes, and what do their vectors say?"""

from collections.abc import Callable

import torch
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from torch import Tensor
from torch.nn import functional

from partwhole import pictures
from partwhole.data import Scenes
from partwhole.data.scene_sets import with_masks
from partwhole.evaluation.islands import island_report
from partwhole.models.glom import Glom
from partwhole.models.glom.columns import phases, turned
from partwhole.studies.glom import baselines, subjects
from partwhole.studies.glom.slot_attention import trained_slots
from partwhole.studies.runner import Lab
from partwhole.studies.tables import Table

_SHOWN = 6


def readout(lab: Lab) -> dict[str, Table]:
    (model, seconds), scenes = subjects.glyph_model(lab), subjects.glyphs(lab)
    lab.display.say(f"Training Slot Attention for as long, {seconds:.0f} seconds.")
    slots = trained_slots(subjects.training_glyphs(lab), 3, seconds, lab.device)

    @torch.no_grad()
    def by_slots(truths: Tensor) -> list[Tensor]:
        """With a slot for each true group, and one for the ground."""
        shares = torch.cat([slots(few, int(truths.max()) + 1)[1] for few in subjects.floats(lab, scenes).split(32)])
        return list(shares.argmax(1).cpu().where(truths > 0, -1))

    posed, posed_scenes = subjects.figure_model(lab), subjects.figures(lab)
    vectors = {
        "Glyphs": _read_vectors(lab, model, scenes),
        "Figures, four in a scene": _read_vectors(lab, posed, posed_scenes),
        "Figures, one in a scene": _read_vectors(
            lab, posed, subjects.figures(lab, 4 * subjects.SCORED_SCENES, wholes=1)
        ),
    }
    return {
        "Islands in scenes of four glyph wholes": _compared(lab, "glyphs", model, scenes, {"Slot Attention": by_slots}),
        "Islands in scenes of four figures": _compared(lab, "figures", posed, posed_scenes, {}),
        "What a whole's vector tells": vectors,
    }


def _compared(
    lab: Lab, name: str, model: Glom, scenes: Scenes, others: dict[str, Callable[[Tensor], list[Tensor]]]
) -> Table:
    report = island_report(model, with_masks(scenes))
    table: Table = {"GLOM": {f"ARI of {level}": value for level, value in report["ari"].items()}}
    table["GLOM"]["right edges"] = report["edges"]
    images = subjects.floats(lab, scenes)[:_SHOWN]
    for level, (title, truths) in enumerate((("parts", scenes.parts), ("wholes", scenes.wholes))):
        found = {"Connected components": baselines.components(scenes, truths), "k-means": baselines.k_means(truths)}
        found |= {method: labelled(truths) for method, labelled in others.items()}
        for method, labels in found.items():
            table.setdefault(method, {})[f"ARI of {title}"] = baselines.mean_rand_index(labels, truths)
        rows = {"truth": list(truths.long() - 1), "GLOM": [model.parse(image).levels[level].labels for image in images]}
        lab.keep(f"{title}-of-{name}.png", pictures.island_sheet(images, {**rows, **found}))
    return table


@torch.no_grad()
def _read_vectors(lab: Lab, model: Glom, scenes: Scenes) -> dict[str, float]:
    """Fitted on half of the wholes and scored on the rest. Each whole is given the node that holds most of it."""
    trees = [model.parse(image) for image in subjects.floats(lab, scenes)]
    nodes = {
        (scene, whole - 1): tree.nodes[int(tree.levels[1].labels[truth == whole].mode().values)]
        for scene, (tree, truth) in enumerate(zip(trees, scenes.wholes, strict=True))
        for whole in truth[truth > 0].unique().tolist()
    }
    chosen = tuple(torch.tensor(list(nodes)).T)
    kinds, places, angles = scenes.kinds[chosen], scenes.places[chosen], scenes.angles[chosen]
    vectors, frequencies = torch.stack([node.pose for node in nodes.values()]), model.network.frequencies[1].cpu()
    own = turned(vectors, phases(-torch.tensor([node.position for node in nodes.values()]), frequencies))
    fitted, scored = slice(0, None, 2), slice(1, None, 2)
    row = {"kind right": RidgeClassifierCV().fit(own[fitted], kinds[fitted]).score(own[scored], kinds[scored])}

    # The place is where some kind's mean vector, moved there, agrees best. It reads nothing but the vector.
    members = functional.one_hot(kinds[fitted]).float()
    templates = functional.normalize(members.T @ turned(vectors, phases(-places, frequencies))[fitted])
    grid = torch.cartesian_prod(*(torch.arange(side) for side in scenes.wholes.shape[1:])).float()
    agreements = torch.stack([vectors @ turned(template, phases(grid, frequencies)).T for template in templates])
    row["place's median error, pixels"] = float(
        (grid[agreements.amax(0).argmax(1)] - places)[scored].norm(dim=1).median()
    )
    if angles.any():
        guesses = torch.from_numpy(RidgeCV().fit(own[fitted], angles[fitted]).predict(own[scored]))
        row["angle's mean error, degrees"] = float((guesses - angles[scored]).abs().mean())
        row["the same, guessing upright"] = float(angles[scored].abs().mean())
    return row

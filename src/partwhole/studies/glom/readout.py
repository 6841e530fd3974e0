"""Are the islands the parts and wholes, and what do their vectors say?"""

from collections.abc import Callable

import torch
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from torch import Tensor
from torch.nn import functional

from partwhole.data import Scenes
from partwhole.data.synthetic.scene_sets import with_masks
from partwhole.models.glom import Glom
from partwhole.models.glom.columns import rotary_phases, rotate
from partwhole.parsing.island_pictures import island_sheet
from partwhole.studies.glom import baselines, fixtures
from partwhole.studies.glom.slot_attention import train_slot_attention
from partwhole.studies.runner import Lab
from partwhole.studies.tables import Table
from partwhole.tasks.parse.metrics import island_report

_PICTURE_IMAGES = 6


def readout(lab: Lab) -> dict[str, Table]:
    (model, seconds), scenes = fixtures.glyph_model(lab), fixtures.glyphs(lab)
    lab.display.say(f"Training Slot Attention for as long, {seconds:.0f} seconds.")
    slots = train_slot_attention(fixtures.training_glyphs(lab), 3, seconds, lab.device)

    @torch.no_grad()
    def by_slots(truths: Tensor) -> list[Tensor]:
        """Slot Attention's labels, given one slot for each true group and one for the background."""
        masks = torch.cat(
            [slots(batch, int(truths.max()) + 1)[1] for batch in fixtures.float_images(lab, scenes).split(32)]
        )
        return list(masks.argmax(1).cpu().where(truths > 0, -1))

    figure_model, figure_scenes = fixtures.figure_model(lab), fixtures.figures(lab)
    vectors = {
        "Glyphs": _probe_vectors(lab, model, scenes),
        "Figures, four in a scene": _probe_vectors(lab, figure_model, figure_scenes),
        "Figures, one in a scene": _probe_vectors(
            lab, figure_model, fixtures.figures(lab, 4 * fixtures.TEST_SCENES, wholes=1)
        ),
    }
    return {
        "Islands in scenes of four glyph wholes": _compare(lab, "glyphs", model, scenes, {"Slot Attention": by_slots}),
        "Islands in scenes of four figures": _compare(lab, "figures", figure_model, figure_scenes, {}),
        "What a whole's vector tells": vectors,
    }


def _compare(
    lab: Lab, name: str, model: Glom, scenes: Scenes, others: dict[str, Callable[[Tensor], list[Tensor]]]
) -> Table:
    report = island_report(model, with_masks(scenes))
    table: Table = {"GLOM": {f"ARI of {level}": value for level, value in report["ari"].items()}}
    table["GLOM"]["right edges"] = report["edges"]
    images = fixtures.float_images(lab, scenes)[:_PICTURE_IMAGES]
    for level, (title, truths) in enumerate((("parts", scenes.parts), ("wholes", scenes.wholes))):
        found = {"Connected components": baselines.components(scenes, truths), "k-means": baselines.k_means(truths)}
        found |= {method: labelled(truths) for method, labelled in others.items()}
        for method, labels in found.items():
            table.setdefault(method, {})[f"ARI of {title}"] = baselines.mean_rand_index(labels, truths)
        rows = {"truth": list(truths.long() - 1), "GLOM": [model.parse(image).levels[level].labels for image in images]}
        lab.keep(f"{title}-of-{name}.png", island_sheet(images, {**rows, **found}))
    return table


@torch.no_grad()
def _probe_vectors(lab: Lab, model: Glom, scenes: Scenes) -> dict[str, float]:
    """Linear probes of a whole's vector for its kind, position and angle, fitted on half of the wholes.

    A true whole's vector is that of the parse node that covers most of it.
    """
    trees = [model.parse(image) for image in fixtures.float_images(lab, scenes)]
    nodes = {
        (scene, whole - 1): tree.nodes[int(tree.levels[1].labels[truth == whole].mode().values)]
        for scene, (tree, truth) in enumerate(zip(trees, scenes.wholes, strict=True))
        for whole in truth[truth > 0].unique().tolist()
    }
    chosen = tuple(torch.tensor(list(nodes)).T)
    kinds, places, angles = scenes.kinds[chosen], scenes.places[chosen], scenes.angles[chosen]
    vectors, frequencies = torch.stack([node.pose for node in nodes.values()]), model.network.frequencies[1].cpu()
    local = rotate(vectors, rotary_phases(-torch.tensor([node.position for node in nodes.values()]), frequencies))
    fitted, scored = slice(0, None, 2), slice(1, None, 2)
    row = {"kind right": RidgeClassifierCV().fit(local[fitted], kinds[fitted]).score(local[scored], kinds[scored])}

    # Decode the position from the vector alone: rotate each kind's mean vector to every position, and take the best.
    members = functional.one_hot(kinds[fitted]).float()
    templates = functional.normalize(members.T @ rotate(vectors, rotary_phases(-places, frequencies))[fitted])
    grid = torch.cartesian_prod(*(torch.arange(side) for side in scenes.wholes.shape[1:])).float()
    agreements = torch.stack([vectors @ rotate(template, rotary_phases(grid, frequencies)).T for template in templates])
    row["place's median error, pixels"] = float(
        (grid[agreements.amax(0).argmax(1)] - places)[scored].norm(dim=1).median()
    )
    if angles.any():
        guesses = torch.from_numpy(RidgeCV().fit(local[fitted], angles[fitted]).predict(local[scored]))
        row["angle's mean error, degrees"] = float((guesses - angles[scored]).abs().mean())
        row["the same, guessing upright"] = float(angles[scored].abs().mean())
    return row

"""Generalisation to scenes unlike those in training: more wholes, new arrangements, occlusion and video."""

import dataclasses
import itertools
import statistics
from collections.abc import Iterator

import numpy as np
import torch

from partwhole.data import Scenes
from partwhole.data.synthetic.glyphs import Vocabulary
from partwhole.data.synthetic.scene_sets import with_hidden_part
from partwhole.models.glom import Glom
from partwhole.parsing import ParseTree
from partwhole.parsing.scores import Matches, matches
from partwhole.studies.glom import baselines, fixtures
from partwhole.studies.runner import Lab
from partwhole.studies.tables import Table

_FRAMES = 8


@torch.no_grad()
def generalisation(lab: Lab) -> dict[str, Table]:
    model, figure_model, scenes = fixtures.glyph_model(lab)[0], fixtures.figure_model(lab), fixtures.glyphs(lab)
    is_kept = scenes.parts != 1
    glyphs = {
        **{f"{count} wholes": fixtures.glyphs(lab, wholes=count) for count in (2, 4, 6, 8)},
        "16 wholes in 48×48": fixtures.glyphs(lab, 100, wholes=16, size=48),
        "4 wholes of one kind": fixtures.glyphs(lab, alike=True),
        "New wholes of the same glyphs": fixtures.glyphs(lab, vocabulary=Vocabulary.random(arrangement=1)),
        "Turned a quarter": fixtures.glyphs(
            lab, vocabulary=Vocabulary(Vocabulary.random().pixels[..., ::-1] * [1, -1])
        ),
        "One part erased": dataclasses.replace(
            scenes,
            images=scenes.images * is_kept[:, None],
            parts=scenes.parts * is_kept,
            wholes=scenes.wholes * is_kept,
        ),
    }
    table = {name: fixtures.rand_indices(model, each) for name, each in glyphs.items()}
    table["One part behind a window"] = _occluded_scores(lab, model, scenes)
    figures = {
        **{f"{count} figures": fixtures.figures(lab, 100, wholes=count) for count in (2, 3, 4)},
        "2 figures, turned by 45° to 90°": fixtures.figures(lab, 100, wholes=2, rotations=(45, 90)),
        "2 figures, turned by 90° to 180°": fixtures.figures(lab, 100, wholes=2, rotations=(90, 180)),
    }
    return {
        "Glyphs, after training on two wholes in 24×24": table,
        "Figures, after training on one or two, turned by up to 45°": {
            name: fixtures.rand_indices(figure_model, each) for name, each in figures.items()
        },
        "Video of four wholes, each moving a pixel a frame": _video(lab, model, scenes),
    }


def _occluded_scores(lab: Lab, model: Glom, scenes: Scenes) -> dict[str, float]:
    """The ARI with a window hidden over one part. The pixels under it are scored too."""
    images, hidden = fixtures.float_images(lab, scenes), with_hidden_part(scenes).masks["hidden"][:].to(lab.device)
    trees = model.read_out(images, model.settle(images, hidden=hidden))
    return {
        f"ARI of {name}": baselines.mean_rand_index([tree.levels[level].labels for tree in trees], truths)
        for level, (name, truths) in enumerate((("parts", scenes.parts), ("wholes", scenes.wholes)))
    }


def _video(lab: Lab, model: Glom, scenes: Scenes) -> Table:
    vocabulary, random, size = Vocabulary.random(), np.random.default_rng(lab.seed), scenes.wholes.shape[1]
    placed = torch.cat([scenes.kinds[..., None], scenes.places.long()], 2)[: lab.scaled(40)].tolist()
    frames = []
    for _ in range(_FRAMES):
        frames.append(vocabulary.draw(placed, size))
        for scene in placed:
            for number, (kind, row, column) in enumerate(scene):
                steps = random.permutation([(0, 1), (1, 0), (0, -1), (-1, 0)]).tolist()
                moves = ((kind, row + down, column + across) for down, across in steps)
                others = scene[:number] + scene[number + 1 :]
                scene[number] = next((new for new in moves if vocabulary.fits(new, others, size)), scene[number])

    images, table = [fixtures.float_images(lab, frame) for frame in frames], {}
    for steps in (1, 2, 4, 8):
        initialisations = {
            "carried over": model.watch(images, steps=steps),
            "afresh": (model.settle(x, steps=steps) for x in images),
        }
        for initialisation, settlings in initialisations.items():
            scores, nodes = [], []
            for frame, batch, settling in zip(frames, images, settlings, strict=True):
                trees = model.read_out(batch, settling)
                scores.append(baselines.mean_rand_index([tree.levels[1].labels for tree in trees], frame.wholes))
                nodes.append(
                    [
                        (tree, matches(tree.levels[1].labels, truth))
                        for tree, truth in zip(trees, frame.wholes, strict=True)
                    ]
                )
            pairs = (pair for before, after in itertools.pairwise(nodes) for pair in zip(before, after, strict=True))
            table[f"{steps} a frame, {initialisation}"] = {
                "ARI of wholes": statistics.fmean(scores[1:]),
                "identity kept": statistics.fmean(
                    kept for before, after in pairs for kept in _is_tracked(*before, *after)
                ),
            }
    return table


def _is_tracked(before: ParseTree, matches_before: Matches, after: ParseTree, matches_after: Matches) -> Iterator[bool]:
    """For each true whole: whether it has a node in both frames, and the first's vector is nearest to the second's."""
    candidates = [node for node in after.nodes if node.level == 1]
    vectors = torch.stack([node.pose for node in candidates])
    for whole, node in matches_before.items():
        yield (
            node is not None
            and candidates[int((vectors @ before.nodes[node].pose).argmax())].id == matches_after[whole]
        )

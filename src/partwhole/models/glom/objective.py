"""One training pass of GLOM: mix two images, hide a window, settle, and take the losses."""

import torch
from torch import Tensor

from partwhole.models.glom import lessons, losses
from partwhole.models.glom.columns import Columns, as_patches
from partwhole.models.glom.config import GlomConfig
from partwhole.models.glom.network import Network
from partwhole.ops.attention import Packing
from partwhole.runtime.transfer import beside, sent

_JUDGED_STEPS = 2  # the last ones, on which the losses fall
_LEAD_SHARE, _LONGEST_LEAD = 0.3, 12  # of the batches that first settle without gradients, and for how many steps
_MOVED_SHARE = 0.15


def loss_terms(network: Network, images: Tensor, progress: float) -> dict[str, Tensor]:
    config, device = network.config, network.log_weights.device
    if not len(images):
        return {"consensus": 0 * network.log_weights.sum()}
    plain = images.detach().float().cpu()
    mixture = (
        lessons.pasted(plain) if config.ground is None else lessons.overlaid(plain, config.ground, config.tolerance)
    )
    shown = mixture.images if config.grouping_weight else plain
    hidden = lessons.hidden_windows(mask := network.mask(shown))
    columns = network.columns(mask := lessons.thinned(mask, hidden, config.sampled))
    seen = network.see(shown := beside(shown, network.log_weights), sent(hidden, device), columns)

    # Some batches start late, so that a settled state learns to stay so. More start from a state that has moved,
    # as a video's last frame has, so that a stale one learns to give way.
    states, luck, ramp = None, float(torch.rand(())), min(2 * progress, 1)
    if luck < ramp * (_LEAD_SHARE + _MOVED_SHARE * bool(config.motion)):
        with torch.no_grad():
            for _ in range(int(torch.randint(_LONGEST_LEAD, ())) + 1):
                states = network(columns, seen, states).states
        if states and luck >= ramp * _LEAD_SHARE:
            move = torch.randint(-config.motion, config.motion + 1, (2,)).tolist()
            states = [columns.packed(columns.unpacked(own).roll(move, (1, 2))) for own in states]
    updates = []
    for _ in range(config.traced_steps):
        updates.append(network(columns, seen, states))
        states = updates[-1].states
    assert states is not None
    judged = [update.states for update in updates[-_JUDGED_STEPS:]]

    def grouping() -> Tensor:
        ids = [mixture.pieces if name == "parts" else mixture.sources for name in config.level_names]
        # Early on every cosine is low, and forgiving that would leave no gradient.
        return _grouping(config, judged, columns, ids, mask, ~hidden, config.chance * min(4 * progress, 1))

    def reconstruction() -> Tensor:
        unseen = Packing(hidden[mask], device)
        pixels = unseen.packed(columns.packed(as_patches(shown, config.patch).permute(0, 2, 3, 1)))
        logits = [network.predict(network.draw, unseen.packed(levels[0])) for levels in judged]
        return losses.reconstruction(torch.cat(logits), pixels.repeat(len(logits), 1))

    terms = {
        "reconstruction": reconstruction,
        "consensus": lambda: losses.consensus(updates[-1].predictions),
        "grouping": grouping,
        "contrast": lambda: sum(losses.contrast(columns.shared(own, k)) for k, own in enumerate(states)),
        "variance": lambda: sum(map(losses.variance, states)),
    }
    weights = {name: getattr(config, f"{name}_weight") for name in terms}
    return {name: weight * terms[name]() for name, weight in weights.items() if weight}


def _grouping(
    config: GlomConfig,
    judged: list[list[Tensor]],
    columns: Columns,
    ids: list[Tensor],
    mask: Tensor,
    is_shown: Tensor,
    chance: float,
) -> Tensor:
    """The `ids` and both masks are on the CPU."""
    terms = []
    for level, name in enumerate(config.level_names):
        vectors = [columns.shared(states[level], level) for states in judged]
        if name == "scene":
            terms.append(losses.one_scene(vectors[-1], columns.packing))
            continue
        # A patch goes with whichever of its pixels has the highest id, if any is known.
        patches = as_patches(ids[level][:, None], config.patch)
        known = patches.gather(1, patches.abs().argmax(1, keepdim=True))[:, 0] * is_shown
        pairs = losses.ColumnPairs(sent(known[mask], columns.mask.device), mask.sum((1, 2)))
        terms += [
            pairs.grouping(shared, config.threshold, chance, config.tightening) / len(vectors) for shared in vectors
        ]
    return torch.stack(terms).sum()

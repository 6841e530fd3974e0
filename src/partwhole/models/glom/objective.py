"""One training pass of GLOM: mix pairs of images, hide a window, run the update steps, and compute the losses."""

import torch
from torch import Tensor

from partwhole.models.glom import losses, mixing
from partwhole.models.glom.columns import Columns, patchify
from partwhole.models.glom.config import GlomConfig
from partwhole.models.glom.network import Network
from partwhole.ops.attention import Packing
from partwhole.runtime.transfer import tensor_like, to_device

_LOSS_STEPS = 2  # the reconstruction and grouping losses apply to this many final steps
_BURN_IN_PROBABILITY, _SHIFTED_BURN_IN_PROBABILITY, _MAX_BURN_IN_STEPS = 0.3, 0.15, 12  # see `_burn_in`


def loss_terms(network: Network, images: Tensor, progress: float) -> dict[str, Tensor]:
    """The weighted loss terms by name, without those of weight zero. `progress` runs from 0 to 1 during training."""
    config, device = network.config, network.log_weights.device
    if not len(images):
        return {"consensus": 0 * network.log_weights.sum()}

    # The inputs are built on the CPU, where SciPy finds connected components and masks cost no GPU synchronisation.
    originals = images.detach().float().cpu()
    if config.background is None:
        mixture = mixing.paste_blobs(originals)
    else:
        mixture = mixing.overlay(originals, config.background, config.background_threshold)
    inputs = mixture.images if config.grouping_weight else originals  # only the grouping loss needs mixed images
    # Masks of columns, (batch, rows, columns). Only the active ones are computed; hidden ones cannot see their pixels.
    foreground = network.foreground_mask(inputs)
    hidden = mixing.random_hidden_windows(foreground)
    active = mixing.subsample_columns(foreground, hidden, config.max_columns)
    columns, inputs = network.columns(active), tensor_like(inputs, network.log_weights)
    encoded = network.encode_pixels(inputs, to_device(hidden, device), columns)

    states, updates = _burn_in(network, columns, encoded, progress), []
    for _ in range(config.bptt_steps):
        updates.append(network(columns, encoded, states))
        states = updates[-1].states
    assert states is not None
    last_steps = [update.states for update in updates[-_LOSS_STEPS:]]

    def grouping() -> Tensor:
        # Parts learn to group connected components, and higher levels the source images.
        ids = [mixture.components if name == "parts" else mixture.sources for name in config.level_names]
        # The prior warms up from zero: at first all cosines are low, and it would explain every positive pair away.
        same_source_prior = config.same_source_prior * min(4 * progress, 1)
        return _grouping(config, last_steps, columns, ids, active, ~hidden, same_source_prior)

    def reconstruction() -> Tensor:
        # The pixel decoder, `network.draw`, predicts the hidden columns' patches from the lowest level.
        hidden_columns = Packing(hidden[active], device)
        pixels = hidden_columns.pack(columns.pack(patchify(inputs, config.patch).permute(0, 2, 3, 1)))
        logits = [network.predict(network.draw, hidden_columns.pack(step[0])) for step in last_steps]
        return losses.reconstruction(torch.cat(logits), pixels.repeat(len(logits), 1))

    terms = {  # functions, so that a term of weight zero is never computed
        "reconstruction": reconstruction,
        "consensus": lambda: losses.consensus(updates[-1].predictions),
        "grouping": grouping,
        "contrast": lambda: sum(losses.contrast(columns.to_global(local, level)) for level, local in enumerate(states)),
        "variance": lambda: sum(map(losses.variance, states)),
    }
    weights = {name: getattr(config, f"{name}_weight") for name in terms}
    return {name: weight * terms[name]() for name, weight in weights.items() if weight}


@torch.no_grad()
def _burn_in(network: Network, columns: Columns, encoded: Tensor, progress: float) -> list[Tensor] | None:
    """The states from which backpropagation starts: usually None, and sometimes those after a few extra steps.

    The extra steps teach a converged state to stay converged. Some such states are also shifted, like those left by a
    video's previous frame, which teaches a stale state to follow the image. Both ramp up over half of training.
    """
    max_shift = network.config.state_jitter
    states, sample, ramp = None, float(torch.rand(())), min(2 * progress, 1)
    # One random number chooses among three cases, in this order: a burn-in, a shifted burn-in, or none.
    if sample < ramp * (_BURN_IN_PROBABILITY + _SHIFTED_BURN_IN_PROBABILITY * bool(max_shift)):
        for _ in range(int(torch.randint(_MAX_BURN_IN_STEPS, ())) + 1):
            states = network(columns, encoded, states).states
        if states and sample >= ramp * _BURN_IN_PROBABILITY:
            shift = torch.randint(-max_shift, max_shift + 1, (2,)).tolist()
            states = [columns.pack(columns.unpack(local).roll(shift, (1, 2))) for local in states]
    return states


def _grouping(
    config: GlomConfig,
    last_steps: list[list[Tensor]],
    columns: Columns,
    ids: list[Tensor],
    active: Tensor,
    is_visible: Tensor,
    same_source_prior: float,
) -> Tensor:
    """The grouping loss, summed over levels and averaged over `last_steps`.

    `ids` has each level's labels per pixel. They and the column masks `active` and `is_visible` are on the CPU.
    """
    terms = []
    for level, name in enumerate(config.level_names):
        by_step = [columns.to_global(states[level], level) for states in last_steps]
        if name == "scene":
            terms.append(losses.instance_discrimination(by_step[-1], columns.packing))
            continue
        # A column takes the id of largest magnitude in its patch, so it is labelled if any of its pixels is.
        patches = patchify(ids[level][:, None], config.patch)
        column_ids = patches.gather(1, patches.abs().argmax(1, keepdim=True))[:, 0] * is_visible
        pairs = losses.ColumnPairs(to_device(column_ids[active], columns.mask.device), active.sum((1, 2)))
        terms += [
            pairs.grouping(vectors, config.threshold, same_source_prior, config.positive_pair_weight) / len(by_step)
            for vectors in by_step
        ]
    return torch.stack(terms).sum()

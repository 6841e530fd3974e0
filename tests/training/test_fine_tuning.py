import pytest
import torch
from helpers import bar_image

import partwhole
from partwhole.training.display import Display
from partwhole.training.fine_tuning import started_from


@pytest.mark.parametrize("classes", [("c", "new", "A b"), ("c", "new", "A b", "other")])
def test_shared_classes_keep_their_weights_in_their_new_places(tiny, classes, tmp_path):
    old = partwhole.create_model(tiny[0], image_shape=(1, 20, 20), num_classes=3, **tiny[1])
    old.classes = ("a B", "b", "c")
    with torch.no_grad():
        for weight in old.learner.parameters():
            weight += torch.rand_like(weight)
    partwhole.save(old, tmp_path)
    new = started_from(str(tmp_path), (1, 20, 20), classes, {}, Display(quiet=True))
    by_class = 0
    for (name, before), after in zip(old.state_dict().items(), new.state_dict().values(), strict=True):
        if not torch.equal(before, after):
            by_class += 1
            axis = 1 if name.endswith(("routed.weight", "layers.0.weight", "layers.2.weight")) else 0
            before, after = before.chunk(3, axis), after.chunk(len(classes), axis)
            assert torch.equal(after[0], before[2]) and torch.equal(after[2], before[0])
            assert not torch.equal(after[1], before[1])
    assert bool(by_class) == old.needs_labels


def test_fine_tuning_takes_the_stored_model_and_input_size(run, train, tmp_path):
    images = torch.stack(
        [torch.tensor(bar_image(k % 2, k % 4)).repeat_interleave(2, 0).repeat_interleave(2, 1) for k in range(20)]
    )
    data = images, [("0", "upright")[k % 2] for k in range(20)]
    tuned = train(data, start_from=run.folder, epochs=3, model_options=None, routing="uniform").model
    assert tuned.classes == ("0", "upright") and tuned.config.image_shape == (1, 20, 20)
    assert tuned.config.routing == "uniform" and tuned.config.stages == run.model.config.stages
    assert torch.cosine_similarity(tuned.stem[3].weight.flatten(), run.model.stem[3].weight.flatten(), 0) > 0.95
    with pytest.raises(partwhole.InputError, match="is a compact model"):
        train(data, start_from=run.folder, model="cnn", overwrite=True)

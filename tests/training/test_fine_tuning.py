import shutil

import pytest
import torch
from helpers import TINY_FIELDS, bar_image, made_up_profile, same_weights

import partwhole
from partwhole.runtime.display import Display
from partwhole.training.fine_tuning import started_from


@pytest.mark.parametrize("classes", [("c", "new", "A b"), ("c", "new", "A b", "other")])
def test_shared_classes_keep_their_weights_in_their_new_places(tiny, classes, tmp_path):
    old = partwhole.create_model(tiny[0], image_shape=(1, 20, 20), num_classes=3, **tiny[1])
    old.classes = ("a B", "b", "c")
    with torch.no_grad():
        for weight in old.learner.parameters():
            weight += torch.rand_like(weight)
    partwhole.save(old, tmp_path)
    new = started_from(str(tmp_path), made_up_profile(image_shape=(1, 20, 20)), classes, {}, Display(quiet=True))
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
    with pytest.raises(partwhole.InputError, match="would be lost"):
        train(data, start_from=tmp_path / "run", overwrite=True)


def test_what_describes_the_data_follows_the_new_data(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    light = torch.stack([255 - torch.tensor(bar_image(k % 2, k % 4)) for k in range(8)]), [0, 1] * 4
    partwhole.save(partwhole.create_model("glom", image_shape=(1, 20, 20), **TINY_FIELDS["glom"]), "dark")
    options = {"start_from": "dark", "epochs": 1, "model_options": None, "out": None}
    tuned = train(light, **options)
    assert tuned.model.config.ground == (1.0,) and train(light, resume=True, **options).folder == tuned.folder
    partwhole.save(partwhole.create_model("cnn", image_shape=(3, 20, 20), mean=(0.1, 0.2, 0.3)), "colour")
    assert len(train(light, **options | {"start_from": "colour", "channels": 1}).model.config.mean) == 1


def test_a_fine_tuned_run_resumes_without_the_run_that_it_started_from(train, tmp_path):
    options = {"start_from": train(epochs=1, out=tmp_path / "first"), "epochs": 1}
    tuned = train(**options)
    shutil.rmtree(tmp_path / "first")
    assert same_weights(train(resume=True, **options).model, tuned.model)

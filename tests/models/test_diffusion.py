import torch

import partwhole
from partwhole.nn.diffusion import DiffusionDecoder


def test_it_draws_one_of_two_images_where_a_plain_decoder_would_draw_their_mean():
    decoder, capsules = DiffusionDecoder(2, 2, (1, 4, 4), (32,), steps=8), torch.ones(64, 2, 2)
    stripes, classes = (torch.arange(16) % 2).float().view(1, 4, 4), torch.arange(64) % 2
    optimizer = torch.optim.Adam(decoder.parameters(), 1e-2)
    for _ in range(300):  # class 0 is stripes or their inverse, and class 1 is white
        images = torch.where(torch.rand(64, 1, 1, 1) < 0.6, stripes, 1 - stripes).maximum(classes.view(-1, 1, 1, 1))
        optimizer.zero_grad()
        (decoder.add_noise_and_denoise(capsules, classes, images) - images).square().mean().backward()
        optimizer.step()
    striped, white = decoder(capsules[:2], classes[:2])
    assert min((striped - each).abs().mean() for each in (stripes, 1 - stripes)) < 0.1 and white.min() > 0.9


def test_its_loss_trains_the_capsules_and_its_pictures_survive_a_round_trip(tmp_path):
    model = partwhole.create_model("compact", image_shape=(3, 20, 20), decoder="diffusion", decoder_size=(10, 10))
    images = torch.rand(4, 3, 20, 20)
    model.loss(images, torch.arange(4))["reconstruction"].backward()
    assert model.routed.weight.grad.any() and all(each.grad.any() for each in model.decoder.parameters())
    partwhole.save(model.eval(), tmp_path / "run")
    with torch.no_grad():
        drawn = model.reconstruct(images)
        assert drawn.shape == images.shape and torch.equal(drawn, partwhole.load(tmp_path / "run").reconstruct(images))
        assert torch.allclose(drawn[:1], model.reconstruct(images[:1]), atol=1e-4)


def test_it_trains_on_several_labels_and_can_be_fine_tuned(train, tmp_path):
    figures = partwhole.data.make_figures(24, seed=0)
    labels = torch.nn.functional.one_hot(torch.stack([figures.labels, figures.labels.roll(1)], 1)).any(1)
    run = train((figures.images, labels), epochs=1, validation=0, model_options={"decoder": "diffusion"})
    tuned = partwhole.train((figures.images, labels), start_from=run, epochs=1, validation=0, out=tmp_path / "tuned")
    capsules, model = torch.rand(2, labels.shape[1], 16), tuned.model
    assert model.multi_label and torch.equal(model.decode(capsules, labels[:2]), model.decoder(capsules, labels[:2]))

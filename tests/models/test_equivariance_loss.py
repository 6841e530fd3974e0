import pytest
import torch

import partwhole
from partwhole.data import Split, view_motion
from partwhole.data.synthetic.solids import camera
from partwhole.tasks.transform import metrics


def solids_model(**fields):
    return partwhole.create_model("transforming-autoencoder", image_shape=(1, 4, 4), motion="viewpoint", **fields)


def test_only_poses_that_follow_the_motion_lower_the_loss():
    before, after = (camera(360 * torch.rand(200), torch.full((200,), 50.0)) for _ in range(2))
    motions, model, frame = after @ before.mT, solids_model(), torch.randn(1, 3, 4)

    def error(pose):
        return float(model._equivariance_error(pose(before[:, None]), pose(after[:, None]), motions))

    assert error(lambda view: view @ frame) < 1e-6
    wrong = error(lambda view: view.mT @ frame)
    assert wrong > 0.3 and error(lambda view: 0.1 * view.mT @ frame) == pytest.approx(wrong, rel=0.01)
    assert error(lambda view: frame.expand(200, 1, 3, 4)) > wrong
    upright = torch.tensor([0, 1.0, 0]).view(3, 1)  # no change of azimuth moves this axis
    assert error(lambda view: view.mT @ frame + 10 * view @ upright) == pytest.approx(wrong, rel=0.01)


def test_training_pairs_any_two_azimuths_and_scoring_stays_with_nearby_ones():
    views = torch.cartesian_prod(torch.arange(8), torch.tensor([0, 180]), torch.tensor([50]))
    split, indices = Split(torch.rand(16, 1, 4, 4), views[:, 0], views=views), torch.arange(16)
    model = solids_model()
    assert torch.allclose(model.get_batch(split, indices)[1].motions, view_motion(180), atol=1e-5)
    ((_, scored),) = metrics.seeded_pairs(model, split, indices)
    for pairs in (scored, solids_model(equivariance_weight=0).get_batch(split, indices)[1]):
        assert torch.allclose(pairs.motions, torch.eye(3), atol=1e-5)
    assert model.training

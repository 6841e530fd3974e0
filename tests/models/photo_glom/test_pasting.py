import torch

from partwhole.models.photo_glom.pasting import paste_object


def test_a_pasted_object_brings_its_features_and_gets_ids_of_its_own():
    source = torch.ones(20, 20, 1), torch.zeros(2, 3, 20, 20, dtype=torch.long)
    source[1][1, :, 8:11, 8:12] = -1
    features, segments = torch.zeros(20, 20, 1), source[1].clone()
    paste_object(features, segments, source, 1)
    is_pasted = features[..., 0] == 1
    assert is_pasted.sum() == 12 and torch.equal(segments[..., ~is_pasted], source[1][..., ~is_pasted])
    assert (segments[1][:, is_pasted] < -1).all() and (segments[0][:, is_pasted] > 0).all()


def test_a_source_without_masks_pastes_nothing():
    features, segments = torch.zeros(4, 4, 1), torch.zeros(2, 3, 4, 4, dtype=torch.long)
    paste_object(features, segments, (features + 1, segments + 1), 1)
    assert not features.any() and not segments.any()

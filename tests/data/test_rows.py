import torch

from partwhole.data import Split, hold_out, rows


def test_an_array_on_disk_is_indexed_like_the_tensor(monkeypatch):
    monkeypatch.setattr(rows, "IN_MEMORY_BYTES", 500)
    array = torch.rand(50, 2, 3, 4).half().mT
    stored = rows.spool(array.split(7))
    assert isinstance(stored, rows.DiskArray)
    assert stored.shape == array.shape
    for indices in (slice(40, 99), slice(0, 0), torch.tensor([49, 0, 0, 13])):
        assert torch.equal(stored[indices], array[indices])
    labels = torch.arange(50) % 2
    on_disk, in_memory = (hold_out(Split(images, labels), 0.2, seed=0)[1] for images in (stored, array))
    assert torch.equal(on_disk.batch(slice(None))[0], in_memory.batch(slice(None))[0])

from pathlib import Path

import pytest

from partwhole.data import FIGURE_CLASSES, open_data
from partwhole.errors import InputError


def test_figures_is_a_name_in_any_case():
    data = open_data("Figures", ("test",))
    assert (data.source, data.classes, data.image_shape) == ("figures", FIGURE_CLASSES, (1, 32, 32))
    assert data.train is None
    assert data.test.labels.bincount().tolist() == [200] * 10


@pytest.mark.parametrize("source", ["./figures", Path("figures")])
def test_a_path_means_the_folder_and_is_remembered_in_full(tmp_path, monkeypatch, idx_files, source):
    folder = tmp_path.resolve() / "figures"
    folder.mkdir()
    for name, data in idx_files.items():
        (folder / name).write_bytes(data)
    monkeypatch.chdir(tmp_path)
    data = open_data(source)
    assert data.source == str(folder)
    assert open_data(data.source).classes == data.classes == ("1", "2", "10")


@pytest.mark.parametrize("source", ["mnits", ""])
def test_an_unknown_name_lists_the_known_ones(source):
    with pytest.raises(InputError, match=f"'{source}'.*figures, mnist, fashion-mnist"):
        open_data(source)


def test_a_file_is_not_a_data_set():
    with pytest.raises(InputError, match="give the folder"):
        open_data(__file__)


@pytest.mark.parametrize("splits", [(), ("val",), "train"])
def test_unknown_splits_are_refused(splits):
    with pytest.raises(InputError, match="'train', 'test' or both"):
        open_data("figures", splits)

import pytest

from partwhole.data.readers.files import find_images
from partwhole.errors import InputError


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_folders_are_searched_in_order_and_files_stand_for_themselves(tmp_path):
    images = ["a/deep/七 7.JPG", "b.png", "c.png/d.pgm", "e.JFIF"]
    others = ["._b.png", ".cache/e.png", "__MACOSX/f.png", "a/@eaDir/g.jpg", "Thumbs.db", "notes.pdf", "weights.h5"]
    touch(tmp_path, others + images[::-1])
    (tmp_path / "a" / "circle").symlink_to(tmp_path)
    found = find_images([tmp_path / "notes.pdf", tmp_path])
    assert found == [tmp_path / name for name in ["notes.pdf", *images]]


def test_nothing_to_find_is_an_error(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        find_images([tmp_path])
    with pytest.raises(InputError, match="gone does not exist"):
        find_images([tmp_path / "gone"])


def test_a_run_is_passed_over_unless_it_is_named(tmp_path):
    touch(tmp_path, ["a.png", "runs/1/config.json", "runs/1/model.safetensors", "runs/1/plots/b.png"])
    assert find_images([tmp_path]) == [tmp_path / "a.png"]
    assert find_images([tmp_path / "runs/1"]) == [tmp_path / "runs/1/plots/b.png"]


@pytest.mark.parametrize(
    ("include", "expected"),
    [
        ("*.jpg", ["a/images/1.JPG"]),
        (["3*", "*.JPG"], ["3.png", "a/images/1.JPG"]),
        ("*/images/*", ["a/images/1.JPG", "a/images/2.png"]),
        ("Images\\*.png", ["a/images/2.png"]),
        ("./a/*/2.png", ["a/images/2.png", "a/masks/2.png"]),
    ],
)
def test_include_matches_the_name_or_the_tail_of_the_path(tmp_path, include, expected):
    root = tmp_path / "images" / "set"
    touch(root, ["3.png", "a/images/1.JPG", "a/images/2.png", "a/masks/2.png"])
    assert find_images([root], include) == [root / name for name in expected]


def test_a_glob_that_matches_nothing_shows_the_names(tmp_path):
    touch(tmp_path, ["a/1.png"])
    with pytest.raises(InputError, match=r"'\*\.jpg' matches no image.*a/1\.png.*'\*\.png'"):
        find_images([tmp_path], "*.jpg")


def test_pictures_that_cannot_be_read_are_named(tmp_path):
    touch(tmp_path, ["1.CR3", "more.zip"])
    with pytest.raises(InputError, match=r"convert .*1\.CR3"):
        find_images([tmp_path])
    touch(tmp_path, ["2.png"])
    with pytest.warns(UserWarning, match=r"left out: 2, such as .*1\.CR3"):
        assert find_images([tmp_path]) == [tmp_path / "2.png"]


def test_dicom_files_need_no_extension(tmp_path):
    for name in ("1.2.840.7", "DICOMDIR", "IM0001"):
        (tmp_path / name).write_bytes(bytes(128) + b"DICM")
    touch(tmp_path, ["LICENSE"])
    assert find_images([tmp_path]) == [tmp_path / "1.2.840.7", tmp_path / "IM0001"]

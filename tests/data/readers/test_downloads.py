import errno
import gzip
import hashlib
import socket
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pooch
import pytest

from partwhole.data import open_data
from partwhole.data.readers import downloads
from partwhole.errors import InputError

IMAGES = "train-images-idx3-ubyte.gz"


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def mirrors(tmp_path, monkeypatch, idx_files):
    """Make `mnist` a tiny set with two mirrors on this machine, and return the mirrors' folders."""
    folders = [tmp_path / "first", tmp_path / "second"]
    for folder in folders:
        folder.mkdir()
        for name, data in idx_files.items():
            (folder / f"{name}.gz").write_bytes(gzip.compress(data))
    digests = [hashlib.sha256(data).hexdigest() for data in idx_files.values()]
    sha256 = {
        "train": {"images": digests[0], "labels": digests[1]},
        "test": {"images": digests[2], "labels": digests[3]},
    }
    with HTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path)) as server:
        urls = tuple(f"http://127.0.0.1:{server.server_port}/{folder.name}/" for folder in folders)
        monkeypatch.setitem(downloads.PUBLISHED, "mnist", downloads.PublishedSet(tuple("abcdefghijk"), urls, sha256))
        monkeypatch.setenv("PARTWHOLE_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folders
        server.shutdown()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache" / "mnist"


def test_all_four_files_are_downloaded_once(cache, idx_files, capsys):
    data = open_data("MNIST", ("train",))
    assert (data.source, data.train.labels.tolist(), data.test) == ("mnist", [1, 10, 2, 1], None)
    assert {path.name for path in cache.iterdir()} == {f"{name}.gz" for name in idx_files}
    out, err = capsys.readouterr()
    assert not out
    assert f"Downloading {IMAGES} to {cache}" in err

    assert len(open_data("mnist").test) == 2
    assert not capsys.readouterr().err


def test_the_default_folder_is_in_the_users_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("PARTWHOLE_DATA")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name, **_: str(tmp_path / name))
    open_data("mnist")
    assert (tmp_path / "partwhole" / "mnist" / IMAGES).exists()


def test_the_second_mirror_makes_up_for_the_first(mirrors):
    (mirrors[0] / IMAGES).unlink()
    (mirrors[0] / "train-labels-idx1-ubyte.gz").write_text("Please log in")
    assert len(open_data("mnist").train) == 4


def test_a_bad_download_is_not_kept(mirrors, cache, idx_files):
    for mirror in mirrors:
        (mirror / IMAGES).write_bytes(gzip.compress(idx_files["t10k-images-idx3-ubyte"]))
    with pytest.raises(InputError, match="arrived damaged"):
        open_data("mnist")
    assert not list(cache.iterdir())


def test_offline_says_which_files_go_where(cache, monkeypatch, idx_files):
    def time_out(downloader, *args):
        assert downloader.kwargs["timeout"] > 0
        raise TimeoutError

    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", time_out)
    with pytest.raises(InputError) as caught:
        open_data("mnist")
    assert all(text in str(caught.value) for text in [str(cache), *idx_files])


def test_files_put_there_by_hand_need_no_download(cache, idx_files):
    cache.mkdir(parents=True)
    for name in list(idx_files)[:2]:
        (cache / name).write_bytes(idx_files[name])
    assert len(open_data("mnist", ("train",)).train) == 4
    assert len(list(cache.iterdir())) == 2


def test_an_altered_file_is_named_only_when_its_split_is_read(cache, idx_files):
    open_data("mnist")
    (cache / "t10k-images-idx3-ubyte.gz").write_bytes(idx_files["t10k-images-idx3-ubyte"][:-1] + b"\0")
    open_data("mnist", ("train",))
    with pytest.raises(InputError, match=r"t10k-images.*checksum"):
        open_data("mnist")


def test_a_folder_that_cannot_be_made_points_to_the_variable(cache):
    cache.parent.write_text("a file")
    with pytest.raises(InputError, match="set PARTWHOLE_DATA"):
        open_data("mnist")


def test_there_is_no_validation_split(cache):
    assert not downloads.open_published("mnist", ("validation",)).splits
    assert not cache.exists()
    assert list(downloads.open_published("mnist", ("train", "validation")).splits) == ["train"]


def test_cifar10_is_downloaded_whole_or_not_at_all(mirrors, tmp_path, monkeypatch):
    (batches := tmp_path / "cifar-10-batches-bin").mkdir()
    for name in ("test_batch", *(f"data_batch_{number}" for number in range(1, 6))):
        (batches / f"{name}.bin").write_bytes(b"".join(bytes([label]) * 3073 for label in range(10)))
    with tarfile.open(archive := mirrors[0] / "cifar.tar.gz", "w:gz") as file:
        file.add(batches, batches.name)
    monkeypatch.setattr(downloads, "CIFAR10_URL", downloads.PUBLISHED["mnist"].mirrors[0] + archive.name)
    with pytest.raises(InputError, match="could not be downloaded intact"):
        open_data("cifar10")
    assert not list((tmp_path / "cache").iterdir())
    monkeypatch.setattr(downloads, "CIFAR10_HASH", f"md5:{hashlib.md5(archive.read_bytes()).hexdigest()}")
    data = open_data("cifar10")
    assert (data.source, len(data.train), len(data.test)) == ("cifar10", 50, 10)


@pytest.fixture
def one_mirror(monkeypatch):
    def use(url):
        monkeypatch.setitem(downloads.PUBLISHED, "mnist", replace(downloads.PUBLISHED["mnist"], mirrors=(url,)))
        monkeypatch.setattr(downloads, "CIFAR10_URL", f"{url}cifar.tar.gz")

    return use


@pytest.mark.parametrize("name", ["mnist", "cifar10"])
def test_a_failed_download_names_its_cause(name, one_mirror):
    one_mirror(downloads.PUBLISHED["mnist"].mirrors[0] + "gone/")
    with pytest.raises(InputError, match="404"):
        open_data(name)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        one_mirror(f"http://127.0.0.1:{closed.getsockname()[1]}/")
        with pytest.raises(InputError, match="refused"):
            open_data(name)


@pytest.mark.parametrize("name", ["mnist", "cifar10"])
def test_the_disk_is_not_blamed_on_the_network(name, cache, one_mirror, monkeypatch):
    def fill(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    one_mirror(downloads.PUBLISHED["mnist"].mirrors[0])
    cache.parent.write_text("a file")
    with pytest.raises(InputError, match=r"cannot be written to .* set PARTWHOLE_DATA"):
        open_data(name)
    cache.parent.unlink()
    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", fill)
    with pytest.raises(InputError, match=r"No space left .* set PARTWHOLE_DATA"):
        open_data(name)

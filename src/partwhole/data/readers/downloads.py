"""Published sets: where they come from, and their checked copy on this machine."""

import contextlib
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs

from partwhole.data.dataset import DataSet, Split, SplitName
from partwhole.data.readers import cifar, idx
from partwhole.data.readers.idx import Content, usual_name
from partwhole.errors import InputError

TIMEOUT_SECONDS = 20.0
CIFAR10_URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
CIFAR10_HASH = "md5:c32a1d4ab5d03f1284b67883e8d87530"  # the one that its page gives


@dataclass(frozen=True)
class PublishedSet:
    classes: tuple[str, ...]
    mirrors: tuple[str, ...]
    # Of the decompressed bytes, because mirrors gzip the same data in different ways.
    sha256: dict[SplitName, dict[Content, str]]


PUBLISHED = {
    "mnist": PublishedSet(
        classes=tuple("0123456789"),
        mirrors=(
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        sha256={
            "train": {
                "images": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
                "labels": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            },
            "test": {
                "images": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
                "labels": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
            },
        },
    ),
    "fashion-mnist": PublishedSet(
        classes=(
            "T-shirt/top",
            "Trouser",
            "Pullover",
            "Dress",
            "Coat",
            "Sandal",
            "Shirt",
            "Sneaker",
            "Bag",
            "Ankle boot",
        ),
        mirrors=(
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        sha256={
            "train": {
                "images": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
                "labels": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            },
            "test": {
                "images": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
                "labels": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
            },
        },
    ),
}


def data_folder() -> Path:
    root = os.environ.get("PARTWHOLE_DATA") or platformdirs.user_cache_dir("partwhole", appauthor=False)
    return Path(root).expanduser().absolute()


def missing_files(name: str) -> list[tuple[SplitName, Content]]:
    found = {split: idx.find_files(data_folder() / name, split) for split in PUBLISHED[name].sha256}
    return [(split, content) for split, paths in found.items() for content, copies in paths.items() if not copies]


def open_published(name: str, splits: tuple[SplitName, ...]) -> DataSet:
    """Read `splits` from `$PARTWHOLE_DATA/name`, after downloading the set if they are not there."""
    published = PUBLISHED[name]
    folder = data_folder() / name
    missing = missing_files(name)
    if any(split in splits for split, _ in missing):
        # The whole set at once, so that a later evaluation works offline.
        _download_idx(name, folder, missing)
    found = {}
    for split, checksums in published.sha256.items():
        if split in splits:
            found[split] = Split(*idx.read_split(folder, split, idx.find_files(folder, split), checksums))
    return DataSet(name, published.classes, train=found.get("train"), test=found.get("test"), layout=idx.LAYOUT)


def open_cifar10(splits: tuple[SplitName, ...]) -> DataSet:
    """Read the binary batches in `$PARTWHOLE_DATA/cifar10`, after downloading them if there is no such folder."""
    if not os.path.exists(folder := data_folder() / "cifar10"):  # noqa: PTH110
        _download_cifar10(folder)
    if not cifar.matches(folder):
        raise InputError(f"{folder} holds no CIFAR-10 batches; put data_batch_1.bin and the rest there, or remove it.")
    return replace(cifar.read(folder, splits), source="cifar10")


def _download_cifar10(folder: Path) -> None:
    import pooch  # Slow to import, and needed once.

    with _scratch_folder("cifar10", folder.parent, f"its batches in {folder}") as scratch:
        print(f"Downloading CIFAR-10 to {folder}", file=sys.stderr)
        outer = sys.exception()
        try:
            fetch = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
            files = pooch.retrieve(CIFAR10_URL, CIFAR10_HASH, path=scratch, processor=pooch.Untar(), downloader=fetch)
        except (OSError, ValueError) as error:
            if _is_disk_error(error):
                raise
            cause = _cause(error, outer) if isinstance(error, OSError) else "its checksum is wrong"
            raise InputError(
                f"cifar10 could not be downloaded intact ({cause}); try again, or fetch {CIFAR10_URL} and put its "
                f"batches in {folder}."
            ) from error
        Path(files[0]).parent.replace(folder)


def _download_idx(name: str, folder: Path, missing: list[tuple[SplitName, Content]]) -> None:
    published = PUBLISHED[name]
    files = [usual_name(*role) for role in missing]
    with _scratch_folder(name, folder, f"{', '.join(files)} there") as scratch:
        for done, (split, content) in enumerate(missing):
            path = scratch / files[done]
            print(f"Downloading {path.name} to {folder}", file=sys.stderr)
            if failure := _download(published.mirrors, path, content, published.sha256[split][content]):
                raise InputError(
                    f"{name} could not be downloaded ({failure}); try again, or fetch {', '.join(files[done:])} from "
                    f"{published.mirrors[0]} and put them in {folder}."
                )
            path.replace(folder / path.name)


@contextlib.contextmanager
def _scratch_folder(name: str, folder: Path, by_hand: str) -> Iterator[Path]:
    """Inside `folder`, so that a checked file moves into place atomically. An OSError in it is the disk's."""
    # Not tempfile's, which on Windows tries names for hours in a folder that it may not write to.
    scratch = folder / f".download-{uuid.uuid4().hex}"
    try:
        scratch.mkdir(parents=True)
        yield scratch
    except OSError as error:
        raise InputError(
            f"{name} cannot be written to {folder} ({error.strerror or error}); set PARTWHOLE_DATA to a folder that "
            f"you can write to and that has room, or put {by_hand}."
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _download(mirrors: tuple[str, ...], path: Path, content: Content, sha256: str) -> str | None:
    """Fetch `path` from the first mirror that has it intact, or return why each one failed."""
    import pooch

    failures, outer = [], sys.exception()
    for mirror in mirrors:
        try:
            # Not pooch.retrieve, whose checksum is of the compressed bytes.
            pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)(mirror + path.name, str(path), None)
            idx.verify(path, content, sha256)
        except InputError:
            failures.append(f"{mirror}{path.name} arrived damaged")
        except OSError as error:
            if _is_disk_error(error):
                raise  # Another mirror cannot help.
            failures.append(f"{urlsplit(mirror).hostname}: {_cause(error, outer)}")
        else:
            return None
    return "; ".join(dict.fromkeys(failures))


def _is_disk_error(error: Exception) -> bool:
    """The HTTP client wraps a socket's errors in its own, which have no errno."""
    is_network = isinstance(error, ConnectionError | TimeoutError)
    return isinstance(error, OSError) and error.errno is not None and not is_network


def _cause(error: BaseException, outer: BaseException | None) -> str:
    """The innermost error, such as `Connection refused`; those around it describe the HTTP client's own objects.

    `outer` is any error that the caller was already handling, which Python chains on too.
    """
    while (inner := error.__cause__ or error.__context__) and inner is not outer:
        error = inner
    return str(getattr(error, "strerror", None) or error) or type(error).__name__

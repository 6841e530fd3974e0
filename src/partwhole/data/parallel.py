"""Reading many images on several threads."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from partwhole.errors import InputError

T = TypeVar("T")

READ_AHEAD = 32  # images
_MAX_THREADS = 4  # each may hold a full-size photograph


def map_images(read: Callable[[int], T], count: int) -> Iterable[T | InputError]:
    """Yield `read(0)` to `read(count - 1)` in order. A call that raises an InputError yields that error instead."""

    def attempt(index: int) -> T | InputError:
        try:
            return read(index)
        except InputError as error:
            return InputError(str(error))  # without the traceback, which keeps the pixels alive

    with ThreadPoolExecutor(min(torch.get_num_threads(), _MAX_THREADS)) as pool:
        for batch in batched(range(count), READ_AHEAD):
            yield from pool.map(attempt, batch)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """As `itertools.batched` from Python 3.12."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch

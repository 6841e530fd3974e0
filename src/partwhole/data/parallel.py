"""Reading many images on several threads."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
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

    # The next reads are always under way, so they overlap with whatever the caller does with these.
    pool, waiting = ThreadPoolExecutor(min(torch.get_num_threads(), _MAX_THREADS)), deque[Future[T | InputError]]()
    try:
        for index in range(count):
            waiting.append(pool.submit(attempt, index))
            if len(waiting) >= READ_AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """As `itertools.batched` from Python 3.12."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch

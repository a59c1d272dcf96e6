"""Running NumPy work over blocks of rows, on several cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

type Array = NDArray[Any]

WORKERS = min(4, os.cpu_count() or 1)
_THREAD_NAME = "pymc_cvt"
_thread_pools = cache(ThreadpoolController)

# Freeing one large, untouched block teaches glibc to keep the memory of smaller ones, instead of
# returning it to the system and faulting it in again for every temporary.
np.empty(30_000_000, np.uint8)


@contextmanager
def numerics() -> Iterator[None]:
    """The setting for our array work; also a decorator.

    Floating-point warnings are off, as callers look for non-finite values themselves. BLAS keeps
    to one thread: our matrices are small, and on a busy machine its idle threads stall the rest.
    """
    with np.errstate(all="ignore"), _thread_pools().limit(limits=1):
        yield


def split(rows: Array, size: float) -> list[Array]:
    """Cut ``rows`` into near-equal runs of at most ``size``, and at least one."""
    return np.array_split(rows, max(1, -(-len(rows) // max(1, int(size)))))


def in_parallel[T, R](work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Yield ``work(item)`` in order, holding only a few results at a time."""
    quiet = np.errstate(all="ignore")(work)
    if len(items) < 2 or threading.current_thread().name.startswith(_THREAD_NAME):
        yield from map(quiet, items)
        return
    with numerics(), ThreadPoolExecutor(WORKERS, _THREAD_NAME) as pool:
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(pool.submit(quiet, item))
            if len(running) > WORKERS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

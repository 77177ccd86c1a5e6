"""Threads for one fit or prediction: overlapped chunks when a table is large, one BLAS thread when not."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WORKERS = 3  # each holds a chunk, so memory would otherwise grow with the number of cores


def overlapped(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with the next few items being read and worked on while the caller uses a result."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores, MAX_WORKERS)
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            del item
            if len(pending) >= workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """`items`, each read while the caller uses the one before."""
    remaining = iter(items)
    with ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(next, remaining, None)
        while (item := upcoming.result()) is not None:
            upcoming = pool.submit(next, remaining, None)
            yield item


def blas_threads(limit: int | None) -> AbstractContextManager[Any]:
    return _controller(len(sys.modules)).limit(limits=limit, user_api="blas")


@lru_cache(maxsize=1)
def _controller(modules_loaded: int) -> Any:
    # Finding the libraries takes longer than a small fit, and only an import can add one.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()

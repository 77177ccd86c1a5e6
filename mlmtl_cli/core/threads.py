"""How many cores one fit or prediction may use, and the overlapping of a large table's chunks."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache, lru_cache
from threading import Lock
from typing import Any, Generic, TypeVar

from mlmtl_cli.core.memory import control_groups

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WORKERS = 3  # each holds a chunk, so memory would otherwise grow with the number of cores


class _SpareCores:
    """Those beside the caller's. One that falls idle goes to the call that has waited longest."""

    def __init__(self, count: int) -> None:
        self.count, self.lock, self._idle = count, Lock(), count
        self._waiting: list[Callable[[], None]] = []
        # A thread is started only if none is idle. Those that wait for an inner call hold no core.
        self.threads = ThreadPoolExecutor(sys.maxsize)

    def ask(self, start: Callable[[], None], most: int) -> None:
        self._waiting += [start] * min(most, self.count)
        self._hand_out()

    def withdraw(self, start: Callable[[], None]) -> None:
        self._waiting = [each for each in self._waiting if each != start]

    def give_back(self) -> None:
        self._idle += 1
        self._hand_out()

    def _hand_out(self) -> None:
        while self._idle and self._waiting:
            self._idle -= 1
            self._waiting.pop(0)()


class _Shared(Generic[Item, Result]):
    """Work whose items the caller and some helpers take in turns."""

    def __init__(self, work: Callable[[Item], Result], items: Sequence[Item], spare: _SpareCores) -> None:
        self.work, self.count, self.waiting, self.spare = work, len(items), enumerate(items), spare
        self.done, self.helpers, self.working = dict[int, Result](), list[Future[None]](), 1

    def results(self) -> list[Result]:
        with self.spare.lock:
            self.spare.ask(self._start_helper, self.count - 1)
        copy_context().run(self._take_turns)
        for each in self.helpers:
            each.result()
        return [self.done[at] for at in range(self.count)]

    def _start_helper(self) -> None:
        self.working += 1
        self.helpers.append(self.spare.threads.submit(self._take_turns))

    def _take_turns(self) -> None:
        _cores.set(1)
        _spare.set(self.spare)
        try:
            for at, item in self.waiting:
                self.done[at] = self.work(item)
        finally:
            deque(self.waiting, maxlen=0)  # after an error, nobody starts on another item
            with self.spare.lock:
                self.spare.withdraw(self._start_helper)
                self.working -= 1
                if self.working:  # the last one's core stays with the caller
                    self.spare.give_back()


_cores: ContextVar[int | None] = ContextVar("cores", default=None)
_spare: ContextVar[_SpareCores | None] = ContextVar("spare", default=None)
_limits, _limits_lock = list[Any](), Lock()


def cores() -> int:
    """The cores that the work at hand may use.

    Unless `using_cores` was given a number, that is as many as BLAS may use, so that a limit set by
    threadpoolctl, joblib or OMP_NUM_THREADS holds. In a worker thread of a fit it is therefore 1.
    """
    if (count := _cores.get()) is not None:
        return count
    libraries = _controller(len(sys.modules)).select(user_api="blas").info()
    # threadpoolctl cannot see Apple's Accelerate.
    limits = [library["num_threads"] for library in libraries] or _set_in(
        "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"
    )
    return min([_usable_cores(), *limits])


@contextmanager
def using_cores(jobs: int | None) -> Iterator[None]:
    """Fix `cores()`, and keep BLAS to one thread. As in joblib, -1 is every core and -2 all but one."""
    count = cores() if not jobs else jobs if jobs > 0 else max(_usable_cores() + 1 + jobs, 1)
    tokens = _cores.set(count), _spare.set(spare := _SpareCores(count - 1))
    try:
        with blas_threads(1):
            yield
    finally:
        _cores.reset(tokens[0])
        _spare.reset(tokens[1])
        spare.threads.shutdown(wait=False)


@contextmanager
def thread_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """A pool that an error or Ctrl-C leaves at once, without waiting for the work that is under way."""
    pool = ThreadPoolExecutor(workers, initializer=_cores.set, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map` on the cores that are idle or fall idle, which include those that an outer call has no more work
    for. The work must release the GIL for most of its time."""
    if len(items) < 2 or not (spare := _spare.get() or _SpareCores(cores() - 1)).count:
        return list(map(work, items))
    return _Shared(work, items, spare).results()


def in_pieces(work: Callable[[slice], Result], count: int, most: int) -> list[Result]:
    """`work` for equal pieces of `count` rows, each of up to `most`, on the cores at hand."""
    pieces = max(-(-count // most), 1)
    return in_parallel(
        work, [slice(at * count // pieces, (at + 1) * count // pieces) for at in range(pieces)]
    )


def side_by_side(first: Callable[[], Item], second: Callable[[], Result]) -> tuple[Item, Result]:
    jobs: list[Callable[[], Any]] = [first, second]
    one, other = in_parallel(lambda job: job(), jobs)
    return one, other


def overlapped(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with the next few items being read and worked on while the caller uses a result."""
    if (workers := min(cores(), MAX_WORKERS)) == 1:
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    with thread_pool(workers) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            del item
            if len(pending) >= workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """`items`, each read while the caller uses the one before."""
    if cores() == 1:
        yield from items
        return
    remaining = iter(items)
    with thread_pool(1) as pool:
        upcoming = pool.submit(next, remaining, None)
        while (item := upcoming.result()) is not None:
            upcoming = pool.submit(next, remaining, None)
            yield item


@contextmanager
def blas_threads(limit: int) -> Iterator[None]:
    """The limit is the process's, and fits in the user's threads end in any order. So whichever ends lifts
    the latest limit, and the last one restores the user's."""
    with _limits_lock:
        _limits.append(_controller(len(sys.modules)).limit(limits=limit, user_api="blas"))
    try:
        yield
    finally:
        with _limits_lock:
            _limits.pop().restore_original_limits()


def _usable_cores() -> int:
    """As `joblib.cpu_count`, which takes longer to import than a small prediction does to make."""
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([own, *_container_cores(), *_set_in("LOKY_MAX_CPU_COUNT")])


def _set_in(*variables: str) -> list[int]:
    values = (os.environ.get(name, "").partition(",")[0].strip() for name in variables)
    return [int(value) for value in values if value.isdecimal() and int(value)]


@cache
def _container_cores() -> list[int]:
    limits = []
    for folder in control_groups("cpu"):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):  # absent, or "max"
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                limits += [-(-quota // period)] * (quota > 0)
    return limits


@lru_cache(maxsize=1)
def _controller(modules_loaded: int) -> Any:
    # Finding the libraries takes longer than a small fit, and only an import can add one.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()

"""How much memory this process may use, and what becomes of memory that it frees."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # as in malloc.h


def available_memory() -> int:
    """In bytes: the least of the machine's memory, its container's limit and what `ulimit` leaves."""
    import psutil

    limits = [psutil.virtual_memory().total, *_container_limits()]
    if sys.platform == "linux":  # other systems do not enforce these
        import resource

        used = psutil.Process().memory_info()
        for kind, taken in (resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.data):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                limits.append(max(limit - taken, 0))
    return min(limits)


def give_back() -> None:
    """Freed memory that glibc keeps for one thread, where other threads or processes need it."""
    _call_glibc("malloc_trim", 0)


def keep_freed() -> None:
    """glibc would return one job's memory to the system, and fetch it again page by page for the next."""
    _call_glibc("mallopt", M_TRIM_THRESHOLD, 2**28)
    _call_glibc("mallopt", M_TOP_PAD, 2**26)  # the size of a thread's heap, which is otherwise unmapped
    _call_glibc("mallopt", M_MMAP_THRESHOLD, 2**25)


def _call_glibc(name: str, *arguments: int) -> None:
    import ctypes

    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)


def control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of each above it, in either version of cgroups."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            yield from (GROUPS / controllers / folder for folder in (own, *own.parents))


def _container_limits() -> Iterator[int]:
    for folder in control_groups("memory"):
        for name in "memory.max", "memory.limit_in_bytes":
            with suppress(OSError, ValueError):  # absent, or "max"
                yield int((folder / name).read_text())

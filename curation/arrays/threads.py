"""Independent pieces of work, one to a core. NumPy and PyTorch let go of the GIL while they compute."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import starmap
from typing import TypeVar

import torch

Result = TypeVar("Result")


def _keep_to_one_core() -> None:
    torch.get_num_threads()  # a thread's first call takes over the process's setting, and would undo the next line
    torch.set_num_threads(1)


def side_by_side(
    function: Callable[..., Result], jobs: Iterable[tuple], device: torch.device | None = None
) -> Iterator[Result]:
    """Like `itertools.starmap`, on PyTorch's number of threads. Jobs that fill a GPU `device` take turns instead."""
    threads = torch.get_num_threads()
    if threads == 1 or (device and device.type == "cuda"):
        yield from starmap(function, jobs)
        return
    waiting: deque[Future[Result]] = deque()
    try:
        with ThreadPoolExecutor(threads, initializer=_keep_to_one_core) as pool:
            for job in jobs:
                waiting.append(pool.submit(function, *job))
                if len(waiting) > 2 * threads:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)
    finally:
        torch.set_num_threads(threads)  # for the threads that start later

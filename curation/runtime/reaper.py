"""Clear up after an embedded Ray, even if its driver was killed: Ray's agents would hang on, and spilled faces stay."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def watching() -> Iterator[tuple[str, Callable[[], None]]]:
    """Yield a private folder, and a function that marks the processes started since. They go when this one does."""
    folder, driver = tempfile.mkdtemp(prefix="curation-ray-"), psutil.Process()
    command = [sys.executable, "-P", __file__, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True) as reaper:
        earlier = set(driver.children(recursive=True))

        def mark() -> None:
            started = set(driver.children(recursive=True)) - earlier
            print(*(process.pid for process in started), file=reaper.stdin, flush=True)

        try:
            yield folder, mark
        finally:
            reaper.communicate("\n\n")  # closing the pipe would not do: a forked child may hold it too


def _reap(folder: str) -> None:
    marked = []
    for pid in sys.stdin.readline().split():
        with suppress(psutil.Error):
            marked.append(psutil.Process(int(pid)))  # which knows its process from a later one of that number
    sys.stdin.readline()  # returns when the driver is done, or dead
    for process in marked:
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _reap(sys.argv[1])

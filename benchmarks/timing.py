"""Time a whole command, and watch its memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

BIN = Path(sys.executable).parent
CURATION = BIN / "curation"
PLAIN = (sys.executable, Path(__file__).with_name("plain.py"))


def _memory(process: psutil.Process) -> int:
    """The anonymous and shared memory of a process and all below it, in KiB. Linux only."""
    total = 0
    with suppress(psutil.Error, OSError):
        for member in (process, *process.children(recursive=True)):
            lines = Path(f"/proc/{member.pid}/status").read_text().splitlines()
            total += sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem")))
    return total


def _children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def run(*command: Any, folder: Path | None = None) -> dict[str, float]:
    with tempfile.TemporaryFile("w+") as output:
        start, peak, before = time.perf_counter(), 0, _children_cpu_seconds()
        process = psutil.Popen(list(map(str, command)), cwd=folder, stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            peak = max(peak, _memory(process))
            time.sleep(min(0.2, max(0.005, (time.perf_counter() - start) / 100)))
        seconds = time.perf_counter() - start
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{command} failed:\n{output.read()}")
    cpu = _children_cpu_seconds() - before
    return {"seconds": round(seconds, 2), "cpu_seconds": round(cpu, 2), "peak_gib": round(peak / 2**20, 2)}


def show(**figures: Any) -> None:
    print(json.dumps(figures), flush=True)

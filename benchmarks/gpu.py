"""Run every GPU test and benchmark within ten minutes, and print the table of docs/benchmarks.md.

    python benchmarks/gpu.py [--faces FACES.parquet] [--tiny]

It needs PyTorch, NumPy, PyArrow, Pillow, networkx, ONNX and a few small packages, but no Ray, DVC, polars or faiss, and
nothing installed. `--tiny` tries it out on any machine. It fails if a test or a benchmark does, or runs out of time.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS, STEP_SECONDS = 570, 200
TINY = ["--backbone=small", "--batch=8", "--steps=2", "--classes=200", "--images=500"]
SPEED_UP, CLEANING_SECONDS = 2, 60  # the aims, on an H100


@dataclass(frozen=True)
class Row:
    work: str
    arguments: tuple[str, ...]  # of tensors.py
    method: str = "curation"


# The likeliest to be slow come last.
ROWS = (
    Row("head step, 100k classes x 3", ("head", "--methods", "plain", "subcenter"), "subcenter"),
    Row("extraction", ("extract",)),
    Row("training", ("train",)),
    Row("cleaning 10M embeddings", ("clean",)),
    Row("extraction, compiled", ("extract", "--compile")),
    Row("training, compiled", ("train", "--compile")),
)


def run(arguments: list[str], deadline: float) -> tuple[str, str | None]:
    """What Python printed, and what went wrong if anything did."""
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    print("+ python", *arguments, file=sys.stderr, flush=True)
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": paths},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        output = process.communicate(timeout=max(0, min(STEP_SECONDS, deadline - time.monotonic())))[0]
    except subprocess.TimeoutExpired:
        return "", "out of time"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with the processes that it started
    print(output, end="", file=sys.stderr, flush=True)
    return output, "failed" if process.returncode else None


def pytest_arguments() -> list[str]:
    """Only the files that have GPU tests are imported: the others need what a bare machine lacks."""
    files = [file for file in sorted((ROOT / "tests").rglob("test_*.py")) if "mark.gpu" in file.read_text()]
    return ["-m", "pytest", "-q", "-m", "gpu", *(str(file.relative_to(ROOT)) for file in files)]


def cells(row: Row, results: dict[str, dict[str, float]]) -> tuple[str, str, str, str]:
    """The plain loop's figure, ours, the aim, and how ours compares."""
    ours, plain = results[row.method], results.get("plain")
    if plain is None:
        verdict = f"{ours['images']:,} images, label error {ours['error']}"
        return "", f"{ours['seconds']} s", f"{CLEANING_SECONDS} s", verdict
    if "seconds" in ours:
        figures, gain = (
            [f"{1000 * side['seconds']:.1f} ms" for side in (plain, ours)],
            plain["seconds"] / ours["seconds"],
        )
    else:
        figures = [f"{side['images_per_second']:,.0f} images/s" for side in (plain, ours)]
        gain = ours["images_per_second"] / plain["images_per_second"]
    return *figures, f"{SPEED_UP}x", f"{gain:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--faces", type=Path, help="real embeddings, for the generated ones to follow: see synthetic.py"
    )
    parser.add_argument("--tiny", action="store_true", help="small sizes, and nothing compiled")
    args, start = parser.parse_args(), time.monotonic()
    options = [*(TINY if args.tiny else []), *(["--faces", str(args.faces.resolve())] if args.faces else [])]

    output, problem = run(pytest_arguments(), start + TOTAL_SECONDS)
    table, problems, device = [("tests", "", "", "", problem or output.splitlines()[-1])], [problem], "unknown"
    for row in ROWS:
        if args.tiny and "--compile" in row.arguments:
            continue
        output, problem = run(["benchmarks/tensors.py", *row.arguments, *options], start + TOTAL_SECONDS)
        if problem:
            table.append((row.work, "", "", "", problem))
        else:
            machine, *lines = map(json.loads, output.splitlines())
            device = f"{machine['device']}, {machine['precision']}"
            table.append((row.work, *cells(row, {line["method"]: line for line in lines})))
        problems.append(problem)

    print(f"\n{device}{', tiny sizes' * args.tiny}; {time.monotonic() - start:.0f} s in all\n")
    for line in (("Work", "Plain loop", "Ours", "Aim", "Result"), ("---",) * 5, *table):
        print("|", " | ".join(line), "|")
    sys.exit(any(problems))


if __name__ == "__main__":
    main()

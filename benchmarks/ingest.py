"""Time the ingest stage against copying and hashing the same files.

    python benchmarks/ingest.py recordio CROPS [--records 250000]    # CROPS: identity folders of aligned crops
    python benchmarks/ingest.py folder CROPS [--records 250000]
    python benchmarks/ingest.py embeddings [--records 250000]

Times are CPU seconds of one process, with the files in the page cache; the best of `--repeats` runs counts.
"""

import argparse
import hashlib
import json
import multiprocessing
import resource
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from curation.config import validate
from curation.data.formats import recordio
from curation.runs.run import Run
from curation.stages import ingest

IMAGES_PER_LABEL, DIMENSION = 100, 512


def make_recordio(folder: Path, records: int, crops: Path) -> Path:
    images = [path.read_bytes() for path in sorted(crops.rglob("*.jpg"))]
    recordio.write(folder, np.arange(records) // IMAGES_PER_LABEL, islice(cycle(images), records))
    return folder / "train.rec"


def make_folder(folder: Path, records: int, crops: Path) -> Path:
    """Hard links to one copy of the crops."""
    originals = sorted(Path(shutil.copytree(crops, folder / "crops")).rglob("*.jpg"))
    for row, original in enumerate(islice(cycle(originals), records)):
        person = folder / "faces" / str(row // IMAGES_PER_LABEL)
        if row % IMAGES_PER_LABEL == 0:
            person.mkdir(parents=True)
        (person / f"{row}.jpg").hardlink_to(original)
    return folder / "faces"


def make_embeddings(folder: Path, records: int, crops: None) -> Path:
    values = np.random.default_rng(0).standard_normal(records * DIMENSION, np.float32).astype(np.float16)
    rows = np.arange(records)
    embeddings = pa.FixedSizeListArray.from_arrays(values, DIMENSION)
    table = pa.table({"key": rows, "label": rows // IMAGES_PER_LABEL, "embedding": embeddings})
    pq.write_table(table, folder / "faces.parquet", use_dictionary=False)
    return folder / "faces.parquet"


def copy_and_hash(source: Path, out: Path) -> None:
    digest = hashlib.sha256()
    with (out / "copy").open("wb") as copy:
        for path in source.glob("*/*") if source.is_dir() else [source]:
            with path.open("rb") as original:
                while block := original.read(1 << 20):
                    digest.update(block)
                    copy.write(block)


def run_ingest(source: Path, out: Path) -> None:
    ingest.run(Run(validate({"sources": [str(source)], "runtime": {"ray": "never"}}), out))


def measure(work: Callable[[Path, Path], None], source: Path, repeats: int) -> dict[str, float]:
    seconds = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory(dir=source.parent) as out:
            start = time.process_time()
            work(source, Path(out))
            seconds.append(round(time.process_time() - start, 2))
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return {"seconds": min(seconds), "slowest_seconds": max(seconds), "peak_mib": peak_mib}


def main() -> None:
    makers: dict[str, Callable[..., Path]] = {
        "recordio": make_recordio,
        "folder": make_folder,
        "embeddings": make_embeddings,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("format", choices=makers)
    parser.add_argument("crops", type=Path, nargs="?")
    parser.add_argument("--records", type=int, default=250_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if args.format != "embeddings" and not args.crops:
        parser.error(f"{args.format} needs CROPS")

    # A process for each step, so that each has its own peak of memory.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        source = fresh.submit(makers[args.format], Path(folder), args.records, args.crops).result()
        peer, ours = (fresh.submit(measure, w, source, args.repeats).result() for w in (copy_and_hash, run_ingest))
    ratio = round(ours["seconds"] / peer["seconds"], 2)
    print(json.dumps({"records": args.records, "copy_and_hash": peer, "ingest": ours, "ratio": ratio}))


if __name__ == "__main__":
    main()

"""Time the review app on a very large run, which is a small one repeated under other names.

python benchmarks/review_scale.py make RUN LARGE [IMAGES]
python benchmarks/review_scale.py time LARGE
"""

import resource
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from curation import schema
from curation.runs import records
from curation.runs.run import MANIFEST_FILE, Run

NAMES = ["key", "original_label", "identity", "counterpart", "duplicate_of", "other_key", "other_label"]


def make(small: Run, out: Path, images: int) -> None:
    """`small` must have no rejects."""
    manifest = small.manifest("ingest")
    copies = -(-images // manifest.rows)
    shutil.copytree(small.out, out)
    large = replace(small, out=out)
    replace(manifest, shards=manifest.shards * copies).save(large.path("ingest") / MANIFEST_FILE)
    with np.load(small.path("evolve") / "evidence.npz") as file:
        placement, photo, sums = (file[name] for name in ("placement", "photo", "sums"))
    steps = dict.fromkeys(["row", "other_row"], manifest.rows) | dict.fromkeys(
        ["subcenter", "other_subcenter"], len(sums)
    )
    steps["label"] = schema.read_json(small.summary)["labels"]["after"]

    def copy(table: pl.DataFrame, n: int) -> pl.DataFrame:
        names = (f"{n}_" + pl.col(name) for name in NAMES if name in table.columns)
        numbers = (pl.col(name) + n * step for name, step in steps.items() if name in table.columns)
        return table.with_columns(*(name.name.keep() for name in names), *numbers)

    for path in (large.label_map, large.identities, large.events, large.review):
        table = pl.read_parquet(path)
        pieces = (
            pl.concat(copy(table, n) for n in range(start, min(start + 50, copies))) for start in range(0, copies, 50)
        )
        schema.write_pieces(path, (piece.to_arrow() for piece in pieces))
    number, placement = np.arange(copies).repeat(manifest.rows), np.tile(placement, copies)
    placement["subcenter"] += np.where(placement["subcenter"] >= 0, number * len(sums), 0)
    sums = np.tile(sums, (copies, 1))
    np.savez(
        large.path("evolve") / "evidence.npz",
        placement=placement,
        photo=np.tile(photo, copies) + number * manifest.rows,
        sums=sums,
    )
    for output in ("ingest", "teacher", "extract", "evolve", "summary.json"):
        record = records.read(large.path(output))
        digests = (
            {name: records.digest(large.path(name)) for name in names} for names in (record.inputs, record.outputs)
        )
        records.attach(large.path(output), replace(record, **dict(zip(("inputs", "outputs"), digests, strict=True))))


def measure(out: Path) -> None:
    """In wall-clock seconds, and in those of the processor where others share it."""
    start = time.perf_counter()
    from curation.commands.review import open_session
    from curation.review.server import make_app

    app = make_app(session := open_session(out), "token").test_client()
    assert app.get("/token/").status_code == 200
    print(f"open, with imports: {time.perf_counter() - start:.1f} s, {time.process_time():.1f} s of processor")
    catalog, rng = session.catalog, np.random.default_rng(0)
    print(f"{len(catalog.person):,} images of {len(catalog.identity):,} people")
    pages = {
        "person": [f"person?name={name}" for name in rng.choice(catalog.identity, 20)],
        "photo": [f"photo/{session.version}/{row}" for row in rng.choice(len(catalog.person), 20)],
        "people": ["people", "people?order=changes"],
        "search": ["people?text=77_bra", "people?text=nobody"],
        "question": [f"questions?of={session.version[:8]}&from={rank}" for rank in (1, 2, 3, 100_000)],
        "audit": ["audit"] * 2,
    }
    for name, paths in pages.items():
        seconds = []
        for path in paths:
            start = time.perf_counter(), time.process_time()
            assert app.get(f"/token/{path}").status_code == 200
            seconds.append((time.perf_counter() - start[0], time.process_time() - start[1]))
        print(f"{name}: median {np.median(seconds, 0).round(3)}, slowest {np.max(seconds, 0).round(3)}")
    for row in (5, 6):
        start = time.perf_counter()
        app.post("/token/photos", data={"version": session.version, "action": "drop", "row": row})
        print(f"answer: {time.perf_counter() - start:.2f} s")
    session.file.unlink()
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make(Run.open(Path(sys.argv[2])), Path(sys.argv[3]), int(sys.argv[4]) if sys.argv[4:] else 10_000_000)
    else:
        measure(Path(sys.argv[2]))

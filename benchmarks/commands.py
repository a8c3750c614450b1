"""Time whole commands beside their peers.

    python benchmarks/commands.py embed CROPS --model MODEL [--images 2000]
    python benchmarks/commands.py help
    python benchmarks/commands.py repro CROPS [--images 1000000]    # ingest, and `dvc repro` with nothing to do

CROPS is identity folders of aligned crops. MODEL is an ONNX file, or the name of a backbone.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from ingest import make_folder
from timing import BIN, CURATION, PLAIN, run, show

from curation.commands import project
from curation.data import sources

REPEATS = 5


def _best(*command: Any, folder: Path | None = None) -> float:
    return min(run(*command, folder=folder)["seconds"] for _ in range(REPEATS))


def embed(args: argparse.Namespace, folder: Path) -> None:
    from curation.models import backbones, export, hardware

    faces, model = make_folder(folder, args.images or 2000, args.crops), args.model
    if model in backbones.BACKBONES:
        export.to_onnx(backbones.build(model), model := folder / "untrained.onnx")
    show(precision=hardware.precision_name(hardware.choose_precision(hardware.choose_device())))
    for peer in ("pytorch", "onnxruntime"):
        show(method=peer, **run(*PLAIN, peer, faces, folder / "plain.npy", model))
    figures = run(CURATION, "embed", faces, "--model", model, "--out", folder / "out")
    rows = pl.read_parquet(folder / "out" / "embeddings.parquet").sort(pl.col("key").str.split("/"))
    plain = np.load(folder / "plain.npy")
    cosine = (rows["embedding"].to_numpy() * plain).sum(1) / np.linalg.norm(plain, axis=1)
    show(method="curation", **figures, least_cosine=round(float(cosine.min()), 4))


def help_(args: argparse.Namespace, folder: Path) -> None:
    show(import_torch=_best(sys.executable, "-c", "import torch"), curation_help=_best(CURATION, "--help"))


def repro(args: argparse.Namespace, folder: Path) -> None:
    """The teacher and the retrain are tiny, as only the size of what DVC has to check matters here."""
    from curation.models import backbones, export

    faces = make_folder(folder, args.images or 1_000_000, args.crops)
    export.to_onnx(backbones.build("small", 16, 16), model := folder / "untrained.onnx")
    tiny = {"extract.mirror": False, "retrain.steps": 1, "retrain.image_size": 16, "runtime.ray": "never"}
    project.create(ours := folder / "ours", {"sources": [str(faces)], "teacher.model": str(model), **tiny})
    for stage in ("ingest", "extract", "merge", "report", "evaluate"):
        show(up_to=stage, **run(BIN / "dvc", "repro", stage, folder=ours))

    shutil.copytree(ours, plain := folder / "plain", ignore=shutil.ignore_patterns("outputs", "cache", "tmp", "dvc.*"))
    (plain / "dvc.yaml").write_text("stages: {copy: {cmd: cp params.yaml copy, deps: [params.yaml], outs: [copy]}}")
    scans = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        sources.fingerprint([str(faces)])
        scans.append(round(time.perf_counter() - start, 2))
    one_stage, whole = (_best(BIN / "dvc", "repro", folder=where) for where in (plain, ours))
    show(one_stage=one_stage, nothing_to_do=whole, scan=min(scans))


def main() -> None:
    benchmarks = {"embed": embed, "help": help_, "repro": repro}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=benchmarks)
    parser.add_argument("crops", type=Path, nargs="?")
    parser.add_argument("--model", default="ir50")
    parser.add_argument("--images", type=int)
    args = parser.parse_args()
    if args.name != "help" and not args.crops:
        parser.error(f"{args.name} needs CROPS")
    os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        benchmarks[args.name](args, Path(folder))


if __name__ == "__main__":
    main()

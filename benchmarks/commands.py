"""Time whole commands beside their peers.

    python benchmarks/commands.py embed CROPS --model MODEL [--images N] [--turns 3] [--peers openvino pytorch ...]
    python benchmarks/commands.py clean CROPS --model MODEL [--wrong 0.2]    # and the same options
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


def _labelled(args: argparse.Namespace, folder: Path) -> tuple[Path, list[str], np.ndarray]:
    """A copy of the first crops, with a share under wrong labels. Also its keys in the peers' order, and the truth."""
    files, random = sorted(args.crops.glob("*/*.jpg"))[: args.images], np.random.default_rng(0)
    person = np.array([file.parent.name for file in files])
    label = np.where(random.random(len(files)) < args.wrong, random.permutation(person), person)
    truth = {}
    for number, file in enumerate(files):
        (target := folder / "faces" / label[number]).mkdir(parents=True, exist_ok=True)
        truth[Path(shutil.copy(file, target / f"{number}.jpg")).relative_to(target.parent)] = person[number]
    keys = sorted(truth)
    return folder / "faces", list(map(str, keys)), np.unique([truth[key] for key in keys], return_inverse=True)[1]


def _side_by_side(command: str, faces: Path, args: argparse.Namespace, folder: Path) -> np.ndarray:
    """Time the peers and the command in turns, which leaves its outputs in `out`. Returns the last peer's features."""
    from curation.models import backbones, export

    if (model := args.model) in backbones.BACKBONES:
        export.to_onnx(backbones.build(model), model := folder / "untrained.onnx")
    for _ in range(args.turns):
        for peer in args.peers:
            show(method=peer, **run(*PLAIN, peer, faces, folder / "plain.npy", model))
        shutil.rmtree(folder / "out", ignore_errors=True)
        show(method="curation", **run(CURATION, command, faces, "--model", model, "--out", folder / "out"))
    return np.load(folder / "plain.npy")


def _in_order(file: Path, keys: list[str]) -> pl.DataFrame:
    return pl.DataFrame({"key": keys}).join(pl.read_parquet(file), "key", "left", maintain_order="left")


def embed(args: argparse.Namespace, folder: Path) -> None:
    faces, keys, _ = _labelled(args, folder)
    plain = _side_by_side("embed", faces, args, folder)
    ours = _in_order(folder / "out" / "embeddings.parquet", keys)["embedding"].to_numpy()
    show(least_cosine=round(float(((ours * plain).sum(1) / np.linalg.norm(plain, axis=1)).min()), 4))


def clean(args: argparse.Namespace, folder: Path) -> None:
    """The peers only embed. Their features are cleaned off the clock, to compare the label error."""
    from curation.cleaning import cleaner
    from curation.evaluation.cleaning import label_error

    faces, keys, person = _labelled(args, folder)
    plain = cleaner.clean(_side_by_side("clean", faces, args, folder), [Path(key).parent.name for key in keys]).label
    ours = _in_order(folder / "out" / "label_map.parquet", keys)["label"].fill_null(-1).to_numpy()
    show(peer_error=round(label_error(plain, person), 4), error=round(label_error(ours, person), 4))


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
    benchmarks = {"embed": embed, "clean": clean, "help": help_, "repro": repro}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=benchmarks)
    parser.add_argument("crops", type=Path, nargs="?")
    parser.add_argument("--model", default="ir50")
    parser.add_argument("--images", type=int)
    parser.add_argument("--wrong", type=float, default=0, help="the share of images to file under a random label")
    parser.add_argument("--turns", type=int, default=1)
    parser.add_argument("--peers", nargs="+", choices=["openvino", "onnxruntime", "pytorch"], default=["openvino"])
    args = parser.parse_args()
    if args.name != "help" and not args.crops:
        parser.error(f"{args.name} needs CROPS")
    os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        benchmarks[args.name](args, Path(folder))


if __name__ == "__main__":
    main()

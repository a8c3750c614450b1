"""Time `curation clean`, from Parquet to label map and report, beside its peers, on generated embeddings.

    python benchmarks/cleaning.py FACES.parquet --images 100000 1000000 [--against dbscan cleanlab exact]

FACES is a table of real embeddings with an `identity` column; see synthetic.py. Each line of output is one command.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import synthetic
from timing import CURATION, PLAIN, run, show

from curation.evaluation.cleaning import label_error


def one_label(images: int) -> tuple[np.ndarray, np.ndarray]:
    """Half of the images are under one label, and four fifths of those show its person."""
    person, label = synthetic.scraped(images * 6 // 10)
    label[np.random.default_rng(0).random(len(label)) < 1 / 6] = huge = label.max() + 1
    extra = np.ones(images - len(label), int)
    return np.r_[person, extra * (person.max() + 1)], np.r_[label, extra * huge]


def small_labels(images: int) -> tuple[np.ndarray, np.ndarray]:
    """Labels of 5 images, a tenth of which are misfiled."""
    rng, person = np.random.default_rng(0), np.arange(images) // 5
    return person, np.where(rng.random(images) < 0.1, rng.integers(images // 5, size=images), person)


SHAPES = {"scraped": synthetic.scraped, "one-label": one_label, "small-labels": small_labels}


def _error(label_map: Path, person: np.ndarray) -> float:
    rows = pl.read_parquet(label_map, columns=["key", "label"])
    return round(label_error(rows["label"].fill_null(-1).to_numpy(), person[rows["key"].cast(int).to_numpy()]), 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("faces", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[100_000])
    parser.add_argument("--dimension", type=int, default=512)
    parser.add_argument("--shape", choices=[*SHAPES, "wild"], default="scraped")
    parser.add_argument("--against", nargs="*", choices=["dbscan", "cleanlab", "exact"], default=[])
    args = parser.parse_args()
    for images in args.images:
        world = synthetic.World(args.faces, args.dimension)
        person, label, *planted = synthetic.wild(world, images) if args.shape == "wild" else SHAPES[args.shape](images)
        show(shape=args.shape, images=len(label), labels=int(label.max()) + 1, error=label_error(label, person))
        with tempfile.TemporaryDirectory() as name:
            world.write(source := Path(name, "faces.parquet"), person, label, *planted)
            for method in ("curation", *args.against):
                label_map = Path(name, method, "label_map.parquet")
                label_map.parent.mkdir()
                command = (*PLAIN, method, source, label_map)
                if method in ("curation", "exact"):
                    search = "auto" if method == "curation" else method
                    command = (CURATION, "clean", source, "--out", label_map.parent, f"--set=evolve.search={search}")
                show(method=method, **run(*command), error=_error(label_map, person))


if __name__ == "__main__":
    main()

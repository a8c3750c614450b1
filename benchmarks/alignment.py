"""Time the aligning of photos against a plain OpenCV loop, and score the crops of both.

    python benchmarks/alignment.py PHOTOS YUNET.onnx [--model MODEL.onnx] [--repeats 5]

PHOTOS has a folder for each person. Times are CPU seconds on one core, start-up aside; the two sides take turns, and
the medians count. With a model, every pair of crops is scored.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from curation.config import validate
from curation.data.alignment import CROP_SIZE, TEMPLATE
from curation.data.detection import MIN_SCORE
from curation.evaluation.verification import score_identities
from curation.runs.run import Run
from curation.runtime.reading import read_sources

Crops = Callable[[], list[tuple[str, bytes]]]  # reads back each label and crop, off the clock


def plain(photos: Path, detector: Path, out: Path) -> Crops:
    network = cv2.FaceDetectorYN.create(str(detector), "", (320, 320), MIN_SCORE)
    for path in sorted(photos.glob("*/*")):
        photo = cv2.imread(str(path))
        network.setInputSize(photo.shape[1::-1])
        if (faces := network.detect(photo)[1]) is not None:
            landmarks = faces[(faces[:, 2] * faces[:, 3]).argmax(), 4:14].reshape(5, 2)
            matrix = cv2.estimateAffinePartial2D(landmarks, TEMPLATE, ransacReprojThreshold=1e3)[0]
            (out / path.parent.name).mkdir(exist_ok=True)
            cv2.imwrite(str(out / path.parent.name / path.name), cv2.warpAffine(photo, matrix, (CROP_SIZE, CROP_SIZE)))
    return lambda: [(path.parent.name, path.read_bytes()) for path in sorted(out.glob("*/*"))]


def ingest(photos: Path, detector: Path, out: Path) -> Crops:
    settings = {"sources": [str(photos)], "ingest": {"detector": str(detector)}, "runtime": {"ray": "never"}}
    manifest = read_sources(Run(validate(settings), out)).manifest
    return lambda: list(zip(*manifest.read(["label", "image"]).to_pydict().values(), strict=True))


def score(model: Path, crops: list[tuple[str, bytes]]) -> dict[str, float]:
    from curation.models import loading
    from curation.models.embedder import Embedder
    from curation.models.settings import ExtractSettings

    labels, images = zip(*crops, strict=True)
    embed = Embedder(loading.load(model), ExtractSettings(mirror=True), "cpu")
    metrics = score_identities(embed(images), np.array(labels)).metrics
    return {name: round(metrics[name], 4) for name in ("accuracy", "tar_at_far_1e-3")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("detector", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    cv2.setNumThreads(1)

    seconds: dict[str, list[float]] = {"plain": [], "ingest": []}
    crops = {}
    for _ in range(1 + args.repeats):  # the first turn loads the libraries
        for side in (plain, ingest):
            with tempfile.TemporaryDirectory() as out:
                start = time.process_time()
                read_back = side(args.photos, args.detector, Path(out))
                seconds[side.__name__].append(time.process_time() - start)
                crops[side.__name__] = read_back()
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    for name, found in crops.items():
        scores = score(args.model, found) if args.model else {}
        print(json.dumps({"side": name, "seconds": round(medians[name], 2), "crops": len(found), **scores}))
    print(json.dumps({"speed_up": round(medians["plain"] / medians["ingest"], 2)}))


if __name__ == "__main__":
    main()

"""Time training from an S3 store beside the same from local disk. The S3 server is moto, on loopback.

    python benchmarks/store.py CROPS [--epochs 1]

CROPS is a folder of aligned crops for each person. `reading` feeds one worker with no network, as a fast GPU would be
fed, and `training` trains the `small` backbone. Both include copying the store and finding the images in it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import fsspec
import numpy as np
from timing import show

from curation import storage
from curation.config import validate
from curation.data.shards import Manifest
from curation.heads.process_group import ProcessGroup
from curation.models import backbones, hardware
from curation.runs import labels
from curation.runs.run import Run
from curation.stages import ingest
from curation.training import sources
from curation.training.job import Job
from curation.training.loader import epoch_order, load
from curation.training.loop import first_checkpoint
from curation.training.plan import Plan, make_plan
from curation.training.settings import TrainSettings

SERVER = """
from moto.server import ThreadedMotoServer
(server := ThreadedMotoServer("127.0.0.1", 0)).start()
print(server.get_host_and_port()[1], flush=True)
input()
"""


@contextmanager
def s3_server(log: Path) -> Iterator[Callable[[], int]]:
    """Gives a function that counts the requests so far."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with log.open("w") as errors, subprocess.Popen([sys.executable, "-c", SERVER], stderr=errors, **pipes) as server:
        try:
            port = next(line.strip() for line in server.stdout if line.strip().isdigit())
            account = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
            endpoint = {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "EC2_METADATA_DISABLED": "true"}
            os.environ.update(
                {f"AWS_{name}": value for name, value in (account | endpoint).items()}, no_proxy="127.0.0.1"
            )
            yield lambda: log.read_text().count("HTTP/1.1")
        finally:
            server.kill()


def reading(manifest: Manifest, label: np.ndarray, plan: Plan) -> None:
    source = sources.ShardImages(manifest, 112, plan.settings)
    for epoch in range(plan.settings.epochs):
        for _ in load(source, epoch_order(np.arange(len(label)), 512, 0, epoch), ProcessGroup(), 0, (0, epoch)):
            pass


def training(manifest: Manifest, label: np.ndarray, plan: Plan) -> None:
    job = Job(model := backbones.build("small"), manifest, plan, f"{manifest.store}/training/checkpoint")
    first_checkpoint(model, model.dimension, label, plan, {}).save(job.checkpoint)
    job.work(ProcessGroup(hardware.choose_device()), lambda step: None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("crops")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=2, help="the quickest of so many counts")
    args = parser.parse_args()
    sources.DECODED_BYTES = 0  # as on a large set
    with tempfile.TemporaryDirectory() as name, s3_server(Path(name, "requests")) as requests:
        ingest.run(run := Run(validate({"sources": [args.crops]}), Path(name, "run")))
        local = run.manifest("ingest")
        fsspec.filesystem("s3").mkdir("faces")
        remote, label = replace(local, store="s3://faces/store"), labels.original(local).astype(np.int64)
        for source, target in zip(local.locations, remote.locations, strict=True):
            fsspec.filesystem("s3").put_file(source, target)
        plan, images = make_plan(TrainSettings(backbone="small", epochs=args.epochs), label), args.epochs * local.rows
        for work in (reading, training):
            seconds, made = {local: [], remote: []}, 0
            for manifest in (local, remote) * args.repeats:
                before, start = requests(), time.perf_counter()
                work(manifest, label, plan)
                seconds[manifest].append(time.perf_counter() - start)
                made = requests() - before
                filesystem, folder = storage.resolve(f"{manifest.store}/training")
                filesystem.rm(folder, recursive=True)
            here, there = (round(images / min(times)) for times in seconds.values())
            rates = {"local_images_per_second": here, "s3_images_per_second": there, "ratio": round(there / here, 2)}
            show(work=work.__name__, **rates, requests_per_100_images=round(100 * made / images, 2))


if __name__ == "__main__":
    main()

"""Time the tensor code beside plain PyTorch, on a GPU if there is one. It needs no Ray, DVC, polars or faiss.

    python benchmarks/tensors.py head [--classes 100000]
    python benchmarks/tensors.py train [--backbone ir50] [--batch 128]
    python benchmarks/tensors.py extract [--backbone ir50] [--compile]
    python benchmarks/tensors.py clean [--faces FACES.parquet] [--images 10000000]

On a GPU the plain loops use mixed precision; on a CPU, float32. Each contender runs in a process of its own.
"""

import argparse
import io
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import synthetic
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from curation import schema
from curation.cleaning.cleaner import clean
from curation.data import demo_faces
from curation.data.shards import Manifest, Shard
from curation.evaluation.cleaning import label_error
from curation.heads.centers import CenterHead, Centers, Step
from curation.heads.margins import build_margin
from curation.heads.process_group import ProcessGroup
from curation.heads.settings import HeadSettings
from curation.models import backbones, hardware
from curation.models.embedder import Embedder
from curation.models.settings import ExtractSettings
from curation.training import sources
from curation.training.augment import augment
from curation.training.loop import Trainer, first_checkpoint
from curation.training.plan import make_plan
from curation.training.settings import TrainSettings

DEVICE = hardware.choose_device()
ON_GPU = DEVICE.type == "cuda"
PRECISION = hardware.choose_precision(DEVICE)
PLAIN_PRECISION = PRECISION if ON_GPU else torch.float32
STEPS = 20 if ON_GPU else 3
HEAD_BATCH, DIMENSION, SUBCENTERS, TRAIN_CLASSES = 512, 512, 3, 1000


def _now() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def _seconds(step: Callable[[], object], repeats: int = STEPS) -> float:
    """The quickest call, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = _now()
        step()
        times.append(_now() - start)
    return round(min(times[1:]), 4)


def _peak_mib() -> int:
    return torch.cuda.max_memory_allocated() >> 20 if ON_GPU else resource.getrusage(0).ru_maxrss >> 10


def _crops(count: int) -> list[bytes]:
    rng, crops = np.random.default_rng(0), []
    for _ in range(64):
        demo_faces.photograph(demo_faces.invent(rng), rng).save(file := io.BytesIO(), "JPEG", quality=90)
        crops.append(file.getvalue())
    # Identical files would be embedded once. A decoder does not read past the image's end.
    return [crops[number % len(crops)] + b"%d" % number for number in range(count)]


def _dense_loss(features: Tensor, centers: Tensor, labels: Tensor, margin: Callable[[Tensor], Tensor]) -> Tensor:
    """`centers` is classes x sub-centers x D."""
    with hardware.autocast(DEVICE, PLAIN_PRECISION):
        cosines = functional.normalize(features) @ functional.normalize(centers.flatten(0, 1)).T
    cosines = cosines.view(len(labels), *centers.shape[:2]).amax(2).float()
    targets = margin(cosines.gather(1, labels[:, None]).T).T
    return functional.cross_entropy(64 * cosines.scatter(1, labels[:, None], targets), labels)


def head(name: str, args: argparse.Namespace) -> dict[str, float]:
    """Forward and backward. Memory is the peak beyond the weights and their gradient."""
    hardware.keep_freed_memory()
    features = torch.randn(HEAD_BATCH, DIMENSION, device=DEVICE, requires_grad=True)
    labels = torch.randint(args.classes, (HEAD_BATCH,))
    if name == "pytorch-metric-learning":
        from pytorch_metric_learning.losses import SubCenterArcFaceLoss

        before = _peak_mib()
        module = SubCenterArcFaceLoss(num_classes=args.classes, embedding_size=DIMENSION, sub_centers=SUBCENTERS)
        weights, loss = module.to(DEVICE).W, lambda: module(features, labels.to(DEVICE))
    elif name == "plain":
        before = _peak_mib()
        weights = torch.randn(args.classes, SUBCENTERS, DIMENSION, device=DEVICE, requires_grad=True)

        def loss() -> Tensor:
            return _dense_loss(features, weights, labels.to(DEVICE), lambda cosine: (cosine.acos() + 0.5).cos())
    else:
        settings = HeadSettings("arcface", name)
        before = _peak_mib() + (args.classes * SUBCENTERS * DIMENSION * 4 >> 20)  # the head also holds SGD's momentum
        ours = CenterHead(
            Centers.random(args.classes, DIMENSION, settings, 0), settings, ProcessGroup(DEVICE), PRECISION
        )
        ours.own_ignore_above.fill_(0.5)
        weights = ours.vectors

        def loss() -> Tensor:
            return ours(features, labels, Step(np.random.default_rng(0))).loss

    def step() -> None:
        weights.grad = None
        loss().backward()

    return {"seconds": _seconds(step), "extra_mib": _peak_mib() - before - (2 * weights.nbytes >> 20)}


class _Crops(torch.utils.data.Dataset):
    def __init__(self, crops: list[bytes], size: int, kind: str) -> None:
        self.crops, self.size, self.kind = crops, size, kind

    def __len__(self) -> int:
        return len(self.crops)

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        image = Image.open(io.BytesIO(self.crops[row])).convert("RGB").resize((self.size, self.size))
        image = augment(image, self.kind, np.random.default_rng(row))[0]
        return torch.from_numpy(np.array(image)).permute(2, 0, 1).float() / 127.5 - 1, row % TRAIN_CLASSES


def _batches(crops: list[bytes], size: int, kind: str, batch: int) -> Iterator[list[Tensor]]:
    workers = torch.get_num_threads() - 1
    context = "fork" if workers else None  # this process was spawned, and its workers would each import torch anew
    loader = torch.utils.data.DataLoader(
        _Crops(crops, size, kind), batch, num_workers=workers, pin_memory=ON_GPU, multiprocessing_context=context
    )
    return ([tensor.to(DEVICE, non_blocking=True) for tensor in tensors] for tensors in loader)


def train(name: str, args: argparse.Namespace) -> dict[str, float]:
    """AdaFace steps with SGD, each decoding and augmenting its images. The first third of them warm up."""
    model, ends, warm = backbones.build(args.backbone), [], args.steps // 3
    crops, size = _crops(max(TRAIN_CLASSES, (args.steps + 1) * args.batch)), model.preprocessing.size

    def after_step() -> None:
        ends.append(_now() if len(ends) in (warm, args.steps) else None)  # waiting for each step would slow the next

    if name == "plain":
        network, margin = model.network.to(DEVICE), build_margin(HeadSettings()).to(DEVICE)
        centers = nn.Parameter(torch.randn(TRAIN_CLASSES, 1, model.dimension, device=DEVICE))
        optimizer = torch.optim.SGD([*network.parameters(), centers], 0.01, 0.9, weight_decay=5e-4)
        for images, labels in _batches(crops[: (args.steps + 1) * args.batch], size, "adaface", args.batch):
            with hardware.autocast(DEVICE, PLAIN_PRECISION):
                features = network(images).float()
            norms = features.norm(dim=1)
            _dense_loss(features, centers, labels, lambda cosine, norms=norms: margin(cosine, norms)).backward()
            optimizer.step()
            optimizer.zero_grad()
            after_step()
    else:
        sources.DECODED_BYTES = 0  # as on a large set
        labels = np.arange(len(crops)) % TRAIN_CLASSES
        settings = TrainSettings(steps=args.steps + 1, batch_size=args.batch, compile=args.compile)
        plan = make_plan(settings, labels)
        with tempfile.TemporaryDirectory() as store:
            schema.write_table(f"{store}/crops", pa.table({"image": crops}), compression="none")
            source = sources.ShardImages(Manifest(store, "images", (Shard("crops", len(crops)),)), size, plan.settings)
            start = first_checkpoint(model, model.dimension, labels, plan, {})
            Trainer(model, source, plan, start, ProcessGroup(DEVICE)).run(after_step)
    return {"images_per_second": round(args.batch * (args.steps - warm) / (ends[-1] - ends[warm]), 1)}


def extract(name: str, args: argparse.Namespace) -> dict[str, float]:
    """From JPEG bytes to the features of image and mirror."""
    model, crops = backbones.build(args.backbone).eval(), _crops(args.images or (20_000 if ON_GPU else 64))
    embed = Embedder(model, ExtractSettings(compile=args.compile))

    @torch.inference_mode()
    def plain() -> Tensor:
        network, batches = model.network.to(DEVICE), _batches(crops, model.preprocessing.size, "none", args.batch)
        with hardware.autocast(DEVICE, PLAIN_PRECISION):
            return torch.cat([(network(images) + network(images.flip(3))).cpu() for images, _ in batches])

    return {"images_per_second": round(len(crops) / _seconds(plain if name == "plain" else lambda: embed(crops), 1), 1)}


def cleaning(name: str, args: argparse.Namespace) -> dict[str, float]:
    person, label = synthetic.scraped(args.images or 10_000_000)
    vectors, blocks = (
        np.empty((len(person), DIMENSION), np.float16),
        synthetic.World(args.faces, device=DEVICE).images(person),
    )
    for number, block in enumerate(blocks):
        vectors[number * synthetic.BLOCK :][: len(block)] = block
    start = _now()
    decisions = clean(vectors, label)
    seconds = round(_now() - start, 1)
    return {"images": len(label), "seconds": seconds, "error": round(label_error(decisions.label, person), 4)}


def main() -> None:
    peers = ["pytorch-metric-learning"] if find_spec("pytorch_metric_learning") else []
    benchmarks = {
        "head": (head, [*peers, "plain", "subcenter", "skh", "esl"]),
        "train": (train, ["plain", "curation"]),
        "extract": (extract, ["plain", "curation"]),
        "clean": (cleaning, ["curation"]),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=benchmarks)
    parser.add_argument("--methods", nargs="+", help="only these contenders")
    parser.add_argument("--backbone", default="ir50", choices=backbones.BACKBONES)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--steps", type=int, default=150 if ON_GPU else STEPS)
    parser.add_argument("--classes", type=int, default=100_000)
    parser.add_argument("--images", type=int)
    parser.add_argument("--faces", help="a table of real embeddings, for `clean`: see synthetic.py")
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    benchmark, names = benchmarks[args.name]
    print(json.dumps({"device": torch.cuda.get_device_name() if ON_GPU else "cpu", "precision": str(PRECISION)}))
    for name in args.methods or names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            print(json.dumps({"method": name, **fresh.submit(benchmark, name, args).result()}), flush=True)


if __name__ == "__main__":
    main()

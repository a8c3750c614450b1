"""Launch a training job's workers with Ray Train. Import this only inside `cluster.connect`."""

import logging
import tempfile
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path

import ray.train
import ray.train.torch
import torch
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from curation import schema, storage
from curation.errors import CurationError
from curation.heads.process_group import ProcessGroup
from curation.runtime.cluster import Pool
from curation.training.job import Job

RESTARTS = 3  # of all the workers, from the last checkpoint, when a worker dies
POLL_SECONDS = 1.0
WAIT_SECONDS = 12 * 3600  # for another worker: the first cleans a whole set alone, for the evolving head


def _meet(path: str, config: TorchConfig, rank: int, size: int) -> None:
    place = Path(tempfile.gettempdir(), path).as_uri()
    timeout = timedelta(seconds=config.timeout_s)
    torch.distributed.init_process_group(config.backend, place, timeout, world_size=size, rank=rank)


class _OneNodeBackend(Backend):
    """The workers meet through a file. PyTorch's usual meeting place would listen on every network interface."""

    share_cuda_visible_devices = True

    def on_start(self, worker_group, backend_config) -> None:  # type: ignore[no-untyped-def]
        name, size = f"curation-group-{uuid.uuid4().hex}", len(worker_group)
        ray.get(
            [worker_group.execute_single_async(rank, _meet, name, backend_config, rank, size) for rank in range(size)]
        )


@dataclass
class _OneNodeConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _OneNodeBackend


def _work(job: "ray.ObjectRef[Job]", status: str, refusal: str, threads: int) -> None:
    """One worker. Progress goes to the `status` file, and a user's error to `refusal`, which ends the retries."""
    if storage.exists(refusal):
        return
    torch.set_num_threads(threads)
    context, task = ray.train.get_context(), ray.get(job)
    workers = ProcessGroup(ray.train.torch.get_device(), context.get_world_rank(), context.get_world_size())

    def report(step: int) -> None:
        if workers.rank == 0 and step % task.plan.log_steps == 0:
            schema.write_json(status, {"step": step})

    try:
        task.work(workers, report)
    except CurationError as error:
        schema.write_json(refusal, {"error": str(error)})
        raise  # or the other workers would wait for this one


def launch(job: Job, pool: Pool, one_node: bool, store: str, report: Callable[[int], None]) -> None:
    """Run `job` to its end. `report` is told the last step finished, now and then."""
    name = f"ray-{uuid.uuid4().hex[:12]}"
    filesystem, folder = storage.resolve(f"{store}/training")
    status, refusal = (f"{store}/training/{name}/{file}.json" for file in ("status", "refusal"))
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    group = _OneNodeConfig if one_node else TorchConfig
    trainer = TorchTrainer(
        partial(_work, ray.put(job), status, refusal, pool.cpus_each),
        torch_config=group(backend="nccl" if pool.gpus_each else "gloo", timeout_s=WAIT_SECONDS),
        scaling_config=ray.train.ScalingConfig(
            num_workers=pool.workers, use_gpu=bool(pool.gpus_each), resources_per_worker={"CPU": pool.cpus_each}
        ),
        run_config=ray.train.RunConfig(
            name=name,
            storage_path=folder,
            storage_filesystem=PyFileSystem(FSSpecHandler(filesystem)),
            failure_config=ray.train.FailureConfig(max_failures=RESTARTS),
        ),
    )
    outcome: Future[object] = Future()

    def fit() -> None:
        try:
            outcome.set_result(trainer.fit())
        except BaseException as error:
            outcome.set_exception(error)

    # Off the main thread, Ray Train leaves Ctrl-C alone; on it, it would end the program with status 0.
    threading.Thread(target=fit, daemon=True).start()
    try:
        finished = False
        while not finished:
            finished = bool(wait([outcome], POLL_SECONDS).done)
            filesystem.invalidate_cache()
            if storage.exists(status):
                report(schema.read_json(status)["step"])
        if storage.exists(refusal):
            raise CurationError(schema.read_json(refusal)["error"])
        if error := outcome.exception():
            raise CurationError(f"Ray Train failed; a rerun resumes from the last checkpoint. {error}") from error
    finally:
        if filesystem.exists(f"{folder}/{name}"):
            filesystem.rm(f"{folder}/{name}", recursive=True)

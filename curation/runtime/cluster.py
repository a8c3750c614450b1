"""The only place that starts or joins Ray."""

import logging
import os
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from curation import storage
from curation.config import RuntimeSettings
from curation.errors import CurationError
from curation.runtime import reaper

_LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
LOCAL_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # a head that `ray.init` did not start reports once that reporting is off
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Ray reads it once per process, so every embedded start shares it
    "GLOO_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
    "NCCL_SOCKET_IFNAME": _LOOPBACK_INTERFACE,
}
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_HAS_CUDA: dict[str, bool] = {}  # by the id of each node that declares a GPU


@dataclass(frozen=True)
class Resources:
    """What the cluster has, as (cores, GPUs) for each node that runs work."""

    nodes: tuple[tuple[int, int], ...]
    unusable: tuple[str, ...] = ()  # the nodes whose GPUs Ray counts and PyTorch cannot use. They count as none

    @property
    def cpus(self) -> int:
        return sum(cpus for cpus, _ in self.nodes)

    @property
    def gpus(self) -> int:
        return sum(gpus for _, gpus in self.nodes)


@dataclass(frozen=True)
class Pool:
    workers: int
    cpus_each: int
    gpus_each: int


def plan_pool(resources: Resources, runtime: RuntimeSettings, gpu: bool) -> Pool:
    """One worker per GPU, or per group of cores. Ray waits for ever for a pool that cannot fit, so that is refused."""
    if gpu and runtime.device == "cuda" and not resources.gpus:
        raise CurationError("runtime.device is cuda, but the Ray cluster has no GPU that PyTorch can use.")
    if gpu and runtime.device != "cpu" and resources.gpus:
        if resources.unusable:  # Ray would send work to them too
            raise CurationError(
                f"PyTorch cannot use the GPUs of the Ray node at {resources.unusable[0]}: update its NVIDIA driver, "
                "or start it with --num-gpus=0."
            )
        cores = max(1, min(cpus // gpus for cpus, gpus in resources.nodes if gpus))
        most = Pool(sum(min(gpus, cpus // cores) for cpus, gpus in resources.nodes), cores, 1)
    else:
        # Each worker holds a copy of the model, so a large node gets groups of up to 4 cores.
        smallest = min((cpus for cpus, _ in resources.nodes), default=1)
        group = resources.cpus // runtime.workers if runtime.workers else min(4, smallest // 8)
        cores = max(1, min(group, smallest))
        while cores > 1 and sum(cpus // cores for cpus, _ in resources.nodes) < (runtime.workers or 1):
            cores -= 1
        most = Pool(sum(cpus // cores for cpus, _ in resources.nodes), cores, 0)
    if (workers := runtime.workers or max(1, most.workers)) > most.workers:
        raise CurationError(
            f"{workers} workers do not fit in a Ray cluster of {resources.cpus} cores and {resources.gpus} GPUs: "
            "lower runtime.workers, or add nodes."
        )
    return Pool(workers, most.cpus_each, most.gpus_each)


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


def make_private_home(folder: Path) -> None:
    """Without this file, a head node asks the cloud metadata addresses where it is, even with usage statistics off."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")


@contextmanager
def _embedded(runtime: RuntimeSettings) -> Iterator[None]:
    """A Ray that listens on loopback and calls no one. It gets a private home, and its workers the real one."""
    with reaper.watching() as (home, mark_processes), _environment(LOCAL_ONLY):
        import ray

        make_private_home(Path(home))
        workers = {"env_vars": {"HOME": str(Path.home())}}
        options = {"include_dashboard": False, "object_spilling_directory": home, **_QUIET}  # what spills is faces
        # LOCAL_ONLY is read when Ray is imported, which the caller may have done already.
        with patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
            try:
                with _environment({"HOME": home}):
                    ray.init("local", num_cpus=runtime.cpus, runtime_env=workers, **options)
                mark_processes()
                yield
            finally:
                ray.shutdown()


@contextmanager
def _joined(address: str) -> Iterator[None]:
    """The cluster at an address. Workers are sent this package's code, and nothing else."""
    import ray

    try:
        ray.init(address, runtime_env={"py_modules": [str(Path(__file__).parents[1])]}, **_QUIET)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise CurationError(f"Cannot join the Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def connect(runtime: RuntimeSettings) -> Iterator[Resources]:
    """Ray, for the length of the block: the one already running, the one at `runtime.address`, or an embedded one."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield _resources()
        return
    # Ray Data's own actors make Ray's core print a harmless error at every start.
    log_level = os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")
    with (
        _environment({"RAY_USAGE_STATS_ENABLED": "0", "RAY_BACKEND_LOG_LEVEL": log_level}),
        _joined(runtime.address) if runtime.address else _embedded(runtime),
    ):
        yield _resources()


def _working_nodes() -> list[dict[str, Any]]:
    import ray

    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]


def _ask(nodes: list[dict[str, Any]], question: Callable[[], Any], **options: Any) -> list[Any]:
    """Each node's answer."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, **options)(lambda: question())
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
    return ray.get([task.options(scheduling_strategy=there).remote() for there in places])


def _has_cuda() -> bool:
    from curation.models.hardware import usable_gpus

    return usable_gpus() > 0


def _resources() -> Resources:
    """Ray also counts Apple's, AMD's and Intel's GPUs, and those with too old a driver, so PyTorch is asked."""
    nodes = _working_nodes()
    new = [node for node in nodes if node["Resources"].get("GPU") and node["NodeID"] not in _HAS_CUDA]
    if new:  # in a process that sees the node's GPUs without holding one, and that no later work inherits
        seeing = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}
        answers = _ask(new, _has_cuda, max_calls=1, runtime_env=seeing)
        _HAS_CUDA.update(zip((node["NodeID"] for node in new), answers, strict=True))
    return Resources(
        tuple(
            (int(node["Resources"]["CPU"]), int(node["Resources"]["GPU"]) if _HAS_CUDA.get(node["NodeID"]) else 0)
            for node in nodes
        ),
        tuple(node["NodeManagerAddress"] for node in nodes if _HAS_CUDA.get(node["NodeID"]) is False),
    )


def check(runtime: RuntimeSettings, locations: list[str]) -> None:
    """Refuse a cluster that lacks the workers asked for, or has a node that cannot see one of the locations."""
    with connect(runtime) as resources:
        plan_pool(resources, runtime, gpu=True)
        nodes = _working_nodes()
        for node, problem in zip(nodes, _ask(nodes, partial(_unseen, locations)), strict=True):
            if problem:
                raise CurationError(
                    f"The Ray node at {node['NodeManagerAddress']} cannot see {problem}. The sources and runtime.store "
                    "must be on shared storage, or at URLs that every node may read."
                )


def _unseen(locations: list[str]) -> str | None:
    for location in locations:
        try:
            if not storage.exists(location):
                return location
        except Exception as error:  # each file system has its own, for missing credentials or packages
            return f"{location} ({error})"
    return None


def wants_ray(runtime: RuntimeSettings, large: bool) -> bool:
    """Small jobs skip Ray's start-up unless it is asked for."""
    return runtime.ray == "always" or (runtime.ray == "auto" and bool(large or runtime.address))


def held(runtime: RuntimeSettings) -> AbstractContextManager[object]:
    """Where every step is to use Ray, one start for all the steps in the block."""
    return connect(runtime) if wants_ray(runtime, large=False) else nullcontext()

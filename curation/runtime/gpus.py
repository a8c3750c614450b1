"""Work that one process does, sent to a GPU of the cluster: its head node seldom has one."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from curation.config import RuntimeSettings
from curation.errors import CurationError
from curation.runtime.cluster import Pool, connect, plan_pool

RESTARTS = 3  # of a worker that dies; the call under way starts again


class Host:
    """Holds a worker in a Ray actor. A user's error travels back as a value, without Ray's traceback."""

    def __init__(self, make_worker: Callable[[], Callable[..., Any]]) -> None:
        self.make_worker = make_worker
        self.worker: Callable[..., Any] | None = None

    def call(self, *arguments: Any) -> Any:
        try:
            self.worker = self.worker or self.make_worker()
            return self.worker(*arguments)
        except (CurationError, OSError) as error:
            return error


class GpuWorker:
    """Calls what `make_worker` gives, in a Ray actor that holds one GPU of the pool."""

    def __init__(self, make_worker: Callable[[], Callable[..., Any]], pool: Pool) -> None:
        import ray

        retries = {"max_restarts": RESTARTS, "max_task_retries": RESTARTS}
        self.actor: Any = ray.remote(Host).options(num_cpus=pool.cpus_each, num_gpus=1, **retries).remote(make_worker)

    def start(self, *arguments: Any) -> Callable[[], Any]:
        """Gives a function that waits for the result."""
        import ray

        answer = self.actor.call.remote(*arguments)

        def result() -> Any:
            if isinstance(value := ray.get(answer), Exception):
                raise value
            return value

        return result

    def __call__(self, *arguments: Any) -> Any:
        return self.start(*arguments)()

    def close(self) -> None:
        import ray

        ray.kill(self.actor)


@contextmanager
def cluster_gpus(runtime: RuntimeSettings) -> Iterator[Pool | None]:
    """The GPUs of the cluster at `runtime.address`, if the work is to go there."""
    if not runtime.address or runtime.device == "cpu":
        yield None
        return
    with connect(runtime) as resources:
        pool = plan_pool(resources, runtime, gpu=True)
        yield pool if pool.gpus_each else None


@contextmanager
def near_a_gpu(make_worker: Callable[[], Callable[..., Any]], runtime: RuntimeSettings) -> Iterator[Callable[..., Any]]:
    """What `make_worker` gives: on a GPU of the cluster if there is one, and otherwise in this process."""
    with cluster_gpus(runtime) as pool, ExitStack() as stack:
        yield stack.enter_context(closing(GpuWorker(make_worker, pool))) if pool else make_worker()


def count(runtime: RuntimeSettings) -> int:
    """The GPUs that a job may use: the cluster's, or this machine's."""
    if runtime.device == "cpu":
        return 0
    if runtime.address:
        with connect(runtime) as resources:
            return resources.gpus
    from curation.models.hardware import usable_gpus

    return usable_gpus()


def device_here(runtime: RuntimeSettings) -> str:
    """For light work that stays in this process. On a cluster, `cuda` says what the workers must have."""
    return "auto" if runtime.address and runtime.device == "cuda" else runtime.device

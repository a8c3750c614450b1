"""Run jobs in this process or spread over Ray, through the same function."""

import logging
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

import pyarrow as pa

from curation.config import RuntimeSettings
from curation.runtime.cluster import connect, plan_pool, wants_ray
from curation.runtime.gpus import Host

Job = TypeVar("Job")
Result = TypeVar("Result")

MAX_JOBS_UNDER_WAY = 64


def map_arrays(function: Callable[..., Result], jobs: Iterable[tuple], runtime: RuntimeSettings) -> Iterator[Result]:
    """Yield `function(*job)` for each job, in order, from Ray tasks. Jobs carry their data, so few run at a time."""
    with connect(runtime) as resources:
        import ray

        task, waiting = ray.remote(function), deque[Any]()
        for job in jobs:
            waiting.append(task.remote(*job))
            if len(waiting) >= min(2 * resources.cpus, MAX_JOBS_UNDER_WAY):
                yield ray.get(waiting.popleft())
        yield from ray.get(list(waiting))


class _Actor(Host):
    """Runs the same worker as the in-process path."""

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        return {"result": pickle.dumps(self.call(pickle.loads(row["job"])))}


def map_shards(
    make_worker: Callable[[], Callable[[Job], Result]],
    jobs: Iterable[Job],
    runtime: RuntimeSettings,
    *,
    large: bool,
    gpu: bool = False,
    allows_threads: Callable[[Result], bool] = lambda first: False,
) -> Iterator[Result]:
    """Yield `worker(job)` for each job, in any order, from this process or from Ray Data actors.

    `make_worker` is called once in each process. A job is run again if its actor dies, so it must be safe to repeat.
    In this process, the jobs after the first run one to a core if its result `allows_threads`.
    """
    if not (jobs := list(jobs)):
        return
    if not wants_ray(runtime, large):
        yield (first := (worker := make_worker())(jobs[0]))
        if allows_threads(first):
            from curation.arrays.threads import side_by_side

            yield from side_by_side(worker, zip(jobs[1:]))
        else:
            yield from map(worker, jobs[1:])
        return
    with connect(runtime) as resources:
        import ray.data

        pool = plan_pool(resources, runtime, gpu)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        # The jobs go straight into the object store. With no read task to starve, the actors may hold every core.
        dataset = ray.data.from_items([{"job": pickle.dumps(job)} for job in jobs], override_num_blocks=len(jobs))
        results = dataset.map(
            _Actor,
            fn_constructor_args=(make_worker,),
            compute=ray.data.ActorPoolStrategy(size=min(pool.workers, len(jobs)), max_tasks_in_flight_per_actor=2),
            num_cpus=pool.cpus_each,
            num_gpus=pool.gpus_each,
        )
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for result in map(pickle.loads, cast(pa.Table, batch)["result"].to_pylist()):
                if isinstance(result, Exception):
                    raise result
                yield result

"""The stages in order, run by name."""

import importlib
import os
import sys
from contextlib import nullcontext

from curation.config import Config
from curation.runs.run import Run
from curation.runtime import cluster, preflight

CLEANING = ("ingest", "teacher", "extract", "evolve", "merge", "report")
ALL = ("fingerprint", *CLEANING, "retrain", "evaluate")


def limit_threads(config: Config) -> None:
    if cpus := config.runtime.cpus:
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(cpus)
        else:  # read on import, which a stage may never need
            os.environ["OMP_NUM_THREADS"] = str(cpus)


def run_stages(run: Run, *names: str, work: preflight.Work = "Cleaning") -> None:
    """Each is imported only now, so that a stage that does not use PyTorch does not wait for it."""
    limit_threads(run.config)
    with cluster.held(run.config.runtime) if len(names) > 1 else nullcontext():
        for name in names:
            with preflight.around_ingest(run, work) if name == "ingest" else nullcontext():
                importlib.import_module(f"curation.stages.{name}").run(run)

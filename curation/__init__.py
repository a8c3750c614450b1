"""Clean face-recognition training sets: `curation.clean(...)`, and the rest of `curation.api`."""

import importlib
from typing import TYPE_CHECKING, Any

from curation.errors import CurationError

if TYPE_CHECKING:
    from curation.api import (
        clean,
        diff,
        embed,
        estimate,
        evaluate,
        explain,
        export,
        forget,
        gc,
        init,
        leakage,
        measure,
        train,
        upgrade,
    )
    from curation.commands.dataset import Dataset
    from curation.runs.results import Results

__all__ = [
    "CurationError",
    "Dataset",
    "Results",
    "clean",
    "diff",
    "embed",
    "estimate",
    "evaluate",
    "explain",
    "export",
    "forget",
    "gc",
    "init",
    "leakage",
    "measure",
    "train",
    "upgrade",
]
_CLASSES = {"Dataset": "commands.dataset", "Results": "runs.results"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the tensor packages load where only PyTorch and NumPy are installed."""
    if name not in __all__:
        raise AttributeError(f"module 'curation' has no attribute {name!r}")
    return getattr(importlib.import_module(f"curation.{_CLASSES.get(name, 'api')}"), name)

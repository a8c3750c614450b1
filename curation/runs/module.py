"""A model that was given as a `torch.nn.Module`. It is written to a folder, and read from there like any other."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from curation.errors import CurationError
from curation.runs import private

FOLDER = ".curation.module"  # hidden, so that the output folder still counts as ours alone


@contextmanager
def as_file(model: Any, out: Path | None = None) -> Iterator[Any]:
    """What to give as the model's name: a name as it is, and for a module a file in `out`, or else a temporary one.

    An earlier module's file goes only once the block has ended well, since until then the earlier run needs it.
    """
    if model is None or isinstance(model, str | Path):
        yield model
        return
    from torch import nn

    from curation.models import modules

    if not isinstance(model, nn.Module):
        raise CurationError(f"A model is a name, a path or a torch.nn.Module, not a {type(model).__name__}.")
    if out is None:
        with TemporaryDirectory() as folder:
            yield modules.save(model, Path(folder))
        return
    path = modules.save(model, out.expanduser() / FOLDER)
    private.guard(path.parent, (), shared=True, whole=True)  # out of git. The output folder says who may read it
    yield path
    for file in path.parent.glob("[!.]*"):
        if file.stem != path.stem:
            file.unlink()

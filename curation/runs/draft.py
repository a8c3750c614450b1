"""One writer at a time, whose outputs replace the earlier ones only when all of them are done."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout

from curation.data import forgotten
from curation.errors import CurationError
from curation.runs import ownership, private
from curation.runs.run import DRAFT, IN_MEMORY, SUMMARY, Run

LOCK = ".curation.lock"


@contextmanager
def locked(run: Run) -> Iterator[None]:
    """The holder may take it again. A run that fails before it has made anything leaves no trace."""
    if run.out.exists() and not run.out.is_dir():
        raise CurationError(f"{run.out} is a file: --out names a folder.")
    ownership.refuse_hiding(run)
    is_new, was_empty = not run.out.exists(), not any(run.out.glob("*"))
    run.out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(run.out.resolve() / LOCK, timeout=0, is_singleton=True))
        except Timeout as error:
            raise CurationError(f"Another run is writing to {run.out}: wait, or choose another --out.") from error
        try:
            yield
        finally:
            files = [file for file in run.out.rglob("*") if file.is_file()] if was_empty else []
            if was_empty and all(file.name in (LOCK, private.IGNORE_FILE) for file in files):
                for file in files:
                    file.unlink()
                for folder in sorted([*run.out.rglob("*"), *[run.out] * is_new], reverse=True):
                    folder.rmdir()


@contextmanager
def publishing(run: Run, outputs: Collection[str]) -> Iterator[None]:
    """Whichever of these outputs the block writes into the draft take their place when it ends without an error."""
    shared, draft = run.config.runtime.shared, run.out / DRAFT
    with locked(run):
        if not run.project:  # there DVC decides what `outputs` holds
            ownership.refuse_foreign(run.out, outputs)
        own = {*outputs, IN_MEMORY, forgotten.FILE} | ({"store"} if run.config.runtime.store is None else set())
        private.guard(run.out, own, shared, whole=bool(run.project))
        shutil.rmtree(draft, ignore_errors=True)  # of a run that was killed
        with private.removed_after(draft):
            yield
            # The summary comes last: until it is new, readers find that it does not fit the rest.
            made = sorted((name for name in outputs if (draft / name).exists()), key=SUMMARY.__eq__)
            if not run.project:
                ownership.refuse_foreign(run.out, made)
                ownership.note(run.out, draft, made)
            for name in made:
                private.restrict(draft / name, shared)
                if (run.out / name).is_dir():
                    (run.out / name).rename(draft / f"{name}.old")
                (draft / name).replace(run.out / name)


def discard(run: Run, outputs: Collection[str]) -> None:
    with publishing(run, outputs):
        for name in outputs:
            if (run.out / name).exists():
                (run.out / name).rename(run.out / DRAFT / f"{name}.old")

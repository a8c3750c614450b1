"""Serve the review app for a run."""

import webbrowser
from contextlib import suppress
from pathlib import Path

from curation.errors import CurationError
from curation.review import server
from curation.review.session import Session
from curation.runs import verdicts
from curation.runs.run import OVERRIDES, Run
from curation.stages import extract, sequence


def open_session(folder: Path, overrides: Path | None = None) -> Session:
    run = Run.open(folder)
    own = run.config.merge.overrides
    file = overrides or (Path(own) if own else run.out / OVERRIDES)
    if run.project:
        verdicts.adopt(run, file)  # refuses any but the project's own
        if (pulled := run.manifest("ingest")).store != run.store and run.all_forgotten().among(pulled).any():
            raise CurationError(
                "This version shows people who have been forgotten since: check out and pull a later one, or "
                f"{run.again} where the sources are."
            )
    return Session(run.out, file, lambda run: sequence.run_stages(run, "merge", "report"), extract.embeddings)


def review(folder: Path, overrides: Path | None, port: int, browser: bool) -> None:
    session = open_session(folder, overrides)
    with server.listening(session, port) as (listener, url), suppress(KeyboardInterrupt):
        print(f"{url}\nAnswers are saved to {session.file} as you give them. Ctrl-C stops the app.", flush=True)
        if browser:
            webbrowser.open(url)
        listener.serve_forever()

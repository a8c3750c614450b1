"""A run's evidence and verdicts together: what `merge` writes out, and `forget` asks who a person is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from curation import schema
from curation.cleaning import evidence_file, shared_names
from curation.cleaning.decide.decisions import decide
from curation.cleaning.decide.override_file import read_lines, spellings
from curation.cleaning.decide.verdicts import Override
from curation.cleaning.evidence import Evidence
from curation.cleaning.tables.numbering import Earlier
from curation.cleaning.tables.outcome import Outcome
from curation.data.shards import Manifest
from curation.runs import previous, ties, verdicts
from curation.runs.run import Run

IMAGES = "images.parquet"  # beside the evidence


@dataclass(frozen=True)
class Case:
    run: Run
    images: pl.DataFrame
    rejects: pl.DataFrame
    evidence: Evidence
    previous: Earlier | None

    @classmethod
    def of(cls, run: Run) -> "Case":
        files = run.path("evolve") / IMAGES, run.rejects
        images, rejects = (pl.DataFrame(schema.read_table(file)) for file in files)
        evidence = _with_namesakes_apart(evidence_file.load(run.path("evolve")), images, run.config.merge.overrides)
        return cls(run, images, rejects, evidence, previous.load(run, images))

    def overrides(self, embeddings: Callable[[], Manifest]) -> list[Override]:
        if not (path := self.run.config.merge.overrides):
            return []
        rows = ties.Rows(self.images, self.rejects, embeddings)
        return verdicts.resolve(
            self.run, path, read_lines(path), rows, self.evidence.given, lambda some: self.outcome(some).label_map()
        )

    def outcome(self, overrides: Sequence[Override]) -> Outcome:
        decisions = decide(self.evidence, self.run.config.merge, overrides)
        retired = frozenset(override.name for override in overrides if override.removes)
        return Outcome(self.images, self.rejects, self.evidence, decisions, retired, self.previous)


def _with_namesakes_apart(evidence: Evidence, images: pl.DataFrame, overrides: str | None) -> Evidence:
    """A name that sources share is two labels again if a verdict says that it is `different` from itself."""
    for line in read_lines(overrides) if overrides else []:
        name, other, source = (spellings(line.cells[column]) for column in ("a", "b", "source_b"))
        if line.verdict == "different" and name[-1] == other[-1]:
            own = images["label"].is_in(name) & images["source"].is_in(source)
            evidence = shared_names.parted(evidence, np.where(own.to_numpy(), 0, -1))
    return evidence

"""Measure the cleaner on a run's own faces, with its cleaned labels standing in for the truth."""

from dataclasses import replace
from typing import Any

import numpy as np

from curation.data.noise import MIXES
from curation.data.shards import embedding_matrix
from curation.errors import CurationError
from curation.evaluation.cleaning import measure
from curation.runs import labels
from curation.runs.run import Run
from curation.runtime.gpus import device_here
from curation.stages import extract, teacher

MAX_IMAGES = 200_000  # a larger set is measured on a random choice of its people


def on_run(run: Run, mix: str, seed: int) -> dict[str, Any]:
    if mix not in MIXES or seed < 0:
        raise CurationError(f"Choose a mix from {', '.join(MIXES)} and a seed from 0, not {mix!r} and {seed}.")
    manifest = extract.embeddings(run)
    person = labels.cleaned(manifest, run.label_map)
    turn = np.random.default_rng(seed).permutation(len(person))[person]
    kept = np.flatnonzero(person >= 0)
    if not len(kept):
        raise CurationError(f"{run.label_map} keeps no image.")
    rows = np.sort(kept[np.argsort(turn[kept], kind="stable")[:MAX_IMAGES]])
    shards = manifest.take(rows, ["embedding", "norm"])
    vectors = np.concatenate([embedding_matrix(shard) * shard["norm"].to_numpy()[:, None] for shard in shards])
    config, unseen = run.config, teacher.unseen(run)
    merge, unseen = replace(config.merge, overrides=None), None if unseen is None else unseen[rows]
    return measure(vectors, person[rows], MIXES[mix], seed, config.evolve, merge, device_here(config.runtime), unseen)

"""Read the sources into the store, here or on Ray. Parts that have a receipt are not read again."""

from collections import Counter
from dataclasses import asdict
from functools import partial

import pyarrow as pa

from curation import storage
from curation.data import repeats, sources
from curation.data.alignment import CROP_SIZE
from curation.data.detection import Detector
from curation.data.files import Source
from curation.data.records import Format, Part
from curation.data.screening import NeedsDetector
from curation.data.sharding import Receipt, Sharder, read_rejects
from curation.data.shards import Manifest
from curation.errors import CurationError
from curation.models.locating import locate
from curation.progress import console, progress
from curation.runs import revisions
from curation.runs.run import Run
from curation.runtime import spread

MANY_PARTS, MANY_PARTS_TO_DETECT = 400, 3  # from here on, Ray repays its start-up


def read_sources(run: Run) -> tuple[Manifest, pa.Table, dict[str, dict[str, int]]]:
    whole = Receipt()
    tallies = {}
    for source, found in sources.recognise(run.config.sources, (run.out, run.store)):
        receipt = _ingest_source(run, source, found)
        tallies[source.name] = _account(run, source, receipt)
        if shared := set(whole.sources) & set(receipt.sources):
            raise CurationError(f"{source} and an earlier source both hold images of a source named {min(shared)}.")
        whole.add(receipt)
        if len(whole.contents) > 1:
            raise CurationError(f"With {source}, the sources mix {' and '.join(whole.contents)}: all must be alike.")
    built = Manifest(run.store, "images" if whole.contents == ["images"] else "embeddings", tuple(whole.shards))
    return built, read_rejects(run.store, whole.rejects), tallies


def _ingest_source(run: Run, source: Source, found: Format) -> Receipt:
    settings = run.config.ingest
    origin = (revisions.READING, source.name, source.folder, asdict(settings) | {"max_rejected_share": None})
    detector_file = sources.detector_stamp(settings)
    key = storage.digest(origin, detector_file, sources.signature(source, found, settings))
    if receipt := Receipt.find(run.store, key):
        return receipt
    with sources.reading(source):
        parts = list(found.parts(source, settings))
    try:
        receipt = _ingest_parts(run, source, parts, origin, None)
    except NeedsDetector as photo:
        receipt = _ingest_parts(run, source, parts, (origin, detector_file), _detector(run, source, str(photo)))
    receipt = repeats.settle(run.store, receipt)
    receipt.save(run.store, key)
    return receipt


def _ingest_parts(run: Run, source: Source, parts: list[Part], origin: object, detector: bytes | None) -> Receipt:
    keys = [storage.digest(origin, part.inputs) for part in parts]
    done = {key: receipt for key in keys if (receipt := Receipt.find(run.store, key))}
    jobs = [(key, part) for key, part in zip(keys, parts, strict=True) if key not in done]
    if jobs:
        worker = partial(Sharder, run.store, source.name, run.config.ingest, detector)
        large = len(jobs) >= (MANY_PARTS_TO_DETECT if detector else MANY_PARTS)
        with progress(f"{'Aligning' if detector else 'Reading'} {source.name}", len(jobs)) as advance:
            for key, result in spread.map_shards(worker, jobs, run.config.runtime, large=large):
                if isinstance(result, NeedsDetector):
                    raise result
                done[key] = result
                advance(1)
    whole = Receipt()
    for key in keys:
        whole.add(done[key])
    return whole


def _detector(run: Run, source: Source, photo: str) -> bytes:
    spec = run.config.ingest.detector
    try:
        model = locate(spec).read_bytes()
        Detector(model, spec)
    except (CurationError, OSError) as error:
        raise CurationError(
            f"{source} holds photos that are not aligned {CROP_SIZE} x {CROP_SIZE} crops, such as {photo}, and there "
            f"is no way to align them. {error}\nSet ingest.detector to a YuNet .onnx file, or give landmarks in a "
            "list. If the square images are aligned already, set ingest.align=never."
        ) from error
    return model


def _account(run: Run, source: Source, receipt: Receipt) -> dict[str, int]:
    """Say what became of a source's records, and stop if most are unusable."""
    rejected = read_rejects(run.store, receipt.rejects)
    accepted = sum(shard.rows for shard in receipt.shards)
    reasons = Counter(rejected["reason"].to_pylist()).most_common()
    why = ", ".join(f"{count:,} {reason}" for reason, count in reasons)
    if len(rejected) > (run.config.ingest.max_rejected_share if accepted else 0) * (accepted + len(rejected)):
        [first] = rejected.slice(rejected["reason"].index(reasons[0][0]).as_py(), 1).to_pylist()
        raise CurationError(
            f"Too much of {source} cannot be used: {len(rejected):,} of {accepted + len(rejected):,} records ({why}). "
            f"For example, {first['key']}: {first['detail']}."
            + (" To go on with the rest, raise ingest.max_rejected_share." if accepted else "")
        )
    if not accepted:
        raise CurationError(f"{source} holds no images or embeddings.")
    records, metadata, aligned, other_size = (
        receipt.counts[n] for n in ("records", "metadata", "aligned", "other_size")
    )
    console.print(
        f"{source.name}: {records:,} records = {accepted:,} accepted{f' ({aligned:,} aligned)' if aligned else ''}"
        f" + {len(rejected):,} rejected{f' ({why})' if why else ''} + {metadata:,} metadata"
    )
    if other_size:
        console.print(
            f"{source.name}: {other_size:,} square images are not {CROP_SIZE} pixels wide, and were taken as aligned "
            "crops. If they are not, set ingest.align=always."
        )
    return {
        "records": records,
        "accepted": accepted,
        "rejected": len(rejected),
        "metadata": metadata,
        "aligned": aligned,
        "other_size": other_size,
    }

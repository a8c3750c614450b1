"""Read the sources into the store, here or on Ray. Parts that have a receipt are not read again."""

from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import groupby

import polars as pl
import pyarrow as pa
import xxhash

from curation import schema, storage
from curation.data import cuts, framing, label_shape, repeats, sources
from curation.data.alignment import CROP_SIZE
from curation.data.detection import Detector
from curation.data.files import Source
from curation.data.framing import Framing
from curation.data.label_shape import LabelShape
from curation.data.records import Cause, Format, Origin, Part
from curation.data.screening import NeedsDetector
from curation.data.settings import IngestSettings
from curation.data.sharding import Receipt, Sharder, read_rejects
from curation.data.shards import Manifest
from curation.errors import CurationError
from curation.models import locating
from curation.progress import console, progress
from curation.runs import labels, revisions
from curation.runs.run import Run
from curation.runtime import spread

MANY_PARTS, MANY_PARTS_TO_DETECT = 400, 3  # from here on, Ray repays its start-up
SIZED_BOXES = "sized_boxes"  # among the counts of a receipt


@dataclass(frozen=True)
class Reading:
    manifest: Manifest
    rejects: pa.Table
    counts: dict[str, dict[str, int]]  # by source
    origins: dict[str, Origin]  # by the values of the `source` column
    cuts: dict[str, pa.Table]  # by the name that each is to have in the folder of `ingest`


def read_sources(run: Run) -> Reading:
    settings, whole = run.config.ingest, Receipt()
    recognised = sources.recognise(run.config.sources, (run.out, run.store))
    sources.check_settings(recognised, settings)
    tallies, shapes, followed = {}, [], {}
    origins: dict[str, Origin] = {}
    for source, found in recognised:
        receipt, followed[_cut_name(source, settings)] = _ingest_source(run, source, found, len(recognised) == 1)
        tallies[source.name] = _account(run, source, receipt)
        if shared := set(whole.sources) & set(receipt.sources):
            raise CurationError(f"{source} and an earlier source both hold images of a source named {min(shared)}.")
        whole.add(receipt)
        if len(whole.contents) > 1:
            raise CurationError(f"With {source}, the sources mix {' and '.join(whole.contents)}: all must be alike.")
        origins |= dict.fromkeys(receipt.sources, Origin(*receipt.origin))
        shapes.append(_describe(run, source, receipt))
    if settings.labels == "checked":
        label_shape.check(shapes)
    built = Manifest(run.store, "images" if whole.contents == ["images"] else "embeddings", tuple(whole.shards))
    return Reading(built, read_rejects(run.store, whole.rejects), tallies, origins, followed)


def _ingest_source(run: Run, source: Source, found: Format, alone: bool) -> tuple[Receipt, pa.Table]:
    """With the cut that was followed: the run's own, which DVC carries, or else the last that the store saw."""
    settings = run.config.ingest
    read_with = asdict(settings) | {
        "max_rejected_share": None,
        "keep_test_splits": None,
        "labels": settings.labels == "none",
    }
    origin = (revisions.READING, source.name, source.folder, source.split, read_with)
    state = (origin, _digest(_detector_at_hand(settings)), sources.signature(source, found, settings))
    name = _cut_name(source, settings)
    in_store = f"{run.store}/receipts/{storage.digest(source.folder)}-{name}"
    cut = cuts.Cut.first_of(run.path("ingest") / name, run.out / "ingest" / name, in_store)
    if receipt := Receipt.find(run.store, storage.digest(state, cuts.digest(cut.earlier))):
        return receipt, cut.earlier
    parts, receipt, notices = sources.parts(source, found, settings, alone, cut), Receipt(), []
    if len(followed := cut.table()):
        schema.write_table(in_store, followed)
    for _, scrape in groupby(parts, lambda part: part.scrape):
        receipt.add(read := _ingest_scrape(run, source, list(scrape), origin, bool(receipt.counts[SIZED_BOXES])))
        notices.append(read.notice)
    notice = "; ".join(dict.fromkeys(filter(None, notices)))
    receipt = replace(repeats.settle(run.store, receipt), origin=list(parts[0].origin if parts else ()), notice=notice)
    receipt.save(run.store, storage.digest(state, cuts.digest(followed)))
    return receipt, followed


def _cut_name(source: Source, settings: IngestSettings) -> str:
    return f"cut-{storage.digest(source.name, settings.shard_rows)}.parquet"


def _ingest_scrape(run: Run, source: Source, parts: list[Part], origin: object, sized_boxes: bool) -> Receipt:
    """Each is framed by a sample of its own. If earlier boxes ended in a size, so do these, which may be few."""
    settings, model = run.config.ingest, _detector_at_hand(run.config.ingest)
    key = storage.digest(origin, _digest(model), sized_boxes, [part.inputs for part in parts])
    if receipt := Receipt.find(run.store, key):
        return receipt

    def framed(model: bytes | None) -> Framing:
        with sources.reading(source):
            found = framing.find(parts, settings, partial(Detector, model, settings.detector) if model else None)
        return replace(found, boxes_have_size=found.boxes_have_size or sized_boxes)

    frames = framed(model)
    try:
        receipt = _ingest_parts(run, source, parts, origin, frames, model if frames.unaligned else None)
    except NeedsDetector as photo:
        if model is None:
            frames = framed(model := _fetch_detector(settings, source, str(photo)))
        receipt = _ingest_parts(run, source, parts, origin, frames, model)
    receipt.notice = _notice(frames, settings, model is not None) if receipt.contents == ["images"] else ""
    receipt.counts[SIZED_BOXES] = int(frames.boxes_have_size)
    receipt.save(run.store, key)
    return receipt


def _ingest_parts(
    run: Run, source: Source, parts: list[Part], origin: object, frames: Framing, detector: bytes | None
) -> Receipt:
    origin = (origin, asdict(replace(frames, unaligned=())), _digest(detector))
    keys = [storage.digest(origin, part.inputs) for part in parts]
    done = {key: receipt for key in keys if (receipt := Receipt.find(run.store, key))}
    jobs = [(key, part) for key, part in zip(keys, parts, strict=True) if key not in done]
    if jobs:
        worker = partial(Sharder, run.store, source.name, run.config.ingest, frames, detector)
        large = len(jobs) >= (MANY_PARTS_TO_DETECT if detector else MANY_PARTS)
        with progress(f"{'Aligning' if detector else 'Reading'} {source.name}", len(jobs)) as advance:
            results = spread.map_shards(worker, jobs, run.config.runtime, large=large, allows_threads=_are_embeddings)
            for key, result in results:
                if isinstance(result, NeedsDetector):
                    raise result
                done[key] = result
                advance(1)
    whole = Receipt()
    for key in keys:
        whole.add(done[key])
    return whole


def _are_embeddings(answer: tuple[str, Receipt | NeedsDetector]) -> bool:
    """They are read with the GIL released, and with no decoder or detector, which threads cannot share."""
    _, result = answer
    return isinstance(result, Receipt) and result.contents not in ([], ["images"])


def _digest(detector: bytes | None) -> str | None:
    return xxhash.xxh3_64_hexdigest(detector) if detector else None


def _detector_at_hand(settings: IngestSettings) -> bytes | None:
    """A local file, or an earlier download. Nothing is fetched for a set that may need no detector."""
    with suppress(CurationError, OSError):
        if settings.align != "never" and (path := locating.at_hand(settings.detector)):
            return path.read_bytes()
    return None


def _fetch_detector(settings: IngestSettings, source: Source, photo: str) -> bytes:
    try:
        return locating.locate(settings.detector).read_bytes()
    except (CurationError, OSError) as error:
        raise CurationError(
            f"{source} holds images that are not {CROP_SIZE} x {CROP_SIZE} crops, such as {photo}, and there is no "
            f"way to align them or to check them. {error}\nSet ingest.detector to a YuNet .onnx file, or give "
            "landmarks in a list or in ingest.tables. If the images are aligned already, set ingest.align=never."
        ) from error


def _notice(frames: Framing, settings: IngestSettings, has_detector: bool) -> str:
    """What the sample showed, where a user might not expect it."""
    if settings.align != "auto":
        return ""
    if not has_detector:
        return f"with no copy of ingest.detector here, {CROP_SIZE} x {CROP_SIZE} images are taken as aligned, unchecked"
    if framing.STANDARD in frames.unaligned:
        return f"a sample shows that the {CROP_SIZE} x {CROP_SIZE} images were not aligned, so now they are"
    if set(frames.crops) - {framing.STANDARD}:
        return "a sample shows that the crops are aligned, so faces are not detected in them"
    return ""


def _describe(run: Run, source: Source, receipt: Receipt) -> LabelShape:
    """Say what was read as a source's labels and splits."""
    settings, accepted = run.config.ingest, Manifest(run.store, "images", tuple(receipt.shards))
    keys = next(accepted.tables(["key"]))[0].to_pylist()
    shape = LabelShape.of(source.name, Origin(*receipt.origin), pl.Series(accepted.read(["label"])[0]), keys)
    console.print(
        f"{source.name}: {'no labels, so each image starts as a person' if settings.labels == 'none' else shape}"
    )
    if (split := labels.splits_of(accepted)).count():
        console.print(f"{source.name}: {label_shape.describe_splits(split, settings.keep_test_splits)}")
    return shape


def _account(run: Run, source: Source, receipt: Receipt) -> dict[str, int]:
    """Say what became of a source's records, and stop if most are unusable."""
    rejected = read_rejects(run.store, receipt.rejects)
    accepted = sum(shard.rows for shard in receipt.shards)
    reasons = Counter(rejected["reason"].to_pylist()).most_common()
    why = ", ".join(f"{count:,} {reason}" for reason, count in reasons)
    if len(rejected) > (run.config.ingest.max_rejected_share if accepted else 0) * (accepted + len(rejected)):
        [first] = rejected.slice(rejected["reason"].index(reasons[0][0]).as_py(), 1).to_pylist()
        advice = ""
        if reasons[0][0] == Cause.NO_LABEL:
            advice = "\n" + label_shape.how_to_label(Origin(*receipt.origin), rejected["key"][:5000].to_pylist())
        elif reasons[0][0] == Cause.MISSING and source.members:
            advice = "\nIf a list's paths start at another folder than its own, set ingest.image_root."
        elif reasons[0][0] == Cause.NO_FACE:
            advice = "\nIf the images are aligned crops, set ingest.align=never."
        raise CurationError(
            f"Too much of {source} cannot be used: {len(rejected):,} of {accepted + len(rejected):,} records ({why}). "
            f"For example, {first['key']}: {first['detail']}."
            + (" To go on with the rest, raise ingest.max_rejected_share." if accepted else "")
            + advice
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
    if receipt.notice:
        console.print(f"{source.name}: {receipt.notice}")
    return {
        "records": records,
        "accepted": accepted,
        "rejected": len(rejected),
        "metadata": metadata,
        "aligned": aligned,
        "other_size": other_size,
    }

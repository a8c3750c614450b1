"""Parts into the store.

A shard is named after its content, so the same records give the same manifest on any machine. A receipt is named after
the inputs and settings that were read, and lists the shards that came of them: work that has one is skipped.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from curation import schema, storage
from curation.data import forgotten
from curation.data.detection import Detector
from curation.data.framing import Framing
from curation.data.records import BATCH_BYTES, NOT_OPENED, Part, with_column
from curation.data.screening import NeedsDetector, screen
from curation.data.settings import IngestSettings
from curation.data.shards import Shard, content_digests
from curation.errors import CurationError

ROW_GROUP_IMAGES = 128  # so that a few images can be read without the whole shard


@dataclass
class Receipt:
    shards: list[Shard] = field(default_factory=list)
    rejects: list[Shard] = field(default_factory=list)
    contents: list[str] = field(default_factory=list)  # "images", or "embeddings of D values"
    sources: list[str] = field(default_factory=list)  # the values of the `source` column
    counts: Counter[str] = field(default_factory=Counter)
    origin: list = field(default_factory=list)  # of a whole source: the `Origin` of its labels
    notice: str = ""  # and what its sample showed

    def add(self, other: "Receipt") -> None:
        self.shards += other.shards
        self.rejects += other.rejects
        self.contents = sorted({*self.contents, *other.contents})
        self.sources = sorted({*self.sources, *other.sources})
        self.counts.update(other.counts)

    def save(self, store: str, key: str) -> None:
        """Not if a file could not be opened: that is tried again the next time."""
        if self.counts["not_opened"]:
            return
        listed = {name: [asdict(shard) for shard in getattr(self, name)] for name in ("shards", "rejects")}
        schema.write_json(f"{store}/receipts/{key}.json", {**vars(self), **listed})

    @classmethod
    def find(cls, store: str, key: str) -> "Receipt | None":
        """The receipt of finished work, if all that it lists is still there."""
        with suppress(CurationError):  # it is missing, or damaged
            saved = schema.read_json(f"{store}/receipts/{key}.json")
            shards, rejects = ([Shard(**shard) for shard in saved[name]] for name in ("shards", "rejects"))
            if all(shard.is_in(store) for shard in shards + rejects):
                return cls(
                    shards,
                    rejects,
                    saved["contents"],
                    saved["sources"],
                    Counter(saved["counts"]),
                    saved["origin"],
                    saved["notice"],
                )
        return None


def put(store: str, table: pa.Table) -> Shard:
    """Write accepted rows or rejects to the store."""
    buffer = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata(schema.stamped(table.schema).metadata),
        buffer,
        row_group_size=ROW_GROUP_IMAGES if "image" in table.column_names else None,
        compression="none",  # training reads single images by byte range
        use_dictionary=False,
        write_statistics=False,
        write_batch_size=1 << 16,
    )
    content = buffer.getvalue()
    shard = Shard(f"ingest/{xxhash.xxh3_128_hexdigest(content)}.parquet", len(table))
    if not shard.is_in(store):  # a new file would no longer share its disk with DVC's cache
        with storage.atomic_write(f"{store}/{shard.name}") as file:
            file.write(content)
    return shard


def read_rejects(store: str, shards: Iterable[Shard]) -> pa.Table:
    return pa.concat_tables([schema.REJECTS.empty_table(), *(schema.read_table(f"{store}/{s.name}") for s in shards)])


class Sharder:
    """The worker: called with a part and its receipt's key. A call for the detector is returned, not raised."""

    def __init__(
        self, store: str, source: str, settings: IngestSettings, frames: Framing, detector: bytes | None
    ) -> None:
        self.store, self.source, self.settings, self.frames = store, source, settings, frames
        self.detector = Detector(detector, settings.detector) if detector is not None else None
        self.forgotten = forgotten.Forgotten.load(f"{store}/{forgotten.FILE}")

    def __call__(self, job: tuple[str, Part]) -> tuple[str, Receipt | NeedsDetector]:
        key, part = job
        try:
            receipt = self._ingest(part)
        except NeedsDetector as error:
            return key, error
        receipt.save(self.store, key)
        return key, receipt

    def _ingest(self, part: Part) -> Receipt:
        receipt = Receipt()
        held: list[pa.Table] = []

        def flush() -> None:
            table = pa.concat_tables(held, promote_options="default")
            held.clear()
            is_images = "embedding" not in table.column_names
            content = "images" if is_images else f"embeddings of {table['embedding'].type.byte_width // 2} values"
            receipt.add(Receipt([put(self.store, table)], [], [content], table["source"].unique().to_pylist()))

        for table in part.read():
            if "image" in table.column_names:
                table = with_column(
                    table, schema.FILE_DIGEST, pc.coalesce(content_digests(table.select(["image"])), table["key"])
                )
            screened = screen(table, self.source, self.settings, self.frames, self.detector)
            accepted, rejects = self.forgotten.screen(screened.accepted, screened.rejects)
            receipt.counts.update(screened.counts, records=len(table))
            if len(rejects):
                receipt.rejects.append(put(self.store, rejects))
                receipt.counts["not_opened"] += pc.starts_with(rejects["detail"], NOT_OPENED).to_pylist().count(True)
            if len(accepted):
                held.append(accepted)
            if 2 * sum(map(len, held)) > self.settings.shard_rows or sum(t.nbytes for t in held) > BATCH_BYTES:
                flush()
        if held:
            flush()
        return receipt

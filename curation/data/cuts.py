"""How a source's files are cut into parts, remembered so that files which are added later shift no earlier part.

New files, wherever they lie among the old, make a scrape of their own, whose parts follow the earlier ones. Those keep
their receipts, shards and embeddings, and are not read, embedded or pushed again.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import xxhash

from curation import schema, storage

COLUMNS = pa.schema([("name", pa.uint64()), ("scrape", pa.int32()), ("part", pa.int32())])  # a name is its hash
Item = TypeVar("Item")


class Place(NamedTuple):
    scrape: int
    part: int


class Cut:
    """Starts from an `earlier` table, of no rows for a source that is new, and gives the next."""

    def __init__(self, earlier: pa.Table | None = None) -> None:
        self.earlier = COLUMNS.empty_table() if earlier is None else earlier
        self._made: list[tuple[np.ndarray, Place]] = []

    @classmethod
    def first_of(cls, *locations: storage.Location) -> "Cut":
        return cls(next((schema.read_table(file) for file in locations if schema.rows_in(file)), None))

    def batches(
        self, items: Iterable[Item], name: Callable[[Item], str], size: int
    ) -> Iterator[tuple[Place, list[Item]]]:
        """Each as soon as it is complete, so they are to be sorted by their places."""
        held: dict[Place, list[tuple[int, Item]]] = defaultdict(list)
        sizes = np.bincount(self.earlier["part"].to_numpy())
        scrapes = self.earlier["scrape"].to_numpy()
        used = max((place.part + 1 for _, place in self._made), default=0)  # by another list of the same source
        new = Place(int(scrapes.max(initial=-1)) + 1, max(len(sizes), used))

        def finished(place: Place) -> tuple[Place, list[Item]]:
            hashes, batch = zip(*held.pop(place), strict=True)
            self._made.append((np.array(hashes, np.uint64), place))
            return place, list(batch)

        for hashed, item, known in self._placed(iter(items), name):
            held[place := known or new].append((hashed, item))
            if len(held[place]) == (sizes[place.part] if known else size):
                yield finished(place)
                new = new if known else new._replace(part=new.part + 1)
        yield from map(finished, list(held))

    def _placed(self, items: Iterator[Item], name: Callable[[Item], str]) -> Iterator[tuple[int, Item, Place | None]]:
        """A list may repeat a name: each occurrence takes the next of the rows that have it."""
        names, scrapes, parts = (column.to_numpy() for column in self.earlier.columns)
        taken = np.zeros(len(names) + 1, np.int32)
        while chunk := list(islice(items, 1 << 12)):
            hashes = [xxhash.xxh3_64_intdigest(name(item).encode(errors="surrogateescape")) for item in chunk]
            starts, ends = (
                names.searchsorted(np.array(hashes, np.uint64), side).tolist() for side in ("left", "right")
            )
            for hashed, item, start, end in zip(hashes, chunk, starts, ends, strict=True):
                if start < end and (row := start + taken[start]) < end:
                    taken[start] += 1
                    yield hashed, item, Place(int(scrapes[row]), int(parts[row]))
                else:
                    yield hashed, item, None

    def table(self) -> pa.Table:
        """The batches that were given out, in the order of the names."""
        pieces = (
            pa.table([hashes, *(np.full(len(hashes), number, np.int32) for number in place)], schema=COLUMNS)
            for hashes, place in self._made
        )
        return pa.concat_tables([COLUMNS.empty_table(), *pieces]).sort_by(
            [(name, "ascending") for name in COLUMNS.names]
        )


def digest(table: pa.Table) -> str:
    return storage.digest([xxhash.xxh3_64_hexdigest(column.to_numpy().tobytes()) for column in table.columns])

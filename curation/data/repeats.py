"""Make the keys of a source unique, whatever its format: every later stage joins on them."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from curation import schema
from curation.data.records import Cause, reject, with_column
from curation.data.sharding import Receipt, put, read_rejects


def _hashes(keys: pa.ChunkedArray | list[str]) -> np.ndarray:
    return pl.Series(keys).hash().to_numpy()


def _among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return np.searchsorted(ordered, values, "right") > np.searchsorted(ordered, values, "left")


def _ids(table: pa.Table) -> list[tuple[str, str]]:
    return list(zip(table["source"].to_pylist(), table["key"].to_pylist(), strict=True))


def _once(rejects: pa.Table) -> pa.Table:
    """A record that its index entry misses is met twice, by its key and in the file. The entry's row is kept."""
    reason, key = pl.col("reason"), pl.col("key")
    missed = key.is_in(key.filter(reason == Cause.BAD_OFFSET.value).implode())
    twice = (reason == Cause.UNINDEXED.value) & missed & pl.struct(reason, key).is_first_distinct()
    return rejects.filter(pl.DataFrame(rejects).select(~twice).to_series().to_arrow())


def settle(store: str, receipt: Receipt) -> Receipt:
    """The first accepted record keeps a key. Later ones are rejected, and rejects are renamed `KEY~2`, `KEY~3`, ...

    Only hashes are held for all records: they point to the few keys whose text must be compared.
    """
    rejects = _once(read_rejects(store, receipt.rejects))
    receipt.counts["records"] -= sum(shard.rows for shard in receipt.rejects) - len(rejects)
    rejects = with_column(rejects, "key", rejects["key"].fill_null(""))
    hashes = [_hashes(schema.read_table(f"{store}/{shard.name}", ["key"])["key"]) for shard in receipt.shards]
    ordered = np.sort(np.concatenate([*hashes, _hashes(rejects["key"])]))
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]

    taken: set[tuple[str, str]] = set()
    shards, turned_down = [], [rejects]
    for shard, hashed in zip(receipt.shards, hashes, strict=True):
        if len(rows := np.flatnonzero(_among(hashed, repeated))):
            table = schema.read_table(f"{store}/{shard.name}")
            again = np.zeros(len(table), bool)
            for row, identifier in zip(rows, _ids(table.take(rows)), strict=True):
                again[row] = identifier in taken
                taken.add(identifier)
            if again.any():
                marked = reject(table, again, Cause.REPEATED_KEY, "an earlier record has this key")
                turned_down.append(marked.select(schema.REJECTS.names).filter(again))
                if again.all():
                    continue
                shard = put(store, table.filter(~again))
        shards.append(shard)

    if not len(rejects := pa.concat_tables(turned_down)):
        return receipt
    copies: Counter[str] = Counter()
    keys = []
    for source, key in _ids(rejects):
        name = key
        while (source, name) in taken or (name != key and _among(_hashes([name]), ordered)[0]):
            copies[key] += 1
            name = f"{key}~{copies[key] + 1}"
        taken.add((source, name))
        keys.append(name)
    return replace(receipt, shards=shards, rejects=[put(store, with_column(rejects, "key", pa.array(keys)))])

"""Make the keys of a source unique, whatever its format: every later stage joins on them."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from curation import schema
from curation.data.records import Cause, pending, reject, with_column
from curation.data.sharding import Receipt, put, read_rejects


def _hashes(keys: pa.ChunkedArray) -> np.ndarray:
    return pl.Series(keys).hash().to_numpy()


def settle(store: str, receipt: Receipt) -> Receipt:
    """The first accepted record keeps a key. Later ones are rejected, and rejects are renamed `KEY~2`, `KEY~3`, ...

    Holds 8 bytes a record: hashes point to the few keys whose text must be compared.
    """
    rejects = read_rejects(store, receipt.rejects)
    rejects = with_column(rejects, "key", rejects["key"].fill_null(""))
    hashes = [_hashes(schema.read_table(f"{store}/{shard.name}", ["key"])["key"]) for shard in receipt.shards]
    ordered = np.sort(np.concatenate([*hashes, _hashes(rejects["key"])]))
    repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])

    taken: set[str] = set()
    shards = []
    for shard, hashed in zip(receipt.shards, hashes, strict=True):
        if len(rows := np.flatnonzero(_among(hashed, repeated))):
            table = schema.read_table(f"{store}/{shard.name}")
            again = np.zeros(len(table), bool)
            for row, key in zip(rows, table["key"].take(rows).to_pylist(), strict=True):
                again[row] = key in taken
                taken.add(key)
            if again.any():
                marked = reject(table, again, Cause.REPEATED_KEY, "an earlier record has this key")
                rejects = pa.concat_tables([rejects, marked.select(schema.REJECTS.names).filter(again)])
                if again.all():
                    continue
                shard = put(store, table.filter(pending(marked)))
        shards.append(shard)

    if not len(rejects):
        return receipt
    copies: Counter[str] = Counter()
    keys = []
    for key in rejects["key"].to_pylist():
        name = key
        while name in taken or (name != key and _among(_hashes(pa.chunked_array([[name]])), ordered)[0]):
            copies[key] += 1
            name = f"{key}~{copies[key] + 1}"
        taken.add(name)
        keys.append(name)
    return replace(receipt, shards=shards, rejects=[put(store, with_column(rejects, "key", pa.array(keys)))])


def _among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return np.searchsorted(ordered, values, "right") > np.searchsorted(ordered, values, "left")

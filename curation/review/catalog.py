"""A finished run in memory, to be looked up by photo, person and label. People who were removed are not in it."""

import math
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import networkx as nx
import numpy as np
import polars as pl

from curation.arrays.grouping import best_of
from curation.review import wording
from curation.runs.results import Results
from curation.runs.run import Run
from curation.schema import Action, Reason

LABEL = ["source", "original_label"]
LOOKALIKES = 6
MIN_RIVAL = 0.01  # a less likely person is not offered for a photo
# Letters that Unicode does not take apart.
PLAIN = {"_": " ", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "ß": "ss", "æ": "ae", "œ": "oe", "þ": "th"}
BLOCK_BYTES = 1 << 23
PEOPLE_ORDERS = ("doubt", "images", "changes")


@dataclass(frozen=True)
class Photo:
    row: int  # in the label map
    source: str
    key: str
    original_label: str
    identity: str | None
    action: str
    reason: str | None
    confidence: float | None

    @property
    def done(self) -> str:
        return wording.done(vars(self))

    @property
    def why(self) -> str:
        return wording.why(vars(self))

    @property
    def sureness(self) -> str:
        if self.reason == Reason.OVERRIDE:
            return "your verdict"
        return "" if self.confidence is None else f"{wording.percent(self.confidence)} sure"


def folded(text: pl.Expr) -> pl.Expr:
    """As a search sees it: without accents, letter case or underscores."""
    return text.str.normalize("NFKD").str.replace_all(r"\p{M}", "").str.to_lowercase().str.replace_many(PLAIN)


def _holds(column: str, text: str) -> pl.Expr:
    return folded(pl.col(column)).str.contains(folded(pl.lit(text)), literal=True)


class Catalog:
    """Photos go by their row in the label map, people by their label's rank, and original labels by `given`."""

    def __init__(self, run: Run) -> None:
        self.run, self.results = run, Results(run)
        self.manifest = run.manifest("ingest")
        rows = self.results.label_map.head(self.manifest.rows)
        self.names = (
            rows.select("source", "key", label="original_label")
            .with_columns(pl.col("source", "label").cast(pl.Categorical))
            .collect(engine="streaming")
        )
        numbers = rows.select(
            (pl.col("label").rank("dense").cast(pl.Int32) - 1).fill_null(-1),  # `merge.previous` may leave gaps
            pl.col("subcenter").fill_null(-1).cast(pl.Int32),
            pl.col("similarity").fill_null(-1),
            "confidence",
            pl.col("action").cast(pl.Enum(Action)),
            pl.col("reason").cast(pl.Enum(Reason)),
            shown=pl.col("quality").is_not_null(),
            is_copy=pl.col("duplicate_of").is_not_null(),
        ).collect(engine="streaming")
        self.fates = numbers.select("action", "reason", "confidence")
        self.person, self.subcenter, self.similarity, self.shown, self.is_copy = (
            numbers[name].to_numpy() for name in ("label", "subcenter", "similarity", "shown", "is_copy")
        )
        self.changed = (numbers["action"] != Action.KEEP).to_numpy() & self.shown
        self.merged = (numbers["action"] == Action.MERGE).to_numpy()
        self.doubt = 1 - numbers["confidence"].fill_null(1).to_numpy()

        labels = self.results.identities.collect().with_row_index("given")
        given = rows.select(LABEL).join(labels.lazy().select(*LABEL, "given"), LABEL, "left", maintain_order="left")
        self.given = given.select(pl.col("given").cast(pl.Int32)).collect(engine="streaming")["given"].to_numpy()
        named = rows.drop_nulls("label").group_by("label").agg(pl.first("identity")).collect(engine="streaming")
        self.identity = named.sort("label")["identity"]
        self.number = {name: number for number, name in enumerate(self.identity)}
        self.main = np.array([self.number.get(name, -1) for name in labels["identity"]], int)
        anchors = labels["subcenter"] if "subcenter" in labels.columns else pl.repeat(-1, len(labels), eager=True)
        self.anchor = anchors.fill_null(-1).to_numpy()
        self.labels = labels.select("given", *LABEL, shown=np.bincount(self.given, self.shown, len(labels)) > 0)
        self.sources = sorted(labels["source"].unique())

    @property
    def title(self) -> str:
        return ", ".join(self.sources[:3]) + f" and {len(self.sources) - 3} more" * (len(self.sources) > 3)

    def _evidence(self, name: str) -> Iterator[np.ndarray]:
        """An array of the evolve stage, a block of rows at a time."""
        with zipfile.ZipFile(self.run.path("evolve") / "evidence.npz") as archive, archive.open(f"{name}.npy") as file:
            np.lib.format.read_magic(file)
            (_, *shape), _, kind = np.lib.format.read_array_header_1_0(file)
            row_bytes = kind.itemsize * math.prod(shape)
            yield np.empty((0, *shape), kind)
            while block := file.read(BLOCK_BYTES // row_bytes * row_bytes):
                yield np.frombuffer(block, kind).reshape(-1, *shape)

    @cached_property
    def _placement(self) -> tuple[np.ndarray, np.ndarray]:
        blocks = [
            (block["subcenter"].copy(), np.where(block["rival_probability"] >= MIN_RIVAL, block["rival"], -1))
            for block in self._evidence("placement")
        ]
        return np.concatenate([group for group, _ in blocks]), np.concatenate([rival for _, rival in blocks])

    @property
    def group(self) -> np.ndarray:
        """For each photo, the sub-center that it stands for in a verdict on groups."""
        return self._placement[0]

    @cached_property
    def _shot(self) -> np.ndarray:
        return np.concatenate([block.astype(np.int32) for block in self._evidence("photo")])

    @cached_property
    def _owner(self) -> np.ndarray:
        """The person of each sub-center that has photos. The last entry is for -1."""
        owner = np.full(max(self.subcenter.max(), self.group.max(), self._placement[1].max()) + 2, -1, np.int32)
        owner[self.subcenter] = self.person
        owner[-1] = -1
        return owner

    @cached_property
    def _centers(self) -> np.ndarray:
        """For each person, the direction of their largest sub-center; zeros if they have none."""
        sizes = np.bincount(self.subcenter + 1, minlength=len(self._owner))[1:]
        largest = best_of(self._owner[:-1], sizes, len(self.identity) + 1)[:-1]  # the last takes those of nobody
        centers, start = np.empty(0), 0
        for block in self._evidence("sums"):
            centers = centers if centers.ndim == 2 else np.zeros((len(largest), block.shape[1]), np.float32)
            people = np.flatnonzero((largest >= start) & (largest < start + len(block)))
            chosen = block[largest[people] - start]
            centers[people] = chosen / np.linalg.norm(chosen, axis=1, keepdims=True).clip(1e-9)
            start += len(block)
        return centers

    def prepare(self) -> None:
        """Read now what the first person's page would wait for."""
        _ = self.people, self._centers

    @cached_property
    def joins(self) -> nx.Graph:
        """The sub-centers that the cleaner joined."""
        return nx.Graph(
            self.results.events.filter(event="merge").select("subcenter", "other_subcenter").collect().rows()
        )

    @cached_property
    def people(self) -> pl.DataFrame:
        """For each person: `images`, `doubt` (how many are expected to be wrong) and `changes` to and from them."""
        count, kept = len(self.identity), self.person >= 0
        home = self.main[self.given]
        left = self.shown & (home >= 0) & (home != self.person)
        totals = {"images": None, "doubt": self.doubt[kept], "changes": self.changed[kept]}
        columns = {name: np.bincount(self.person[kept], weights, count) for name, weights in totals.items()}
        columns["changes"] = columns["changes"].astype(int) + np.bincount(home[left], minlength=count)
        return pl.DataFrame({"identity": self.identity, **columns}).with_row_index("person")

    def photos(self, rows: np.ndarray | list[int]) -> list[Photo]:
        rows = np.asarray(rows, int)
        named = self.names[rows].rename({"label": "original_label"}).hstack(self.fates[rows]).with_columns(row=rows)
        return [Photo(**photo, identity=self.name(self.person[photo["row"]])) for photo in named.to_dicts()]

    def name(self, person: int) -> str | None:
        return self.identity[int(person)] if person >= 0 else None

    def label_name(self, given: int) -> str:
        _, source, label, _ = self.labels.row(int(given))
        return f"{label} ({source})" if len(self.sources) > 1 else label

    def members(self, person: int) -> np.ndarray:
        return np.flatnonzero(self.person == person) if person >= 0 else np.empty(0, int)

    def members_of(self, people: list[int]) -> list[np.ndarray]:
        """In one pass over the photos."""
        wanted = np.zeros(len(self.identity) + 1, bool)
        wanted[people] = True
        rows = np.flatnonzero(wanted[self.person])
        return [rows[self.person[rows] == person] for person in people]

    def called(self, name: str) -> list[int]:
        """The people of that name, as a search sees it."""
        return self.people.filter(folded(pl.col("identity")) == folded(pl.lit(name.strip())))["person"].to_list()

    def person_of(self, target: tuple[str, int]) -> int:
        """The person whom a verdict's label or group stands for now."""
        kind, number = target
        return int(self.main[number] if kind == "label" else self._owner[self.group[number]] if kind == "group" else -1)

    def brought_by(self, given: int, members: np.ndarray) -> np.ndarray:
        """Of a person's photos, those that had this label, or the sub-centers that are mostly those if any are."""
        subcenter, own = np.unique(self.subcenter[members], return_inverse=True)[1], self.given[members] == given
        mostly = (2 * np.bincount(subcenter, own) > np.bincount(subcenter))[subcenter] & (self.subcenter[members] >= 0)
        return members[mostly if mostly.any() else own]

    def side(self, row: int) -> np.ndarray:
        """The photo's person, or the photo alone if it has none."""
        return self.members(self.person[row]) if self.person[row] >= 0 else np.array([row])

    def under(self, given: np.ndarray | list[int]) -> np.ndarray:
        """The photos that had these labels."""
        wanted = np.zeros(len(self.main), bool)
        wanted[given] = True
        rows = np.flatnonzero(wanted[self.given])
        return rows[self.shown[rows]]

    def shot(self, row: int) -> np.ndarray:
        """The photo, with its copies and the frames of its clip under the same label."""
        rows = np.flatnonzero(self._shot == self._shot[row])
        return rows[self.shown[rows]]

    def typical_first(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.lexsort((-self.similarity[rows], self.changed[rows], self.is_copy[rows]))]

    def least_sure_first(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.argsort(-self.doubt[rows], kind="stable")]

    def likely(self, row: int) -> list[int]:
        """The people whom the cleaner thinks the photo may show."""
        return self._owner[[self.group[row], self._placement[1][row]]].tolist()

    def lookalikes(self, person: int) -> list[int]:
        """For someone with no sub-center, those whom their photos may show."""
        if not self._centers[person].any():
            nearest = [other for row in self.members(person)[:LOOKALIKES] for other in self.likely(row)]
        else:
            cosines = self._centers @ self._centers[person]
            best = np.argpartition(-cosines, min(LOOKALIKES, len(cosines) - 1))[: LOOKALIKES + 1]
            nearest = best[np.argsort(-cosines[best])].tolist()
        return [other for other in dict.fromkeys(nearest) if other not in (person, -1)][:LOOKALIKES]

    def search(self, text: str) -> tuple[pl.DataFrame, np.ndarray]:
        """The people whose names hold the text, and the labels that do and are not a person's name."""
        given = self.labels.filter("shown", _holds("original_label", text))["given"].to_numpy()
        people = self.people.filter(_holds("identity", text) | pl.col("person").is_in(self.main[given].tolist()))
        names = self.identity.gather(pl.Series(self.main[given]).replace(-1, None))
        return people, given[self.labels["original_label"].gather(given).ne_missing(names).to_numpy()]

    def search_keys(self, text: str) -> np.ndarray:
        """Only keys with accents are folded, which for all of them would take seconds."""
        keys, wanted = self.names["key"], pl.select(folded(pl.lit(text))).item()
        found = keys.str.contains("(?i)" + pl.escape_regex(wanted).replace(" ", "[ _]")).to_numpy(writable=True)
        accented = keys.str.contains(r"[^\x00-\x7f]").arg_true()
        found[accented] = self.names[accented].select(_holds("key", text)).to_series()
        return np.flatnonzero(found & self.shown)

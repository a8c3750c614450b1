"""A finished run in memory, to be looked up by photo, person and label. People who were removed are not in it."""

from dataclasses import dataclass
from functools import cached_property

import networkx as nx
import numpy as np
import polars as pl

from curation.review import wording
from curation.runs.results import Results
from curation.runs.run import Run
from curation.schema import Action, Reason

LABEL = ["source", "original_label"]
LOOKALIKES = 6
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
    return text.str.normalize("NFKD").str.replace_all(r"\p{M}", "").str.to_lowercase().str.replace_all("_", " ")


class Catalog:
    """Photos go by their row in the label map, people by their new label, and original labels by `given`."""

    def __init__(self, run: Run) -> None:
        self.run, self.results = run, Results(run)
        self.manifest = run.manifest("ingest")
        rows = self.results.label_map.head(self.manifest.rows)
        self.names = rows.select("source", "key", label="original_label").collect()
        numbers = rows.select(
            pl.col("label", "subcenter").fill_null(-1).cast(pl.Int32),
            pl.col("similarity").fill_null(-1),
            "confidence",
            pl.col("action").cast(pl.Enum(Action)),
            pl.col("reason").cast(pl.Enum(Reason)),
            shown=pl.col("quality").is_not_null(),
            is_copy=pl.col("duplicate_of").is_not_null(),
        ).collect()
        self.fates = numbers.select("action", "reason", "confidence")
        self.person, self.subcenter, self.similarity, self.shown, self.is_copy = (
            numbers[name].to_numpy() for name in ("label", "subcenter", "similarity", "shown", "is_copy")
        )
        self.changed = (numbers["action"] != Action.KEEP).to_numpy() & self.shown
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

    def _evidence(self, name: str) -> np.ndarray:
        with np.load(self.run.path("evolve") / "evidence.npz", allow_pickle=False) as file:
            return file[name]

    @cached_property
    def group(self) -> np.ndarray:
        """For each photo, the sub-center that it stands for in a verdict on groups."""
        return self._evidence("placement")["subcenter"].copy()

    @cached_property
    def _shot(self) -> np.ndarray:
        return self._evidence("photo").astype(np.int32)

    @cached_property
    def _centers(self) -> tuple[np.ndarray, np.ndarray]:
        """The sub-centers, at unit length, and the person of each."""
        centers = self._evidence("sums")
        centers /= np.sqrt(np.einsum("ij,ij->i", centers, centers)).clip(1e-9)[:, None]
        person = np.full(len(centers) + 1, -1)
        person[self.subcenter] = self.person
        return centers, person[:-1]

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

    def lookalikes(self, rows: np.ndarray) -> list[int]:
        """The other people whose groups are nearest to those of these photos."""
        centers, person = self._centers
        if not len(groups := self.group[rows][self.group[rows] >= 0]):
            return []
        own, counts = np.unique(groups, return_counts=True)
        nearest = person[np.argsort(-(centers @ (counts.astype(np.float32) @ centers[own])))[: 20 * LOOKALIKES]]
        return [p for p in dict.fromkeys(nearest.tolist()) if p >= 0 and p not in self.person[rows]][:LOOKALIKES]

    def search(self, text: str) -> tuple[pl.DataFrame, np.ndarray, np.ndarray]:
        """The people, the labels that are not a person's name, and the photos whose names hold the text."""
        wanted = pl.select(folded(pl.lit(text.strip()))).item()

        def holds(name: str) -> pl.Expr:
            return folded(pl.col(name)).str.contains(wanted, literal=True)

        given = self.labels.filter("shown", holds("original_label"))["given"].to_numpy()
        people = self.people.filter(holds("identity") | pl.col("person").is_in(self.main[given].tolist()))
        names = self.identity.gather(pl.Series(self.main[given]).replace(-1, None))
        others = given[self.labels["original_label"].gather(given).ne_missing(names).to_numpy()]
        key = pl.col("key")
        plain = key.str.contains_any([wanted, wanted.replace(" ", "_"), text.strip()], ascii_case_insensitive=True)
        keys = self.names.lazy().select(key).with_row_index()
        accented = keys.filter(key.str.len_bytes() != key.str.len_chars()).filter(holds("key"))
        rows = pl.concat([keys.filter(plain), accented]).select(pl.col("index").unique().sort()).collect()["index"]
        return people, others, rows.to_numpy()[self.shown[rows]].astype(int)

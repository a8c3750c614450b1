"""Identity folders, on disk or in an archive: which files are images, and which folder names the person."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from curation.data import splits
from curation.data.files import is_hidden, printable, suffix
from curation.data.images import SUFFIXES, extension
from curation.data.records import Cause, Origin, Record, rejected

# Never opened as images.
NOT_IMAGES = {"txt", "csv", "tsv", "json", "xml", "yaml", "yml", "lock", "md", "html", "py", "npy", "parquet", "mp4"}
NOT_IMAGES |= {"jsonl", "lst"}
MAX_SPLIT_LEVEL = 4


def is_image(name: str) -> bool:
    return suffix(name) in SUFFIXES and not is_hidden(name)


def may_be_image(name: str) -> bool:
    """Scraped files often lack their extension, so in a person's folder the content decides."""
    kind = suffix(name)
    return (kind in SUFFIXES or ("/" in name and kind not in NOT_IMAGES)) and not is_hidden(name)


@dataclass(frozen=True)
class Layout:
    """A label is the path from level `start` to level `depth`; the folders above `start` wrap the whole set.

    The folders at `split_level` are splits, and are counted in neither.
    """

    start: int
    depth: int
    split_level: int | None = None
    split_names: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, images_in: Counter[str], depth: int | None) -> "Layout":
        """From the number of images directly in each folder.

        People are at the first level, unless most images lie deeper and the level's folders are fewer than the
        subfolders that each holds: `africa/NAME` and `asia/NAME`, but not `NAME/VIDEO`.
        """
        split_level, split_names = _find_splits([folder.split("/") for folder in images_in if folder], depth)
        counts: Counter[tuple[str, ...]] = Counter()
        for folder, count in images_in.items():
            if path := _without(folder.split("/") if folder else [], split_level):
                counts[path] += count

        def folders(level: int) -> int:
            return len({path[:level] for path in counts if len(path) >= level})

        def groups_people(level: int) -> bool:
            deeper = sum(count for path, count in counts.items() if len(path) > level)
            return 2 * deeper > sum(counts.values()) and folders(level) ** 2 < max(folders(level + 1), 2)

        chosen = depth - (split_level is not None and split_level < depth) if depth else 1
        while not depth and groups_people(chosen):
            chosen += 1
        return cls(sum(folders(level) == 1 for level in range(1, chosen)), chosen, split_level, split_names)

    @property
    def level(self) -> int:
        """As `ingest.label_depth` counts it."""
        return self.depth + (self.split_level is not None and self.split_level < self.depth)

    @property
    def origin(self) -> Origin:
        change = (
            "Set ingest.label_depth to the folder level that names people, or ingest.label_pattern or ingest.tables."
        )
        return Origin(f"folder level {self.level}", change, "the image is not in a person's folder", is_tree=True)

    def label(self, name: str) -> str:
        return "/".join(_without(name.split("/")[:-1], self.split_level)[self.start : self.depth])

    def split(self, name: str) -> str | None:
        if self.split_level is None or len(folders := name.split("/")[:-1]) <= self.split_level:
            return None
        return printable(self.split_names.get(folders[self.split_level], folders[self.split_level]))

    def record(self, name: str, read: Callable[[], Record]) -> Record:
        key = printable(name)
        content = read() if may_be_image(name) else {}
        if not is_image(name) and not extension(content.get("image", b"")):
            return {"key": key, **rejected(Cause.METADATA)}
        record = {"key": key, "label": self.label(key) or None}
        if self.split_names:
            record[splits.COLUMN] = self.split(name)
        return record | content


def _find_splits(paths: Collection[list[str]], depth: int | None) -> tuple[int | None, dict[str, str]]:
    for level in range(MAX_SPLIT_LEVEL):
        if level + 1 != depth and (found := splits.of_siblings({path[level] for path in paths if len(path) > level})):
            return level, found
    return None, {}


def _without(folders: Sequence[str], level: int | None) -> tuple[str, ...]:
    return tuple(folders) if level is None else (*folders[:level], *folders[level + 1 :])

"""Identity folders, on disk or in an archive: which files are images, and which folder names the person."""

import posixpath
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from curation.data.files import is_hidden, printable, suffix
from curation.data.images import SUFFIXES, extension
from curation.data.records import Cause, Record, rejected
from curation.progress import console

# Never opened, and no part of a source's fingerprint.
NOT_IMAGES = {"txt", "csv", "tsv", "json", "xml", "yaml", "yml", "lock", "md", "html", "py", "npy", "parquet", "mp4"}


def is_image(name: str) -> bool:
    return suffix(name) in SUFFIXES and not is_hidden(name)


def may_be_image(name: str) -> bool:
    """Scraped files often lack their extension, so in a person's folder the content decides."""
    kind = suffix(name)
    return (kind in SUFFIXES or ("/" in name and kind not in NOT_IMAGES)) and not is_hidden(name)


@dataclass(frozen=True)
class Layout:
    """A label is the path from level `start` to level `depth`; the folders above `start` wrap the whole set."""

    start: int
    depth: int

    @classmethod
    def of(cls, name: str, images_in: Counter[str], depth: int | None) -> "Layout":
        """From the number of images directly in each folder.

        People are at the first level, unless most images lie deeper and the level's folders are fewer than the
        subfolders that each holds: `train/NAME` and `test/NAME`, but not `NAME/VIDEO`.
        """
        counts = {tuple(folder.split("/")): count for folder, count in images_in.items() if folder}

        def folders(level: int) -> int:
            return len({path[:level] for path in counts if len(path) >= level})

        def groups_people(level: int) -> bool:
            deeper = sum(count for path, count in counts.items() if len(path) > level)
            return 2 * deeper > sum(counts.values()) and folders(level) ** 2 < max(folders(level + 1), 2)

        chosen = depth or 1
        while not depth and groups_people(chosen):
            chosen += 1
        layout = cls(sum(folders(level) == 1 for level in range(1, chosen)), chosen)
        deepest = max(counts, key=len, default=())
        if not depth and len(deepest) > layout.start + 1:
            example = printable("/".join(deepest))
            console.print(
                f"{name}: the images in {example} get the label {layout.label(example + '/')}. "
                f"If people are not at folder level {chosen}, set ingest.label_depth."
            )
        return layout

    def label(self, name: str) -> str:
        return "/".join(posixpath.dirname(name).split("/")[self.start : self.depth])

    def record(self, name: str, read: Callable[[], Record]) -> Record:
        key = printable(name)
        content = read() if may_be_image(name) else {}
        if not is_image(name) and not extension(content.get("image", b"")):
            return {"key": key, **rejected(Cause.METADATA)}
        if label := self.label(key):
            return {"key": key, "label": label, **content}
        return {"key": key, **rejected(Cause.NO_LABEL, "the image is not in a person's folder")}

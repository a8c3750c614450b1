"""What a reviewer can say."""

from dataclasses import dataclass

from curation.errors import CurationError

# What `a` and `b` name, for each verdict.
VERDICTS = {
    "same": ("label", "label"),
    "different": ("label", "label"),
    "same_image": ("key", "key"),
    "different_image": ("key", "key"),
    "keep": ("key",),
    "drop": ("key",),
    "relabel": ("key", "label"),
    "remove": ("person",),  # a label, or a new name, which stands for one of its images
    "remove_person": ("key",),
}
REMOVALS = ("remove", "remove_person")

Subject = tuple[str, int]  # ("key", image) or ("label", label)


@dataclass(frozen=True)
class Override:
    verdict: str
    subjects: tuple[Subject, ...]
    file: str = "The overrides"
    line: int = 0
    name: str = ""  # of the first subject, as written

    @property
    def a(self) -> int:
        return self.subjects[0][1]

    @property
    def b(self) -> int:
        return self.subjects[1][1] if len(self.subjects) > 1 else -1

    @property
    def removes(self) -> bool:
        return self.verdict in REMOVALS

    def contradicts(self, others: list["Override"]) -> CurationError:
        lines = ", ".join(f"line {other.line} ({other.verdict})" for other in others)
        return CurationError(f"{self.file}, line {self.line}: `{self.verdict}` contradicts {lines or 'itself'}.")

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
    "remove": ("label",),
}

Subject = tuple[str, int]  # ("key", image) or ("label", label)


@dataclass(frozen=True)
class Override:
    verdict: str
    a: int  # an image or a label, by its number
    b: int = -1
    file: str = "The overrides"
    line: int = 0

    @property
    def subjects(self) -> list[Subject]:
        return list(zip(VERDICTS[self.verdict], (self.a, self.b), strict=False))

    def contradicts(self, others: list["Override"]) -> CurationError:
        lines = ", ".join(f"line {other.line} ({other.verdict})" for other in others)
        return CurationError(f"{self.file}, line {self.line}: `{self.verdict}` contradicts {lines or 'itself'}.")

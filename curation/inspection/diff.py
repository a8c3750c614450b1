from curation.review.diff import Diff, diff

__all__ = ["Diff", "diff"]

"""The public name of `Results`."""

from curation.runs.results import Results

__all__ = ["Results"]

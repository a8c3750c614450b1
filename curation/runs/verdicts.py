"""A run's overrides file, as verdicts on its images and labels."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from curation import schema
from curation.cleaning.decide.override_file import Line, read_lines, spellings
from curation.cleaning.decide.verdicts import REMOVALS, VERDICTS, Override, Subject
from curation.data.forgotten import FILE, Forgotten
from curation.errors import CurationError
from curation.progress import console
from curation.runs import records, ties
from curation.runs.names import UNREAD, Names, Unknown
from curation.runs.run import Run


def resolve(
    run: Run, rows: ties.Rows, given: np.ndarray, label_map: Callable[[list[Override]], pl.DataFrame]
) -> list[Override]:
    """`label_map` gives the result under some verdicts. Those about forgotten images and labels have nothing to do."""
    if not (path := run.config.merge.overrides):
        return []
    lines, tied, overrides = read_lines(path), ties.load(path), list[Override]()
    wanted = [line.cells[side] for line in lines for side in "ab"]
    names = Names(rows.images, given, rows.rejects, wanted, lambda: label_map([o for o in overrides if not o.removes]))
    mentions = {(mention.line.number, mention.side): mention for mention in ties.mentions(lines)}
    tied = {mention.id: tied[mention.id] for mention in mentions.values() if mention.id in tied}
    now, found = rows.follow(list(tied.values())), list[tuple[ties.Mention, int]]()
    forgotten, sources = _forgotten(run)

    def is_forgotten(mention: ties.Mention) -> bool:
        if mention.id in tied:
            return tied[mention.id].image in forgotten.hashes
        return not names.has(mention.cell) and _named_in(forgotten, sources, mention.cell)

    def subject(mention: ties.Mention) -> Subject:
        if (tie := tied.get(mention.id)) not in now:
            return mention.find(names)
        if (row := now[tie]) is None:
            raise ValueError(
                f"the image that {mention.cell!r} meant when this was written is no longer in the sources. Take the "
                "line out; if you mean what has that name now, put it back after the next run"
            )
        if (key := rows.images["key"][row]) != tie.key:
            console.print(f"{path}, line {mention.line.number}: the image that had the key {tie.key} now has {key}.")
        return "key", row

    # Removals come last, since a new name is known only once the other verdicts are.
    for line in sorted(lines, key=lambda line: line.verdict in REMOVALS):
        own = [mentions[line.number, side] for side in "ab" if (line.number, side) in mentions]
        try:
            if not _is_well_formed(line, names) or any(map(is_forgotten, own)):
                continue
            subjects = list(map(subject, own))
            unread = any(number == UNREAD for _, number in subjects)
            if unread and line.verdict not in ("drop", *REMOVALS):
                raise ValueError(f"`{line.verdict}` names something that could not be read")
        except ValueError as error:
            erasing = isinstance(error, Unknown) and line.verdict == "remove"
            hint = ". To erase a person, use `curation forget` before you delete their files" * erasing
            raise CurationError(f"{path}, line {line.number}: {error}{hint}.") from error
        found += [(mention, number) for mention, (kind, number) in zip(own, subjects, strict=True) if kind == "key"]
        if not unread:
            overrides.append(Override(line.verdict, tuple(subjects), path, line.number, spellings(line.cells["a"])[-1]))
    ties.save(path, tied | rows.tie(found))
    return sorted(overrides, key=lambda override: override.line)


def _is_well_formed(line: Line, names: Names) -> bool:
    """False for a comment or a title. Raises ValueError for what can only be a faulty verdict."""
    if not line.is_verdict and not (line.is_title and names.has(line.cells["a"])):
        return False
    if line.verdict not in VERDICTS:
        raise ValueError(f"unknown verdict {line.cells['verdict']!r}: use one of {', '.join(VERDICTS)}")
    if len(kinds := VERDICTS[line.verdict]) == 1 and line.cells["b"].strip():
        raise ValueError(f"`{line.verdict}` takes one {kinds[0]}, but column b has {line.cells['b']!r}")
    return True


def _forgotten(run: Run) -> tuple[Forgotten, list[str]]:
    rejects = schema.read_table(run.path("ingest") / "rejects.parquet", ["source"])["source"].unique().to_pylist()
    sources = schema.read_json(run.path("ingest") / "counts.json")["sources"]
    return Forgotten.load(run.forgotten, f"{run.store}/{FILE}"), [*{*rejects, *sources}]


def _named_in(forgotten: Forgotten, sources: list[str], cell: str) -> bool:
    texts = [text for spelt in spellings(cell) for text in (spelt, spelt.rpartition("~")[0])]
    return any(forgotten.has_name(kind, sources, text) for kind in ("key", "label") for text in texts)


def lines_on_the_forgotten(run: Run, lines: list[Line]) -> set[int]:
    """The numbers of the lines that still name someone who was forgotten."""
    forgotten, sources = _forgotten(run)
    cells = ((line.number, line.cells[side]) for line in lines for side in "ab" if forgotten.hashes)
    return {number for number, cell in cells if not cell.strip().isdigit() and _named_in(forgotten, sources, cell)}


def refuse_unapplied(run: Run) -> None:
    """Before labels are handed on: the overrides file has nothing that the run has not applied."""
    if not (path := run.config.merge.overrides) or not (file := Path(path).expanduser()).is_file():
        return
    if record := records.read(run.summary):
        applied = record.files.get("merge.overrides") == records.digest(file)
    else:  # release 0.1.0 kept only the number of verdicts, without those on unreadable records
        unread = set(schema.read_table(run.path("ingest") / "rejects.parquet")["key"].to_pylist())
        count = sum(line.is_verdict and line.cells["a"].strip() not in unread for line in read_lines(file))
        applied = count == schema.read_json(run.summary)["overrides"]
    if not applied:
        raise CurationError(f"{path} has changed since {run.out} was cleaned, and has not been applied: {run.again}.")


def remembered(out: Path) -> str | None:
    """The overrides file of the run in `out`, if it removes someone: a rerun that names none must not undo that."""
    try:
        last = Run.open(out)
    except CurationError:
        return None
    if not (path := last.config.merge.overrides):
        return None
    if Path(path).is_file():
        return path if any(line.verdict in REMOVALS for line in read_lines(path)) else None
    if last.summary.exists() and schema.Reason.REMOVED in schema.read_json(last.summary)["reasons"]:
        raise CurationError(
            f"The run in {out} removed people through {path}, which is gone. Name the file with --overrides, or let "
            "them back in with --set merge.overrides=null."
        )
    return None

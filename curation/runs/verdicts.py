"""A run's overrides file, as verdicts on its images and labels."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from curation import schema, storage
from curation.cleaning.decide.override_file import HEADER, Line, read_lines, spellings
from curation.cleaning.decide.verdicts import REMOVALS, VERDICTS, Override, Subject
from curation.config import absolute
from curation.errors import CurationError
from curation.progress import console
from curation.runs import draft, records, ties
from curation.runs.names import UNREAD, Names, Unknown
from curation.runs.run import OVERRIDES, PARAMS, SETTINGS_FILE, Run


def resolve(
    run: Run,
    path: str,
    lines: list[Line],
    rows: ties.Rows,
    given: np.ndarray,
    label_map: Callable[[list[Override]], pl.DataFrame],
) -> list[Override]:
    """`label_map` gives the result under some verdicts. Those about forgotten images and labels have nothing to do."""
    tied, overrides = ties.load(path), list[Override]()
    wanted = [line.cells[side] for line in lines for side in "ab"]
    names = Names(
        rows.images, given, rows.rejects, wanted, lambda: label_map([o for o in overrides if not o.removes]), run
    )
    mentions = {(mention.line.number, mention.side): mention for mention in ties.mentions(lines)}
    tied, forgotten = ties.standing(tied, mentions.values()), run.all_forgotten().hashes
    now = rows.follow([tie for tie in tied.values() if tie.key and tie.image not in forgotten])
    found = list[tuple[ties.Mention, int]]()

    def is_forgotten(mention: ties.Mention) -> bool:
        return any(tied.get(mention.id + end, ties.Tie()).image in forgotten for end in ("", ties.FORGOTTEN))

    def subject(mention: ties.Mention) -> Subject:
        if not (tie := tied.get(mention.id, ties.Tie())).key or (tie not in now and rows.are_in_place(tie)):
            meant = mention.find(names, source := tie.source if tie.source in rows.sources else "")
            tied.update(mention.tie_to_source(names, source))
            return meant
        if (row := now.get(tie)) is None:
            raise ValueError(
                f"the image that {mention.cell!r} meant when this was written cannot be found in the sources. Take "
                "the line out; if you mean what has that name now, put it back after the next run"
            )
        if (key := rows.images["key"][row]) != tie.key:
            console.print(f"{path}, line {mention.line.number}: the image that had the key {tie.key} now has {key}.")
        return "group" if mention.kind == "group" else "key", row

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
        found += [
            (mention, number) for mention, (kind, number) in zip(own, subjects, strict=True) if kind in ties.OF_IMAGES
        ]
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
    if line.is_title:
        raise ValueError("it looks like a verdict, but its cells are not separated as the header's are")
    if len(kinds := VERDICTS[line.verdict]) == 1 and line.cells["b"].strip():
        raise ValueError(f"`{line.verdict}` takes one {kinds[0]}, but column b has {line.cells['b']!r}")
    return True


def refuse_unapplied(run: Run) -> None:
    """Before labels are handed on: the overrides file has nothing that the run has not applied."""
    if not (path := run.config.merge.overrides) or not (file := Path(path).expanduser()).is_file():
        return
    if record := records.read(run.summary):
        applied = record.files.get("merge.overrides") == records.digest(file)
    else:  # release 0.1.0 kept only the number of verdicts, without those on unreadable records
        unread, lines = set(schema.read_table(run.rejects)["key"].to_pylist()), read_lines(file)
        count = sum(line.is_verdict and line.cells["a"].strip() not in unread for line in lines)
        removed = [line.cells["a"].strip() for line in lines if line.verdict == "remove"]
        labels = pl.DataFrame(schema.read_table(run.identities)).filter(pl.col("original_label").is_in(removed))
        applied = count == schema.read_json(run.summary)["overrides"] and (labels["drop"] == labels["images"]).all()
    if not applied:
        raise CurationError(f"{path} has changed since {run.out} was cleaned, and has not been applied: {run.again}.")


def adopt(run: Run, file: Path) -> Run:
    """Make `file` the run's overrides. If it is new, it starts as a copy of those that the run had."""
    earlier = run.config.merge.overrides
    if run.project and (not earlier or file.resolve() != Path(earlier).resolve()):
        raise CurationError(f"`dvc repro` would not read {file}: name the file that merge.overrides has in {PARAMS}.")
    adopted = replace(run, config=replace(run.config, merge=replace(run.config.merge, overrides=str(absolute(file)))))
    if not file.exists():
        storage.rewrite(file, Path(earlier).read_bytes() if earlier and Path(earlier).exists() else HEADER.encode())
        ties.save(str(file), ties.load(earlier) if earlier else {})
    if adopted != run and not run.project:
        with draft.publishing(run, [SETTINGS_FILE]):
            adopted.drafting(SETTINGS_FILE).save()
    return adopted


def remembered(out: Path) -> str | None:
    """The overrides file of the run in `out`, if it lies there or removes someone: a rerun must not undo that."""
    try:
        last = Run.open(out)
    except CurationError:
        return None
    if not (path := last.config.merge.overrides):
        return None
    if Path(path).is_file():
        removes = any(line.verdict in REMOVALS for line in read_lines(path))
        return path if removes or Path(path) == absolute(last.out / OVERRIDES) else None
    if last.summary.exists() and schema.Reason.REMOVED in schema.read_json(last.summary)["reasons"]:
        raise CurationError(
            f"The run in {out} removed people through {path}, which is gone. Name the file with --overrides, or let "
            "them back in with --set merge.overrides=null."
        )
    return None

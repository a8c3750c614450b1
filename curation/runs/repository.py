"""What a DVC project's repository knows beyond its working folder: other commits, and whose experiment this is."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

CACHE = ".dvc/cache"
EXPERIMENTS = (".dvc", "tmp", "exps")  # under which `dvc exp run --temp` and `--queue` copy the project


def home(project: Path) -> Path:
    """The project of which this one is an experiment's copy, or else itself."""
    inside = next((folder for folder in project.parents if folder.parts[-3:] == EXPERIMENTS), None)
    if inside is None:
        return project
    copy = next(folder for folder in (project, *project.parents) if (folder / ".git").exists())
    return inside.parents[2] / project.relative_to(copy)


def locked(project: Path, stage: str, path: str) -> str | None:
    """The MD5 that dvc.lock has for a file that this stage reads or writes."""
    lock = YAML(typ="safe").load(file.read_bytes()) if (file := project / "dvc.lock").exists() else None
    entry = (lock or {}).get("stages", {}).get(stage, {})
    return next((f.get("md5") for f in (*entry.get("deps", ()), *entry.get("outs", ())) if f["path"] == path), None)


def md5(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def is_cached(project: Path, md5: str) -> bool:
    """Whether this machine has made or pulled the file."""
    from dvc.repo import Repo

    with Repo(str(project)) as dvc:
        return bool(dvc.cache.local.exists(md5))


def versions(project: Path, name: str, *, history: bool) -> Iterator[tuple[str, bytes]]:
    """Each content that a file has at the tip of a branch, with a commit that has it.

    With `history`, in every commit, those of tags and experiments too.
    """
    from dulwich.errors import NotGitRepository
    from dulwich.objects import Commit
    from dulwich.repo import Repo

    try:
        git = Repo.discover(str(project := project.resolve()))
    except NotGitRepository:
        return
    with git:
        path, seen = os.fsencode((project / name).relative_to(git.path).as_posix()), set()
        refs = (ref for ref in git.get_refs() if history or ref.startswith((b"refs/heads/", b"refs/remotes/")))
        commits: Any = [tip for ref in refs if isinstance(tip := git[git.get_peeled(ref)], Commit)]
        if history and commits:
            commits = (entry.commit for entry in git.get_walker([commit.id for commit in commits]))
        for commit in commits:
            with suppress(KeyError):  # it has no such file
                tree: Any = git[commit.tree]
                if (blob := tree.lookup_path(git.__getitem__, path)[1]) not in seen:
                    seen.add(blob)
                    yield commit.id.decode(), git[blob].as_raw_string()

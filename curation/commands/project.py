"""Start a DVC project, and run its stages."""

import io
import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from ruamel.yaml import YAML, CommentedMap, RoundTripRepresenter, SafeRepresenter

from curation import config, storage
from curation.cleaning.decide import override_file
from curation.data import sources
from curation.data.tree import is_image
from curation.errors import CurationError
from curation.progress import console
from curation.runs import private, repository
from curation.runs.run import PARAMS, PROJECT_OUTPUTS, SHARDS, Run
from curation.stages import fingerprint, pipeline, sequence, table

PUSH_SENDS_FACES = (
    "`dvc push` will send faces to your DVC remote: the report and, unless runtime.store is a URL, every image and its "
    "embedding. Use a remote that only your team can read."
)
TEMPLATES = Path(__file__).parents[1] / "templates"


def read_preset(name: str) -> dict[str, Any]:
    """A preset's settings, by dotted name."""
    presets = {path.stem: path for path in (TEMPLATES / "configs").glob("*.yaml") if path.name != PARAMS}
    if name not in presets:
        raise CurationError(f"There is no preset {name!r}: choose from {', '.join(sorted(presets))}.")
    return config.dotted(config.read_yaml(presets[name]))


def load_config(folder: Path) -> config.Config:
    return config.validate(config.read_yaml(folder / PARAMS), str(folder / PARAMS))


def _from_project(name: str, folder: Path) -> str:
    """A path as the project will see it: relative if it was, or lies inside, so that the project can be moved."""
    if (path := config.absolute(name)).is_relative_to(folder):
        return path.relative_to(folder).as_posix()
    if name.startswith("~"):
        return name
    return str(path) if Path(name).is_absolute() else Path(os.path.relpath(path, folder.resolve())).as_posix()


def _keep_out_of_git(run: Run, folder: Path) -> None:
    """Every source inside the project, the photos there that a source names, and what is made of them."""
    settings = run.config
    places = [name for name in (*settings.sources, settings.runtime.store, settings.evaluate.images) if name]
    if (pairs := settings.evaluate.pairs) and (pairs.lower().endswith(".bin") or Path(pairs).is_dir()):
        places.append(pairs)
    paths = [config.absolute(place) for place in places if "://" not in place]
    faces = [private.pattern(path.relative_to(folder).as_posix()) for path in paths if folder in path.parents]
    at_hand = not sources.are_absent(settings.sources)
    for source, found in sources.recognise(settings.sources, (run.out, run.store)) if at_hand else ():
        if source.is_local and (source.members or Path(source.folder) == folder):
            faces += _patterns((source.path(file.name) for file in found.files(source, settings.ingest)), folder)
    private.ignore(folder / ".gitignore", [private.pattern(PROJECT_OUTPUTS), *faces])
    private.ignore(folder / ".dvcignore", [private.pattern(f"{PROJECT_OUTPUTS}/store"), *faces])


def _patterns(files: Iterable[str], project: Path) -> list[str]:
    """One for each top folder of the project and image type, or for the file itself if its name shows no type."""
    patterns, prefix = set(), f"{project.as_posix()}/"
    for name in (path.removeprefix(prefix) for path in map(posixpath.normpath, files) if path.startswith(prefix)):
        top, slash, _ = name.partition("/")
        folder = f"{private.pattern(top)}/**" if slash else ""
        patterns.add(f"{folder}/*.{name.rpartition('.')[2]}" if is_image(name) else private.pattern(name))
    return sorted(patterns)


def run_stage(name: str) -> Run:
    """One step of `dvc repro`, in the project that is the working folder."""
    if name not in (names := [fingerprint.NAME, *table.STAGES, SHARDS]):
        raise CurationError(f"There is no stage {name!r}: choose from {', '.join(names)}.")
    run = Run.in_project(load_config(Path()), Path(PROJECT_OUTPUTS))
    if name == fingerprint.NAME:
        _keep_out_of_git(run, Path.cwd())
        sequence.start_repro(run)
    elif name == SHARDS:
        sequence.track_shards(run)
    else:
        sequence.run_stages(run, name)
    return run


def _start_dvc(folder: Path, shared: bool) -> None:
    """Through DVC's library, which unlike its command line reports nothing, and with all reporting turned off."""
    from dvc.repo import Repo
    from scmrepo.git import Git

    if not (folder / ".git").exists():
        Git.init(str(folder)).close()
    dvc = Repo(str(folder)) if (folder / ".dvc").exists() else Repo.init(str(folder))
    with dvc, dvc.config.edit() as settings:
        settings["core"].update(analytics=False, check_update=False)
        settings["cache"].setdefault("type", "hardlink,copy")  # one file serves the store, the outputs and the cache
    (cache := folder / repository.CACHE).mkdir(exist_ok=True)
    private.restrict(cache, shared)


def _spell_out(section: CommentedMap, defaults: Mapping[str, Any]) -> None:
    """`dvc exp run -S` changes only what params.yaml has."""
    section.fa.set_block_style()
    for name, value in defaults.items():
        if isinstance(value, dict):
            if not isinstance(section.get(name), CommentedMap):
                section[name] = CommentedMap(section.get(name) or {})
            _spell_out(section[name], value)
        elif name not in section:
            section[name] = list(value) if isinstance(value, tuple) else value


class _Nulls(RoundTripRepresenter):
    """Writes `null`, as the comments do, in place of nothing."""


_Nulls.add_representer(type(None), SafeRepresenter.represent_none)


def _write(folder: Path, params: dict[str, Any], earlier: Mapping[str, Any] | None = None) -> None:
    _spell_out(cast(CommentedMap, params), asdict(config.validate(params)))
    yaml = YAML()
    yaml.Representer, yaml.width = _Nulls, 1000
    yaml.indent(sequence=4, offset=2)
    yaml.dump(params, text := io.StringIO())
    # The blank line that ended a section now lies before the settings that were added to it.
    spaced = re.sub(r"(?m)^( .*\n)(?=\w)", r"\1\n", re.sub(r"\n+(?= )", "\n", text.getvalue()))
    storage.rewrite(folder / PARAMS, spaced.encode())
    storage.rewrite(folder / "dvc.yaml", pipeline.text(earlier).encode())


def create(folder: Path, values: Mapping[str, Any]) -> None:
    """Write the pipeline, with `values` (by dotted name) in its params.yaml."""
    folder = config.absolute(folder)
    if taken := [name for name in ("dvc.yaml", PARAMS, PROJECT_OUTPUTS) if (folder / name).exists()]:
        raise CurationError(f"{folder} already has {taken[0]}: choose another folder.")
    params = config.read_yaml(TEMPLATES / "configs" / PARAMS)
    given = config.validate(config.assign({}, values))
    moved = config.relocated(given, lambda name: _from_project(name, folder))
    # `--set` gives text; the file gets the numbers and booleans that it stands for.
    typed = {name: config.lookup(moved, name) for name in values}
    config.assign(params, {name: list(value) if isinstance(value, tuple) else value for name, value in typed.items()})
    checked = config.validate(params)

    folder.mkdir(parents=True, exist_ok=True)
    _start_dvc(folder, checked.runtime.shared)
    _keep_out_of_git(Run(given, folder / PROJECT_OUTPUTS), folder)
    if checked.merge.overrides and not (overrides := folder / checked.merge.overrides).exists():
        storage.write_text(overrides, override_file.HEADER)
    _write(folder, params)
    console.print(PUSH_SENDS_FACES)


def upgrade(folder: Path) -> None:
    """Give a project this release's pipeline. Its settings, and any stages of the user's own, stay."""
    if not (project := Run.open(folder).project):
        raise CurationError(f"{folder} is not a DVC project, and needs no upgrade.")
    params = config.read_yaml(project / PARAMS)
    _start_dvc(project, config.validate(params).runtime.shared)
    _write(project, params, config.read_yaml(project / "dvc.yaml"))
    console.print(PUSH_SENDS_FACES)

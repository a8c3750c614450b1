"""Start a DVC project."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from curation import config, storage
from curation.errors import CurationError
from curation.runs.run import PROJECT_OUTPUTS

TEMPLATES = Path(__file__).parents[1] / "templates"
PARAMS = "params.yaml"
NO_OVERRIDES = "verdict,a,b\n"


def read_preset(name: str) -> dict[str, Any]:
    """A preset's settings, by dotted name."""
    presets = {path.stem: path for path in (TEMPLATES / "configs").glob("*.yaml") if path.name != PARAMS}
    if name not in presets:
        raise CurationError(f"There is no preset {name!r}: choose from {', '.join(sorted(presets))}.")
    return _dotted(config.read_yaml(presets[name]))


def _dotted(content: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in content.items():
        values |= _dotted(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return values


def load_config(folder: Path) -> config.Config:
    return config.validate(config.read_yaml(folder / PARAMS), str(folder / PARAMS))


def _from_project(name: str, folder: Path) -> str:
    """A path as the project will see it: relative if it lies inside, so that the project can be moved."""
    path = config.absolute(name)
    return path.relative_to(folder).as_posix() if path.is_relative_to(folder) else str(path)


def _ignore(file: Path, names: list[str]) -> None:
    patterns = "".join("/" + re.sub(r"([][*?\\ ])", r"\\\1", name) + "\n" for name in names)
    storage.write_text(file, (file.read_text().rstrip("\n") + "\n" if file.exists() else "") + patterns)


def _start_dvc(folder: Path) -> None:
    """Through DVC's library, which unlike its command line reports nothing, and with all reporting turned off."""
    from dvc.repo import Repo
    from scmrepo.git import Git

    if not (folder / ".git").exists():
        Git.init(str(folder)).close()
    repository = Repo(str(folder)) if (folder / ".dvc").exists() else Repo.init(str(folder))
    with repository, repository.config.edit() as settings:
        settings["core"].update(analytics=False, check_update=False)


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
    _start_dvc(folder)
    locations = (*checked.sources, checked.runtime.store, checked.evaluate.images)
    faces = [name for name in locations if name and "://" not in name and not Path(name).is_absolute()]
    _ignore(folder / ".gitignore", [PROJECT_OUTPUTS, *faces])
    _ignore(folder / ".dvcignore", [f"{PROJECT_OUTPUTS}/store", *faces])
    if checked.merge.overrides and not (overrides := folder / checked.merge.overrides).exists():
        storage.write_text(overrides, NO_OVERRIDES)
    YAML().dump(params, text := io.StringIO())
    storage.write_text(folder / PARAMS, text.getvalue())
    storage.copy(TEMPLATES / "dvc.yaml", folder / "dvc.yaml")

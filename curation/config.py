"""The one validated configuration: `params.yaml`, then `--set`, over the defaults."""

import dataclasses
import difflib
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from ruamel.yaml import YAML, YAMLError

from curation.cleaning.settings import EvolveSettings, MergeSettings
from curation.data.settings import IngestSettings
from curation.errors import CurationError
from curation.evaluation.settings import EvaluateSettings
from curation.models import catalogue
from curation.models.settings import ExtractSettings
from curation.training.settings import TeacherSettings, TrainSettings

MAX_CARDS = 300


@dataclass(frozen=True)
class ReportSettings:
    images: bool = True  # false leaves the faces out
    cards: int = 100  # the most that one gallery shows; pictures lose detail as they grow in number

    def __post_init__(self) -> None:
        if not 1 <= self.cards <= MAX_CARDS:
            raise ValueError(f"cards must be from 1 to {MAX_CARDS}")


@dataclass(frozen=True)
class RuntimeSettings:
    """Where the work runs. Nothing here invalidates a stage."""

    store: str | None = None  # a folder or an fsspec URL; by default `store` in the output folder
    address: str | None = None  # a Ray cluster to join; by default Ray starts embedded
    ray: Literal["auto", "always", "never"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    cpus: int | None = None  # cores to use on this machine; by default all
    workers: int | None = None  # Ray actors or training workers; by default what the hardware suits
    shared: bool = False  # true lets others read the outputs, the store and exports, as far as the umask does

    def __post_init__(self) -> None:
        if any(count is not None and count < 1 for count in (self.cpus, self.workers)):
            raise ValueError("cpus and workers must be at least 1")
        if self.address and self.ray == "never":
            raise ValueError("address names a Ray cluster, but ray is 'never'")
        if self.address and self.address.startswith("ray://"):
            raise ValueError("Ray Data does not work through ray:// addresses: run on a node, with address 'auto'")


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True))
@dataclass(frozen=True)
class Config:
    sources: tuple[str, ...] = ()
    ingest: IngestSettings = dataclasses.field(default_factory=IngestSettings)
    teacher: TeacherSettings = dataclasses.field(default_factory=TeacherSettings)
    extract: ExtractSettings = dataclasses.field(default_factory=ExtractSettings)
    evolve: EvolveSettings = dataclasses.field(default_factory=EvolveSettings)
    merge: MergeSettings = dataclasses.field(default_factory=MergeSettings)
    report: ReportSettings = dataclasses.field(default_factory=ReportSettings)
    retrain: TrainSettings = dataclasses.field(default_factory=TrainSettings)
    evaluate: EvaluateSettings = dataclasses.field(default_factory=EvaluateSettings)
    runtime: RuntimeSettings = dataclasses.field(default_factory=RuntimeSettings)


LAST_RUN = "last"  # as merge.previous: the label map that the run replaces
MODEL_SETTINGS = ("teacher.model", "teacher.start_from", "retrain.start_from")
PATH_SETTINGS = (
    *MODEL_SETTINGS,
    "ingest.detector",
    "ingest.image_root",
    "ingest.tables",
    "merge.overrides",
    "merge.previous",
    "evaluate.pairs",
    "evaluate.images",
    "runtime.store",
)


def absolute(name: str | Path) -> Path:
    """Without `~` and `..`. A symbolic link keeps its own name."""
    return Path(os.path.normpath(Path(name).expanduser().absolute()))


def _is_a_word(config: Config, setting: str) -> bool:
    """Whether the setting holds a teacher's name, or `last`, in place of a path."""
    if setting == "merge.previous":
        return config.merge.previous == LAST_RUN
    return setting in MODEL_SETTINGS and catalogue.named(lookup(config, setting) or "") is not None


def relocated(config: Config, move: Callable[[str], str]) -> Config:
    """With `move` applied to each local path."""

    def moved(name: Any) -> Any:
        if isinstance(name, tuple):
            return list(map(moved, name))
        return move(name) if name and "://" not in name else name

    paths = {name: moved(lookup(config, name)) for name in PATH_SETTINGS if not _is_a_word(config, name)}
    return validate(assign(dataclasses.asdict(config), {**paths, "sources": moved(config.sources)}))


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's mapping, with its comments attached so that it can be written back."""
    try:
        content = YAML().load(path)
    except (OSError, YAMLError) as error:
        raise CurationError(f"Cannot read {path}: {error}") from error
    if not isinstance(content, dict | None):
        raise CurationError(f"{path} must hold `section:` headings with settings under them.")
    return content or {}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`section.name=value` texts as {dotted name: value}. `null` and `[lists]` are YAML; the rest stays text."""
    values = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise CurationError(f"--set {assignment}: expected section.name=value.")
        try:
            values[name] = YAML(typ="safe").load(text) if text in ("", "null") or text[:1] + text[-1:] == "[]" else text
        except YAMLError as error:
            raise CurationError(f"--set {assignment}: {error}") from error
    return values


def assign(content: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Write {dotted name: value} into nested `content`, and return it."""
    for name, value in values.items():
        *sections, last = name.split(".")
        target = content
        for section in sections:
            if not isinstance(target.get(section), dict):
                target[section] = {}
            target = target[section]
        target[last] = value
    return content


def dotted(content: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings as {dotted name: value}."""
    values: dict[str, Any] = {}
    for name, value in content.items():
        values |= dotted(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return values


def lookup(config: Config, name: str) -> Any:
    return functools.reduce(getattr, name.split("."), config)


def validate(content: Mapping[str, Any], origin: str = "The settings") -> Config:
    sections = {name: section for name, section in content.items() if section is not None}
    if isinstance(sections.get("sources"), str):
        sections["sources"] = [sections["sources"]]
    try:
        return TypeAdapter(Config).validate_python(_lower_choices(sections, Config))
    except ValidationError as error:
        raise CurationError(f"{origin}: " + "; ".join(map(_explain, error.errors()))) from error


def _lower_choices(value: Any, kind: Any) -> Any:
    """The papers write ESL and AdaFace, and so will users."""
    if dataclasses.is_dataclass(kind) and isinstance(value, Mapping):
        kinds = get_type_hints(kind)
        return {name: _lower_choices(item, kinds.get(name)) for name, item in value.items()}
    if kind == tuple[str, ...] | None and isinstance(value, str):  # a list may be written a,b
        return [item.strip() for item in value.split(",")]
    return value.lower() if get_origin(kind) is Literal and isinstance(value, str) else value


def _names(settings: Any, prefix: str = "") -> Iterable[str]:
    for name, kind in get_type_hints(settings).items():
        yield prefix + name
        if dataclasses.is_dataclass(kind):
            yield from _names(kind, f"{prefix}{name}.")


def _explain(problem: Any) -> str:
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] == "unexpected_keyword_argument":
        close = difflib.get_close_matches(name.lower(), list(_names(Config)), n=1)
        return f"unknown setting {name}" + (f" (did you mean {close[0]}?)" if close else "")
    if problem["type"] == "value_error":
        return f"{name}: {problem['ctx']['error']}"
    return f"{name} is {problem['input']!r}: {problem['msg']}"

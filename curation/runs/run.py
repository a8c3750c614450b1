"""A run: its configuration, where its outputs lie, and whether they belong together."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from curation import schema
from curation.config import Config, absolute, assign, read_yaml, relocated, validate
from curation.data.forgotten import FILE as FORGOTTEN
from curation.data.forgotten import Forgotten
from curation.data.shards import Manifest
from curation.errors import CurationError
from curation.runs import private, records, repository

PROJECT_OUTPUTS, PARAMS = "outputs", "params.yaml"  # the output folder of a DVC project, and its settings
SETTINGS_FILE, MANIFEST_FILE, DRAFT = "curation.json", "manifest.json", ".curation.draft"
SHARDS = "shards"  # in a project's outputs: links to those in the store that this version needs, for DVC to push
ORIGINS_FILE = "labels.json"  # in the folder of ingest: where the labels of each source came from
LABEL_MAP, EVENTS, IDENTITIES, REVIEW = (f"{name}.parquet" for name in ("label_map", "events", "identities", "review"))
OVERRIDES = "overrides.csv"  # where `review` writes, for a run that names no file
LEAKAGE = "leakage.parquet"  # what `curation leakage` last found
SUMMARY, REPORT, IN_MEMORY, EMBEDDINGS = "summary.json", "report.html", "in_memory", "embeddings.parquet"


@dataclass(frozen=True)
class Run:
    config: Config
    out: Path
    drafted: frozenset[str] = frozenset()  # the outputs that are being made, and lie in the draft until all are done

    @property
    def store(self) -> str:
        url = self.config.runtime.store or str(self.out / "store")
        return url.rstrip("/") if "://" in url else str(absolute(url))

    @property
    def project(self) -> Path | None:
        """The DVC project whose outputs these are."""
        folder = absolute(self.out)
        is_project = folder.name == PROJECT_OUTPUTS and (folder.parent / "dvc.yaml").is_file()
        # A pipeline of the user's own may call `curation clean --out outputs`.
        return folder.parent if is_project and b"curation stage" in (folder.parent / "dvc.yaml").read_bytes() else None

    @property
    def again(self) -> str:
        """How the user brings the run up to date."""
        return "run `dvc repro`" if self.project else "run `curation clean` again"

    def drafting(self, *outputs: str) -> "Run":
        return replace(self, drafted=self.drafted | {*outputs})

    def path(self, output: str) -> Path:
        """A file, or a stage's own folder."""
        return self.out / DRAFT / output if output in self.drafted else self.out / output

    def stored(self, stage: str) -> Manifest:
        """As `ingest` or `extract` left it, whether or not its shards are still in the store."""
        return Manifest.load(self.path(stage) / MANIFEST_FILE, self.store)

    def manifest(self, stage: str) -> Manifest:
        """The same, only to be read: if the store lacks shards, those that `dvc pull` brought will do."""
        pulled = replace(stored := self.stored(stage), store=str(absolute(self.out / SHARDS)))
        has_all = all(Path(location).is_file() for location in pulled.locations)
        return pulled if has_all and not stored.is_whole() else stored

    @property
    def label_map(self) -> Path:
        return self.path(LABEL_MAP)

    @property
    def events(self) -> Path:
        return self.path(EVENTS)

    @property
    def identities(self) -> Path:
        return self.path(IDENTITIES)

    @property
    def review(self) -> Path:
        return self.path(REVIEW)

    @property
    def summary(self) -> Path:
        return self.path(SUMMARY)

    @property
    def report(self) -> Path:
        return self.path(REPORT)

    @property
    def rejects(self) -> Path:
        return self.path("ingest") / "rejects.parquet"

    @property
    def forgotten(self) -> Path:
        """The hashes of the people whom `forget` took out. A project keeps them in git."""
        return (self.project or self.out) / FORGOTTEN

    def all_forgotten(self) -> Forgotten:
        """With those whom another run of the same store has forgotten, or any branch: a checkout brings nobody back."""
        branches = repository.versions(self.project, FORGOTTEN, history=False) if self.project else ()
        committed = Forgotten.parse((f"{FORGOTTEN} of commit {commit[:7]}", content) for commit, content in branches)
        return Forgotten.load(self.forgotten, f"{self.store}/{FORGOTTEN}") | committed

    def check(self, output: str = SUMMARY) -> None:
        """Refuse an output unless all that it was made with and from, back to ingest, is as it was then."""
        if not (path := self.path(output)).exists():
            pull = ", or `dvc pull` if it was pushed" if self.project else ""
            raise CurationError(f"{path} is missing, so the run is not whole: {self.again}{pull}.")
        if (record := records.read(path)) is None:
            if records.read(self.path("ingest")):
                raise CurationError(f"{path} is left from an earlier run, so this one is not whole: {self.again}.")
            return
        for name, expected in (record.outputs | record.inputs).items():
            if records.digest(self.path(name)) not in (expected, None):
                raise CurationError(
                    f"{self.path(name)} has changed since {path} was made, so the run is not whole: {self.again}."
                )
        for name in record.inputs:
            if self.path(name).is_dir():
                self.check(name)

    def save(self) -> None:
        """With absolute paths, so that the run can be opened from any folder. A project has params.yaml instead."""
        if not self.project:
            settings = asdict(relocated(self.config, lambda name: str(absolute(name))))
            schema.write_json(self.path(SETTINGS_FILE), settings | {"out": str(absolute(self.out))})

    @classmethod
    def in_project(cls, config: Config, out: Path) -> "Run":
        """Its paths start at the project. An experiment's copy borrows what git and DVC do not track."""
        home = repository.home(project := absolute(out).parent.resolve())

        def found(name: str) -> str:
            path = absolute(project / Path(name).expanduser())
            is_own = path.exists() and name not in (*config.sources, config.runtime.store)
            return str(path if is_own else absolute(home / Path(name).expanduser()))

        if home != project and config.runtime.store is None:
            config = replace(config, runtime=replace(config.runtime, store=f"{PROJECT_OUTPUTS}/store"))
        for folder in () if config.runtime.shared else (out, home / repository.CACHE):
            with suppress(OSError):  # in a clone DVC makes them, open to all
                private.restrict(folder, shared=False)
        return cls(relocated(config, found), out)

    @classmethod
    def find(cls, folder: Path) -> "Run | None":
        """The run in an output folder or a DVC project, with the settings that its outputs were made under."""
        for out in (folder.expanduser(), folder.expanduser() / PROJECT_OUTPUTS):
            if project := cls(Config(), out).project:
                settings, was = read_yaml(path := project / PARAMS), out
            elif (path := out / SETTINGS_FILE).is_file():
                was = Path((settings := schema.read_json(path)).pop("out", out))
            else:
                continue
            for output in (*sorted(file.parent for file in out.glob(f"*/{records.FILE}")), out / SUMMARY):
                if record := records.read(output):
                    assign(settings, record.settings)
            config = validate(settings, str(path))
            return cls.in_project(config, out) if project else cls(relocated(config, partial(_moved, was, out)), out)
        return None

    @classmethod
    def open(cls, folder: Path) -> "Run":
        if run := cls.find(folder):
            return run
        raise CurationError(f"{folder} holds no run: name the --out folder of `curation clean`, or a DVC project.")

    @contextmanager
    def whole(self) -> Iterator["Run"]:
        """For a reader: the run is whole, and is not replaced while the block reads it."""
        self.check()
        before = records.digest(self.summary)
        yield self
        if records.digest(self.summary) != before:
            raise CurationError(f"{self.out} was made anew while it was being read: try again.")
        self.check()


def _moved(was: Path, out: Path, name: str) -> str:
    """The paths of a run that was moved from `was` may have moved with it."""
    moved = absolute(out / os.path.relpath(name, was))
    return str(moved) if was != absolute(out) and moved.exists() and not Path(name).exists() else name

"""A run: its configuration, and where each stage's outputs lie."""

from dataclasses import asdict, dataclass
from pathlib import Path

from curation import schema
from curation.config import Config, absolute, relocated, validate
from curation.data.shards import Manifest
from curation.errors import CurationError

PROJECT_OUTPUTS = "outputs"  # the output folder of a DVC project
SETTINGS_FILE, MANIFEST_FILE = "curation.json", "manifest.json"
RESULT_FILES = {
    **{name: f"{name}.parquet" for name in ("label_map", "events", "identities", "review")},
    "summary": "summary.json",
    "report": "report.html",
}


@dataclass(frozen=True)
class Run:
    config: Config
    out: Path

    @property
    def store(self) -> str:
        url = self.config.runtime.store or str(self.out / "store")
        return url.rstrip("/") if "://" in url else str(absolute(url))

    def folder(self, stage: str) -> Path:
        """The private outputs of a stage."""
        return self.out / stage

    def manifest(self, stage: str) -> Manifest:
        """As `ingest` or `extract` left it, whether or not its shards are still there."""
        return Manifest.load(self.folder(stage) / MANIFEST_FILE, self.store)

    @property
    def label_map(self) -> Path:
        return self.out / RESULT_FILES["label_map"]

    @property
    def events(self) -> Path:
        return self.out / RESULT_FILES["events"]

    @property
    def identities(self) -> Path:
        return self.out / RESULT_FILES["identities"]

    @property
    def review(self) -> Path:
        return self.out / RESULT_FILES["review"]

    @property
    def summary(self) -> Path:
        return self.out / RESULT_FILES["summary"]

    @property
    def report(self) -> Path:
        return self.out / RESULT_FILES["report"]

    def save(self) -> None:
        """With absolute paths, so that the run can be opened from any folder."""
        schema.write_json(self.out / SETTINGS_FILE, asdict(relocated(self.config, lambda name: str(absolute(name)))))

    @classmethod
    def open(cls, folder: Path) -> "Run":
        """The finished run in an output folder or a DVC project."""
        for out in (folder.expanduser(), folder.expanduser() / PROJECT_OUTPUTS):
            if (path := out / SETTINGS_FILE).is_file():
                return cls(validate(schema.read_json(path), str(path)), out)
        raise CurationError(f"{folder} holds no run: name the --out folder of `curation clean`, or a DVC project.")

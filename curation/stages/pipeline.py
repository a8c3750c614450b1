"""dvc.yaml, from the table of stages. `make dvc.yaml` writes it for this repository's demo."""

import io
from collections.abc import Iterable, Mapping
from typing import Any

from ruamel.yaml import YAML

from curation.runs.run import PROJECT_OUTPUTS, SHARDS
from curation.stages import fingerprint, numbers
from curation.stages.table import STAGES, Stage

HEADING = "# Settings live in params.yaml. `dvc push` sends faces: the images and embeddings in outputs/shards.\n"
PLOTS = {
    "retrain/curves.csv": {"title": "Retraining loss", "x": "step", "y": "loss"},
    "roc.csv": {"title": "Verification", "x": "far", "y": "tar"},
}


def _out(name: str) -> str:
    return f"{PROJECT_OUTPUTS}/{name}"


def _step(name: str, description: str, inputs: Iterable[str]) -> dict[str, Any]:
    deps = [*map(_out, [f"{fingerprint.NAME}/{name}.json", *inputs])]
    return {"desc": description, "cmd": f"curation stage {name}", "deps": deps}


def _entry(stage: Stage) -> dict[str, Any]:
    entry = _step(stage.name, stage.description, stage.inputs)
    if "merge" in stage.settings:  # so whatever target gives a label map also tracks its images
        entry["deps"] += [_out(SHARDS), "${merge.overrides}"]
    entry["params"] = list(stage.settings)
    # A stage that fills the store looks at what it did last, and must not be replaced by DVC's memory of it.
    entry["outs"] = [{_out(name): {"persist": True}} if stage.fills_store else _out(name) for name in stage.outputs]
    if stage.name in numbers.OF_STAGE:
        entry["metrics"] = [_out(numbers.OF_STAGE[stage.name].file)]
    return entry


def _stages() -> dict[str, Any]:
    first = {
        "desc": "Notice changes in the raw files, the models and the installed release",
        "cmd": f"curation stage {fingerprint.NAME}",
        "always_changed": True,
        "outs": [{_out(fingerprint.NAME): {"persist": True}}],
    }
    shards = _step(SHARDS, "Give DVC the images and embeddings, so that a push sends them", ["ingest", "extract"])
    stages = {fingerprint.NAME: first} | {name: _entry(stage) for name, stage in STAGES.items()}
    return stages | {SHARDS: shards | {"outs": [_out(SHARDS)]}}


def text(earlier: Mapping[str, Any] | None = None) -> str:
    """What the user has added to an `earlier` dvc.yaml stays."""
    content = dict(earlier or {})
    content["stages"] = {**content.get("stages", {}), **_stages()}
    content.setdefault("plots", [{_out(name): plot} for name, plot in PLOTS.items()])
    yaml = YAML()
    yaml.indent(sequence=4, offset=2)
    yaml.width = 120
    yaml.dump(content, out := io.StringIO())
    return HEADING + out.getvalue()


if __name__ == "__main__":
    print(text(), end="")

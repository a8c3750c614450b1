"""dvc.yaml, from the table of stages. `make dvc.yaml` writes it for this repository's demo."""

import io
from typing import Any

from ruamel.yaml import YAML

from curation.runs.run import PROJECT_OUTPUTS
from curation.stages import fingerprint
from curation.stages.table import STAGES, Stage

HEADING = "# Settings live in params.yaml. Images, embeddings and checkpoints are in the store; DVC tracks manifests.\n"
PLOTS = {
    "retrain/curves.csv": {"title": "Retraining loss", "x": "step", "y": "loss"},
    "roc.csv": {"title": "Verification", "x": "far", "y": "tar"},
}


def _out(name: str) -> str:
    return f"{PROJECT_OUTPUTS}/{name}"


def _entry(stage: Stage) -> dict[str, Any]:
    overrides = ["${merge.overrides}"] if "merge" in stage.settings else []
    entry = {
        "desc": stage.description,
        "cmd": f"curation stage {stage.name}",
        "deps": [*map(_out, [f"{fingerprint.NAME}/{stage.name}.json", *stage.inputs]), *overrides],
        "params": list(stage.settings),
        "outs": [_out(name) for name in stage.outputs if not name.endswith(".json")],
        "metrics": [_out(name) for name in stage.outputs if name.endswith(".json")],
    }
    return {name: value for name, value in entry.items() if value}


def text() -> str:
    first = {
        "desc": "Notice changes in the raw files, the models and the installed release",
        "cmd": f"curation stage {fingerprint.NAME}",
        "always_changed": True,
        "outs": [{_out(fingerprint.NAME): {"cache": False, "persist": True}}],
    }
    stages = {fingerprint.NAME: first} | {name: _entry(stage) for name, stage in STAGES.items()}
    yaml = YAML()
    yaml.indent(sequence=4, offset=2)
    yaml.width = 120
    yaml.dump({"stages": stages, "plots": [{_out(name): plot} for name, plot in PLOTS.items()]}, out := io.StringIO())
    return HEADING + out.getvalue()


if __name__ == "__main__":
    print(text(), end="")

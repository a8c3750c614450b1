"""The model that judges the labels: the user's own, or one trained on the noisy labels."""

from dataclasses import asdict
from pathlib import Path

from curation import schema, storage
from curation.progress import console
from curation.stages import ingest
from curation.stages.run import Run


def model_file(run: Run) -> Path:
    from curation.models import loading

    return loading.locate(run.config.teacher.model or run.folder("teacher") / "model.onnx")


def model_digest(run: Run) -> str:
    from curation.models import loading

    return storage.digest([storage.file_digest(file) for file in loading.files(model_file(run))])


def run(run: Run) -> None:
    manifest, settings, out = ingest.manifest(run), run.config.teacher, run.folder("teacher")
    if manifest.kind == "embeddings":
        if settings.model:
            console.print(f"The input already holds embeddings, so {settings.model} is not used.")
        schema.write_json(out / "teacher.json", {"origin": "embeddings"})
        return
    from curation.models import loading
    from curation.stages import labels, train

    if not settings.model:
        train.fit(run, settings, manifest, labels.original(manifest), out)
    model = loading.load(model_file(run))
    description = {
        "origin": "given" if settings.model else "trained",
        "digest": model_digest(run),
        "dimension": model.dimension,
        "preprocessing": asdict(model.preprocessing),
    }
    schema.write_json(out / "teacher.json", description)

"""The `curation` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import json
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option, echo

import curation
from curation.errors import CurationError

app = typer.Typer(
    help="Clean noisily labelled face-recognition training sets, and retrain on them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

MODEL_HELP = "A face model: a name from `curation models`, a file, a folder or hf://owner/name/file."
Inputs = Annotated[list[str], Argument(metavar="INPUT...", help="Folders or files of labelled faces.")]
Out = Annotated[Path, Option(help="The folder to write to.")]
Model = Annotated[str, Option(help=MODEL_HELP)]
Teacher = Annotated[str | None, Option(help=f"{MODEL_HELP} Without it, one is trained on the noisy labels.")]
RunFolder = Annotated[Path, Argument(metavar="DIR", help="The output folder of `clean`, or a DVC project.")]
PairImages = Annotated[Path | None, Option(help="The folder that a pairs file refers to.")]
Preset = Annotated[str | None, Option(help="A set of settings: ms1mv0 has the papers' recipes.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="SECTION.NAME=VALUE", help="Set any parameter. May be repeated.")
]


def _settings(assignments: list[str] | None) -> dict[str, Any]:
    from curation.config import parse_assignments

    return parse_assignments(assignments or [])


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    data: Annotated[list[str], Option(help="A folder or file of labelled faces. May be repeated.")],
    model: Teacher = None,
    preset: Preset = None,
    assignments: Assignments = None,
) -> None:
    """Start a DVC project; then run `dvc repro` in it."""
    curation.init(folder, data, model=model, preset=preset, settings=_settings(assignments))
    echo(f"Settings are in {folder / 'params.yaml'}, and results will be in {folder / 'outputs'}. Next:\n")
    if not shutil.which("curation"):
        echo(f'  export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"')
    echo(f"  cd {shlex.quote(str(folder))}\n  dvc repro")


@app.command()
def upgrade(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Give a project that an earlier release started the pipeline of this one."""
    curation.upgrade(folder)
    echo("dvc.yaml, params.yaml and .dvc/config are up to date. Run `dvc repro`, and commit.")


@app.command()
def clean(
    inputs: Inputs,
    out: Out,
    model: Teacher = None,
    method: Annotated[str | None, Option(help="esl (the default), esl-published, subcenter or skh.")] = None,
    overrides: Annotated[Path | None, Option(help="A CSV file of your own verdicts.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate the disk, memory and time.")] = False,
    assignments: Assignments = None,
) -> None:
    """Find who is who, and write a label map and a report."""
    work = curation.estimate if dry_run else curation.clean
    work(inputs, out, model=model, method=method, overrides=overrides, settings=_settings(assignments))
    if not dry_run:
        _conclude(curation.Results(out))


def _conclude(results: "curation.Results") -> None:
    run = results.run
    echo(f"\n{results.summary['verdict']}\n")
    files = {
        "Label map": run.label_map,
        "Report": run.report,
        "Open questions": run.review,
        "Model": run.path("retrain") / "model.onnx",
        "Scores": run.out / "metrics.json",
    }
    for title, path in files.items():
        if path.exists():
            echo(f"  {title:16}{path}")
    echo(f"\nTo browse it and correct it: curation review {shlex.quote('.' if run.project else str(run.out))}")


@app.command()
def models() -> None:
    """List the teachers that --model takes by name."""
    from curation.models import catalogue

    echo(catalogue.describe())


@app.command()
def embed(inputs: Inputs, model: Model, out: Out, assignments: Assignments = None) -> None:
    """Write each image's embedding to a Parquet file that `clean` can read."""
    echo(f"Embeddings: {curation.embed(inputs, model, out, settings=_settings(assignments))}")


@app.command()
def train(
    inputs: Inputs,
    out: Out,
    label_map: Annotated[Path | None, Option(help="From `clean`. Without it, the labels are used as given.")] = None,
    loss: Annotated[
        str | None,
        Option(help="adaface (the default), softmax, sphereface, cosface, arcface, combined or curricularface."),
    ] = None,
    head: Annotated[str | None, Option(help="plain (the default), subcenter, skh, esl or url.")] = None,
    backbone: Annotated[str | None, Option(help="small, mobilefacenet, ir18, ir34, ir50 or ir100.")] = None,
    steps: Annotated[int | None, Option(help="By default, what suits the size of the set.")] = None,
    preset: Preset = None,
    assignments: Assignments = None,
) -> None:
    """Train a face model. Its parameters are those of the `retrain` section."""
    choices: dict[str, Any] = {"loss": loss, "head": head, "backbone": backbone, "steps": steps, "preset": preset}
    model = curation.train(inputs, out, label_map=label_map, settings=_settings(assignments), **choices)
    echo(f"Model: {model}\nCurves: {out / 'curves.csv'}")


@app.command()
def evaluate(
    model: Model,
    pairs: Annotated[Path, Option(help="A pairs file, a .bin pack, an IJB folder, or a probe and gallery folder.")],
    out: Annotated[Path, Option(help="The JSON file to write.")] = Path("metrics.json"),
    images: PairImages = None,
    assignments: Assignments = None,
) -> None:
    """Score a face model on a benchmark."""
    from curation.stages.evaluate import describe

    metrics = curation.evaluate(model, pairs, images=images, out=out, settings=_settings(assignments))
    echo(f"{describe(metrics)}\nScores: {out}")


@app.command()
def review(
    run: RunFolder,
    port: Annotated[int, Option(min=0, max=65535, help="By default, any that is free.")] = 0,
    browser: Annotated[bool, Option(help="Open the page.")] = True,
    overrides: Annotated[Path | None, Option(help="Where answers go. By default, the run's own file.")] = None,
) -> None:
    """Browse every person, and answer the questions that matter most."""
    from curation.api import review

    review(run, overrides=overrides, port=port, browser=browser)


@app.command()
def explain(run: RunFolder, key_or_label: str) -> None:
    """Say what was done to an image or a label, and why."""
    echo(curation.explain(run, key_or_label))


@app.command()
def diff(before: RunFolder, after: RunFolder) -> None:
    """Compare two runs."""
    echo(curation.diff(before, after))


@app.command()
def export(
    run: RunFolder,
    format: Annotated[str, Option(help="rec, folder, webdataset or parquet.")],
    out: Out,
    min_confidence: Annotated[float, Option(help="Leave out images whose label is less sure.")] = 0.0,
    copies: Annotated[bool, Option(help="Keep every copy of a picture, or one for each person.")] = True,
    min_images: Annotated[int, Option(help="Leave out people who then have fewer images.")] = 1,
) -> None:
    """Write the cleaned set for another trainer."""
    images, labels = curation.export(
        run, format, out, min_confidence=min_confidence, copies=copies, min_images=min_images
    )
    echo(f"Exported {images:,} images under {labels:,} labels to {out}.")


@app.command()
def leakage(
    run: RunFolder,
    benchmark: Annotated[str, Argument(help="A .bin pack, a pairs file, or any input with a label for each person.")],
    images: PairImages = None,
    remove: Annotated[Path | None, Option(help="An overrides file, to which the sure ones' removal is added.")] = None,
) -> None:
    """List the training people who also appear in a benchmark."""
    from curation.commands.leakage import describe

    found = curation.leakage(run, benchmark, images=images, remove=remove)
    echo(describe(curation.Results(run).run, found))
    if remove and "sure" in found["status"]:
        echo(f"The removal of the sure ones is in {remove}. Clean again to apply it.")


@app.command()
def forget(
    run: RunFolder,
    people: Annotated[list[str], Argument(metavar="LABEL...", help="A label, a new name, or the key of a photo.")],
    source: Annotated[str, Option(help="The source, where several have this name.")] = "",
) -> None:
    """Erase a person from the store and the outputs, so that no rerun brings them back."""
    echo(curation.forget(run, people, source=source, show=echo))


@app.command()
def gc(
    runs: Annotated[list[Path], Argument(metavar="DIR...", help="The runs and projects that use one store.")],
    all_named: Annotated[bool, Option("--all-named", help="No other run uses their runtime.store.")] = False,
    skip_missing: Annotated[bool, Option("--skip-missing", help="Give up commits whose outputs DVC lacks.")] = False,
) -> None:
    """Delete from the store what no run and no commit needs, and the checkpoints that training resumes from."""
    files, size = curation.gc(runs, all_named=all_named, skip_missing=skip_missing)
    echo(f"Deleted {files:,} files, of {size / 2**20:,.1f} MiB, from the store.")


@app.command()
def measure(
    run: RunFolder,
    mix: Annotated[
        str,
        Option(
            help="The noise. As real scrapes have it: scrape, lookalikes, relatives, placeholders, video or "
            "mostly_wrong. At random: clean, light, mixed, flips, splits or heavy."
        ),
    ] = "mixed",
    seed: int = 0,
) -> None:
    """Plant noise in a run's cleaned labels, and print as JSON how well it is found."""
    echo(json.dumps(curation.measure(run, mix, seed), indent=2))


@app.command()
def stage(name: Annotated[str, Argument(help="A stage of dvc.yaml.")]) -> None:
    """Run one stage of the DVC project in this folder, as `dvc repro` does."""
    from curation.commands import project
    from curation.stages.table import STAGES

    run = project.run_stage(name)
    if name == list(STAGES)[-1]:
        _conclude(curation.Results(run))


demo = typer.Typer(help="Generated faces with planted noise: a smoke test, not evidence.", no_args_is_help=True)
app.add_typer(demo, name="demo")


@demo.command("make")
def demo_make(folder: Path, people: int = 100, seed: int = 0) -> None:
    """Draw faces into FOLDER/faces under noisy labels, and keep the truth beside them."""
    from curation.commands import demo

    echo(f"Drew {demo.make(folder, people, seed):,} images in {folder / 'faces'}.")


@demo.command("score")
def demo_score(folder: Path, run: Path) -> None:
    """Compare the label map in RUN with the truth in FOLDER."""
    from curation.commands import demo

    before, after = demo.score(folder, run)
    echo(f"Label error: {before:.3f} before, {after:.3f} after. The faces are generated: this is a smoke test.")


def main() -> None:
    try:
        app()
    except (CurationError, OSError) as error:
        echo(f"Error: {error}", err=True)
        sys.exit(1)

import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest

from curation.errors import CurationError
from curation.runs.results import Results

RECIPES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs" / "recipes.md").read_text(), re.DOTALL)


def test_every_output_is_read_without_torch(planted_run):
    script = (
        "import sys; from curation.results import Results; r = Results(sys.argv[1])\n"
        "frames = r.label_map, r.embeddings, r.rejects, r.identities, r.events, r.review\n"
        "print(*[frame.collect().height for frame in frames][:4], r.summary['images'], 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, planted_run.run.out], capture_output=True, text=True)
    assert done.stdout.split() == ["590", "590", "0", "46", "590", "False"], done.stderr


def test_later_and_missing_files_are_refused(planted_run, tmp_path):
    results = Results(shutil.copytree(planted_run.run.out, tmp_path / "run [1]"))
    assert results.label_map.select(pl.len()).collect().item() == 590
    pq.write_table(
        pq.read_table(results.run.events).replace_schema_metadata({"schema_version": "2"}), results.run.events
    )
    results.run.review.unlink()
    with pytest.raises(CurationError, match="format version 2"):
        _ = results.events
    with pytest.raises(CurationError, match=r"Cannot read .*review.parquet"):
        _ = results.review


def test_the_recipes_run(planted_run, clean_planted, tmp_path, monkeypatch):
    shutil.copytree(planted_run.run.out, tmp_path / "run")
    shutil.copytree(clean_planted("verdict,a\ndrop,3/42\n").run.out, tmp_path / "other-run")
    (tmp_path / "people.csv").write_text("original_label,region\n007,north\n")
    monkeypatch.chdir(tmp_path)
    made = {}
    for recipe in RECIPES:
        exec(recipe, made)
    assert len(pl.read_csv("train.csv")) == planted_run.summary["kept"]
    assert made["merged"].filter(identity="p0")["labels"].to_list() == [["alias", "p0"]]
    assert 0 < len(made["strict"]) <= planted_run.summary["kept"]
    assert made["vectors"].shape == (planted_run.summary["kept"], 96)
    assert made["rates"].filter(group="north")["images"].item() == 14
    assert made["changes"]["key"].to_list() == ["3/42"]

"""Faces that are blocks of colour, and a model that reads the blocks: whole runs in a fraction of a second."""

import io
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

import curation
from curation.data.files import Source
from curation.models import export
from curation.models.embedder import Embedder
from curation.models.face import FaceModel, Preprocessing

NAMES = ["Ada", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal", "Ivy", "Jo", "Kit", "Lu"]


def photo(person, shot):
    half = np.random.default_rng(person).normal(128, 40, (14, 7, 3))
    half += np.random.default_rng([person, shot]).normal(0, 30, half.shape)
    blocks = np.concatenate([half, half[:, ::-1]], axis=1).clip(0, 255).astype(np.uint8)
    Image.fromarray(blocks).resize((112, 112), Image.Resampling.NEAREST).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def write_model(path, seed=0):
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(14 * 14 * 3, 128, bias=False))
    export.to_onnx(FaceModel(network, Preprocessing(14), 128), path)


@dataclass
class Site:
    """A user's folder. A file is named after whom it shows; two of Ada's photos are filed under others."""

    root: Path
    photo = staticmethod(photo)
    write_model = staticmethod(write_model)

    def __getattr__(self, name):
        names = {"faces": "faces", "model": "model.onnx", "out": "run", "overrides": "overrides.csv"}
        return self.root / names[name] if name in names else object.__getattribute__(self, name)

    def say(self, *lines):
        self.overrides.write_text("\n".join(["verdict,a,b", *lines, ""]))
        return self.overrides

    def scrape(self, folder, start=20):
        """Two more photos of each person, and two newcomers whose names sort first. Returns the files' contents."""
        shots = {name: (person, range(start, start + 2)) for person, name in enumerate(NAMES)}
        shots |= {name: (person, range(start, start + 8)) for person, name in enumerate(["Aaron", "Abe"], 50)}
        files = {folder / name / f"{name}-{n}.jpg": photo(who, n) for name, (who, some) in shots.items() for n in some}
        for file, content in files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        return set(files.values())

    def clean(self, out=None, sources=None, **options):
        return curation.clean(sources or self.faces, out or self.out, model=self.model, **options)

    def export(self, run=None, **filters):
        curation.export(run or self.out, "parquet", file := self.root / "export.parquet", **filters)
        try:
            return pl.read_parquet(file)
        finally:
            file.unlink()

    def start(self, *arguments, **options):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path} | options.pop("env", {})
        return subprocess.Popen(list(map(str, arguments)), env=environment, **{"cwd": self.root} | options)


@dataclass
class Work:
    """The contents of the photos that were opened in a source, and of those that a model was given."""

    read: set = field(default_factory=set)
    embedded: set = field(default_factory=set)

    def clear(self):
        self.read, self.embedded = set(), set()


@pytest.fixture
def work(monkeypatch):
    done, open_file, pixels = Work(), Source.open, Embedder.pixels

    def opened(source, name):
        if name.endswith(".jpg"):
            done.read.add(Path(source.path(name)).read_bytes())
        return open_file(source, name)

    def decoded(embedder, file):
        done.embedded.add(file)
        return pixels(embedder, file)

    monkeypatch.setattr(Source, "open", opened)
    monkeypatch.setattr(Embedder, "pixels", decoded)
    return done


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    for person, name in enumerate(NAMES):
        (root / "faces" / name).mkdir(parents=True)
        for shot in range(8):
            (root / "faces" / name / f"{name}{shot}.jpg").write_bytes(photo(person, shot))
    for shot, name in enumerate(["Bo", "Cy"], 8):
        (root / "faces" / name / f"Ada{shot}.jpg").write_bytes(photo(0, shot))
    write_model(root / "model.onnx")
    return root


@pytest.fixture
def site(template, tmp_path):
    return Site(shutil.copytree(template, tmp_path / "site"))

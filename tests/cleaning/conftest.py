"""polars, the config and the stages are imported late, so that the GPU tests here run on a bare machine."""

import numpy as np
import pytest


class World:
    """Made-up people, whose photos are about as alike as real ones under a good teacher."""

    dimension = 128

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)

    def directions(self, count):
        vectors = self.rng.standard_normal((count, self.dimension))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def photos(self, center, count, cosine=None):
        """`cosine` is that between two of them."""
        cosine = self.rng.uniform(0.4, 0.8, (count, 1)) if cosine is None else cosine
        return np.sqrt(cosine) * center + np.sqrt(1 - cosine) * self.directions(count)

    def crowd(self, people=60, each=10):
        photos = [self.photos(center, each) for center in self.directions(people)]
        return np.concatenate(photos), np.repeat(np.arange(people), each)


@pytest.fixture
def world():
    return World()


@pytest.fixture(scope="session")
def faces(shared):
    import polars as pl

    def load(name):
        table = pl.read_parquet(shared / "faces" / f"{name}.parquet")
        return np.stack(table["embedding"].to_numpy()).astype(np.float32), table["identity"].to_numpy().astype(str)

    return load


class Project:
    """Embedding files taken through the real stages."""

    def __init__(self, folder):
        self.folder, self.sources = folder, []

    def add(self, name, keys, labels, vectors):
        import polars as pl

        path = self.folder / f"{name}.parquet"
        pl.DataFrame({"key": keys, "label": labels, "embedding": vectors.astype(np.float32)}).write_parquet(path)
        self.sources.append(str(path))
        return self

    def configure(self, **sections):
        from curation.config import validate
        from curation.runs.run import Run

        return Run(validate({"sources": self.sources, **sections}), self.folder / "out")

    def evolve(self, **settings):
        from curation.stages import evolve, extract, ingest, teacher

        for stage in (ingest, teacher, extract, evolve):
            stage.run(self.configure(evolve=settings))
        return self

    def merge(self, overrides=None, **settings):
        """The label map, as {key: row}."""
        import polars as pl

        from curation.stages import merge

        if overrides is not None:
            (path := self.folder / "overrides.csv").write_bytes(overrides.encode())
            settings["overrides"] = str(path)
        self.run = self.configure(merge=settings)
        merge.run(self.run)
        return {row["key"]: row for row in pl.read_parquet(self.run.label_map).to_dicts()}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """40 people p0 to p39 with the keys p0/0 to p39/9, and one fault of each kind."""
    world = World()
    vectors, person = world.crowd(40)
    keys = [f"p{p}/{n % 10}" for n, p in enumerate(person)]
    label = dict(zip(keys, (f"p{p}" for p in person), strict=True))
    label |= {f"p0/{n}": "alias" for n in range(4)}  # one person under two labels
    label |= {f"p2/{n}": "p1" for n in range(10)} | {"p2/0": "p5", "p2/1": "p6"}  # two people under one
    label |= {f"p{p}/0": f"p{p + 1}" for p in range(10, 20)}  # misfiled
    label |= {f"stranger/{n}": f"p{20 + n}" for n in range(10)} | {"single": "single", "copy": "p3", "broken": "p4"}
    vectors = np.concatenate([vectors, world.directions(11), vectors[[30]], np.full((1, world.dimension), np.nan)])
    return Project(tmp_path_factory.mktemp("noisy")).add("faces", list(label), list(label.values()), vectors).evolve()

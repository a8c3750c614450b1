"""Random edits, runs and interruptions: a reader gives the fresh result, the last finished one, or a refusal."""

import os
import random
import shutil
from collections import Counter
from contextlib import suppress

import pytest

import curation
from curation import CurationError, config
from curation.cli import stage

STEPS = 40
VERDICTS = ["remove,Ada", "same,Di,Ed", "drop,Flo/Flo7.jpg", "relabel,Gus/Gus7.jpg,Hal", "same,Ada,Adda"]
REPRO = ["fingerprint", "ingest", "teacher", "extract", "evolve", "merge", "report"]


class Machine:
    def __init__(self, site, seed, project):
        self.site, self.random, self.project = site, random.Random(seed), project
        self.settings, self.last, self.seen = {"ingest.shard_rows": 40}, {}, Counter()
        site.say()
        if project:
            curation.init(site.out, site.faces, model=site.model, settings={"merge.overrides": site.overrides})
        self.fresh = None

    def edit_source(self):
        file = self.random.choice(sorted(self.site.faces.glob("*/*[0-5].jpg")))
        if self.random.random() < 0.3:
            file.unlink()
        else:
            file.write_bytes(self.site.photo(self.random.randrange(12), self.random.randrange(100, 10_000)))

    def edit_model(self):
        self.site.write_model(self.site.model, self.random.randrange(3))

    def edit_settings(self):
        choices = [("merge.purity", (0.5, 0.9999)), ("evolve.rounds", (1, 4)), ("ingest.shard_rows", (30, 40))]
        name, values = self.random.choice(choices)
        self.settings[name] = self.random.choice(values)

    def edit_overrides(self):
        self.site.say(*self.random.sample(VERDICTS, self.random.randrange(3)))

    def lose_a_shard(self):
        if shards := sorted(self.site.out.rglob("store/**/*.parquet")):
            self.random.choice(shards).write_bytes(b"")

    def run(self):
        if not self.project:
            self.site.clean(overrides=self.site.overrides, settings=self.settings)
            return
        from ruamel.yaml import YAML

        YAML().dump(config.assign(config.read_yaml(params := self.site.out / "params.yaml"), self.settings), params)
        for name in REPRO:
            stage(name)

    def readings(self, run):
        readers = {
            "labels": lambda: curation.Results(run).label_map.collect().rows(),
            "summary": lambda: curation.Results(run).summary,
            "explain": lambda: curation.explain(run, "Bo"),
            "export": lambda: self.site.export(run).rows(),
            "embeddings": lambda: curation.Results(run).embeddings.collect().rows(),
            "leakage": lambda: curation.leakage(run, self.site.root / "benchmark").rows(),
        }
        found = {}
        for name, read in readers.items():
            with suppress(CurationError):
                found[name] = read()
        return found

    def expected(self):
        """A fresh run. Its embeddings do not wait on the overrides, which may be faulty."""
        if self.fresh is None:
            shutil.rmtree(out := self.site.root / "fresh", ignore_errors=True)
            try:
                self.site.clean(out, overrides=self.site.overrides, settings=self.settings)
                self.fresh = self.readings(out)
            except CurationError:
                self.site.clean(out, settings=self.settings)
                self.fresh = {"embeddings": self.readings(out)["embeddings"]}
        return self.fresh

    def step(self, monkeypatch):
        edits = [self.edit_source, self.edit_model, self.edit_settings, self.edit_overrides, self.lose_a_shard]
        finished = False
        if self.random.random() < 0.5:
            self.random.choice(edits)()
            self.fresh = None
        else:
            left, replace = self.random.choice([1000, self.random.randrange(50)]), os.replace

            def counted(*arguments):
                nonlocal left
                if (left := left - 1) < 0:
                    raise KeyboardInterrupt
                replace(*arguments)

            with monkeypatch.context() as patch, suppress(KeyboardInterrupt, CurationError):
                patch.setattr(os, "replace", counted)
                self.run()
                finished = True
        found = self.readings(self.site.out)
        if finished:
            assert found == self.expected() and len(found) == 6
        for name, value in found.items():
            assert value == self.last.get(name) or value == self.expected().get(name), name
        self.last |= found
        self.seen["finished" if finished else "read" if "labels" in found else "refused"] += 1


@pytest.mark.parametrize(("seed", "project"), [(0, False), (1, True)])
def test_readers_never_give_a_mixture(site, monkeypatch, seed, project):
    for name in ("Gus", "Jo"):
        shutil.copytree(site.faces / name, site.root / "benchmark" / name)
    machine = Machine(site, seed, project)
    monkeypatch.chdir(site.out if project else site.root)
    machine.run()
    machine.last = machine.readings(site.out)
    for _ in range(STEPS):
        machine.step(monkeypatch)
    assert machine.seen["finished"] > 2 and machine.seen["read"] > 2
    assert machine.seen["refused"] or not project

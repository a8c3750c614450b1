"""A project that a team shares. DVC's library moves the files; the stages are called directly, which is quicker."""

import json
import shutil
import subprocess
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import pytest
from dvc.repo import Repo
from ruamel.yaml import YAML

import curation
from curation import CurationError, config
from curation.cli import stage
from curation.commands.review import open_session
from curation.review import server
from curation.review.answers import Drop

CLEANING = ("fingerprint", "ingest", "teacher", "extract", "shards", "evolve", "merge", "report")
AUTHOR = {"NAME": "Test", "EMAIL": "test@example.org"}


@dataclass
class Project:
    folder: Path

    def git(self, *arguments):
        return subprocess.run(["git", *arguments], cwd=self.folder, check=True, capture_output=True, text=True).stdout

    def dvc(self, command, *arguments, **options):
        with chdir(self.folder), Repo() as repository:
            return getattr(repository, command)(*arguments, **options)

    def dvc_config(self, section, values):
        with Repo(str(self.folder)) as repository, repository.config.edit() as settings:
            settings[section] = values

    def run(self, *stages):
        with chdir(self.folder):
            for name in stages or CLEANING:
                stage(name)

    def set(self, values):
        YAML().dump(config.assign(config.read_yaml(self.folder / "params.yaml"), values), self.folder / "params.yaml")

    def publish(self, tag):
        self.dvc("commit", force=True, allow_missing=True)
        self.git("add", "-A")
        self.git("commit", "-m", tag)
        self.git("tag", tag)
        self.dvc("push")

    def clone(self, folder):
        self.git("clone", ".", folder)
        (clone := Project(folder)).dvc("pull")
        return clone

    def go_to(self, revision):
        self.git("checkout", "--force", revision)
        self.dvc("pull", force=True)


@pytest.fixture
def start(site, tmp_path, monkeypatch):
    """Makes a project beside the faces, with a remote. Unless it `trains`, its pipeline ends at the report."""
    for name, value in AUTHOR.items():
        monkeypatch.setenv(f"GIT_AUTHOR_{name}", value)
        monkeypatch.setenv(f"GIT_COMMITTER_{name}", value)
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "site-cache"))

    def make(settings=None, trains=False, folder="project"):
        with chdir(site.root):
            project = Project(curation.init(site.root / folder, "faces", model="model.onnx", settings=settings))
        if not trains:
            pipeline = config.read_yaml(project.folder / "dvc.yaml")
            del pipeline["stages"]["retrain"], pipeline["stages"]["evaluate"], pipeline["plots"]
            YAML().dump(pipeline, project.folder / "dvc.yaml")
        project.dvc_config("remote", {"team": {"url": str(tmp_path / "remote")}})
        project.dvc_config("core", {"remote": "team", "analytics": False, "check_update": False})
        return project

    return make


def copies(folder, photo):
    """How many times a photo takes up disk space under a folder."""
    return len({file.stat().st_ino for file in folder.rglob("*") if file.is_file() and photo in file.read_bytes()})


def drop(folder, key):
    session = open_session(folder)
    with session.current():
        assert session.answer(Drop((session.catalog.names["key"] == key).arg_true().to_numpy().astype(int)), "") is None
        session.apply()
    return session


def test_two_months_of_a_teams_work(site, start, tmp_path, work):
    settings = {"ingest.shard_rows": 32, "merge.previous": "last", "retrain.steps": 2, "retrain.start_from": site.model}
    project = start(settings, trains=True)
    project.run()
    drop(project.folder, "Di/Di0.jpg")
    project.run("fingerprint", "retrain", "evaluate")
    project.publish("january")
    january, pushed = site.export(project.folder), set((tmp_path / "remote").rglob("*"))

    new = site.scrape(site.faces) | site.scrape(site.root / "february", start=30)
    shutil.copytree(project.folder / "outputs" / "retrain", project.folder / "earlier")
    project.dvc("add", "earlier")
    project.set({"sources": ["../faces", "../february"], "retrain.start_from": "earlier"})
    work.clear()
    project.run(*CLEANING)
    assert work.read == work.embedded == new
    project.run("retrain", "evaluate")
    project.publish("february")
    february = site.export(project.folder)

    assert json.loads((project.folder / "outputs/retrain/training.json").read_text())["centers_kept"] >= 4
    assert json.loads((project.folder / "outputs/scores.json").read_text())["accuracy"] > 0.9
    sent = b"".join(file.read_bytes() for file in set((tmp_path / "remote").rglob("*")) - pushed if file.is_file())
    assert all(photo in sent for photo in new) and not any(image["bytes"] in sent for image in january["image"])
    assert (len(january), len(february), february["label"].n_unique()) == (97, 97 + len(new), 14)
    both = january.join(february, ["source", "source_key"], "left")
    assert both["label"].eq_missing(both["label_right"]).mean() >= 0.99

    clone = project.clone(tmp_path / "far" / "away")
    for folder in (project.folder, site.faces, site.root / "february"):
        shutil.rmtree(folder)
    site.model.unlink()
    assert site.export(clone.folder).equals(february)
    clone.go_to("january")
    assert site.export(clone.folder).equals(january)


def test_a_clone_without_faces_or_model_is_read_reviewed_and_run(site, start, tmp_path, capsys):
    project = start()
    assert "send faces" in capsys.readouterr().err
    assert config.read_yaml(project.folder / "params.yaml")["sources"] == ["../faces"]
    project.run()
    project.publish("first")
    before = site.export(project.folder)
    assert copies(project.folder, site.photo(3, 0)) == 1
    clone = project.clone(tmp_path / "far" / "away")

    assert site.export(clone.folder).equals(before)
    assert "Moved" in curation.explain(clone.folder, "Bo/Ada8.jpg")
    assert len(curation.Results(clone.folder).embeddings.collect()) == len(curation.Dataset(clone.folder)) == 98
    assert [(clone.folder / name).stat().st_mode & 0o077 for name in ("outputs", ".dvc/cache")] == [0, 0]
    clone.run("fingerprint")
    assert list(clone.dvc("status")) == ["fingerprint"]  # which always runs

    page = server.make_app(drop(clone.folder, "Di/Di0.jpg"), "secret").test_client().get("/secret/person?name=Ada")
    assert page.status_code == 200
    assert set(before["source_key"]) - set(site.export(clone.folder)["source_key"]) == {"Di/Di0.jpg"}
    assert clone.git("status", "--short").split() == ["M", "overrides.csv", "??", "overrides.csv.lock"]
    assert copies(clone.folder, site.photo(3, 0)) == 1
    numbers = json.loads((clone.folder / "outputs" / "cleaning.json").read_text())
    assert (numbers["images"], numbers["kept"], numbers["people"], len(numbers)) == (98, 97, 12, 5)


def test_a_teammate_with_the_sources_comes_to_the_same_shards_and_embeds_nothing(site, start, tmp_path, work):
    project = start({"ingest.shard_rows": 32})
    project.run(*CLEANING[:2])
    site.scrape(site.faces)
    project.run()
    project.publish("grown")
    clone = project.clone(tmp_path / "far" / "away")
    shutil.copytree(site.faces, tmp_path / "far" / "faces")
    shutil.copy(site.model, tmp_path / "far")
    work.clear()
    clone.run(*CLEANING[:5])
    assert work.read and not work.embedded
    assert clone.dvc("status", ["extract", "shards", "merge"]) == {}


@pytest.mark.parametrize("has_sources", [False, True])
def test_a_teammate_who_pulled_with_git_alone_is_told_to_pull_the_outputs(site, start, tmp_path, has_sources):
    project = start({"merge.previous": "last"})
    project.run()
    project.publish("first")
    clone = project.clone(site.root / "clone" if has_sources else tmp_path / "far" / "away")
    site.scrape(site.faces)
    project.run()
    project.publish("second")
    clone.git("pull")

    with pytest.raises(CurationError, match="run `dvc pull`"):
        clone.run("fingerprint")
    clone.dvc("pull")
    clone.run("fingerprint")
    assert list(clone.dvc("status")) == ["fingerprint"]
    drop(clone.folder, "Di/Di0.jpg")  # a label map that is ahead of dvc.lock is followed
    clone.run("fingerprint")
    if not has_sources:
        with pytest.raises(CurationError, match=r"does not exist.*a teammate who has"):
            clone.run("ingest")


def test_no_checkout_or_pull_brings_back_someone_who_was_forgotten(site, start, tmp_path):
    project, ada = start(), site.photo(0, 0)
    project.run()
    project.publish("with")
    curation.forget(project.folder, "Ada")
    assert copies(project.folder / "outputs", ada) == 0
    project.run()
    project.publish("without")
    branch = project.git("branch", "--show-current").strip()

    for place in (project, project.clone(tmp_path / "clone")):
        place.go_to("with")
        assert not (place.folder / "forgotten.txt").exists()
        assert "Ada" not in set(site.export(place.folder)["identity"]) and len(curation.Dataset(place.folder)) == 88
        with pytest.raises(CurationError, match="forgotten since"):
            open_session(place.folder)
        place.run("fingerprint")
        assert copies(place.folder / "outputs" / "store", ada) == 0

    project.go_to(branch)
    assert copies(tmp_path / "remote", ada) == 1
    project.dvc("gc", workspace=True, cloud=True, force=True)  # as `forget` says
    assert copies(project.folder, ada) == copies(tmp_path / "remote", ada) == 0


def test_forget_names_the_earlier_training_run_that_holds_their_center(site, start):
    (earlier := site.root / "may").mkdir()
    (earlier / "centers.parquet").touch()
    project = start({"retrain.start_from": str(earlier)})
    project.run()
    assert f"centers in {earlier}" in str(curation.forget(project.folder, "Ada"))


@pytest.mark.parametrize("at_url", [False, True])
def test_gc_reclaims_what_no_commit_needs(site, start, tmp_path, at_url):
    project = start({"runtime.store": f"file://{tmp_path}/bucket"} if at_url else {})
    first, spare = site.photo(3, 0), site.photo(3, 77)
    project.run()
    project.publish("first")
    assert copies(tmp_path / "remote", first) == (not at_url)
    (file := site.faces / "Di" / "new.jpg").write_bytes(spare)
    project.run()
    project.dvc("commit", force=True)  # but never in git
    file.unlink()
    (site.faces / "Di" / "Di0.jpg").unlink()
    project.run()
    project.publish("second")
    shutil.rmtree(site.faces)

    if at_url:
        with pytest.raises(CurationError, match="--all-named"):
            curation.gc(project.folder)
    assert copies(tmp_path, spare) == 1
    project.dvc("gc", all_commits=True, force=True)
    assert curation.gc(project.folder, all_named=at_url)[0] == (2 if at_url else 4)
    assert copies(tmp_path, spare) == 0

    clone = project.clone(tmp_path / "clone")
    assert len(site.export(clone.folder)) == 97
    clone.go_to("first")
    assert len(site.export(clone.folder)) == 98
    if at_url:
        project.dvc("gc", workspace=True, cloud=True, force=True)
        with pytest.raises(CurationError, match="Nothing was deleted"):
            curation.gc(project.folder, all_named=True)
        assert copies(tmp_path / "bucket", first) == 1
        curation.gc(project.folder, all_named=True, skip_missing=True)
        assert copies(tmp_path / "bucket", first) == 0


def test_gc_leaves_the_users_own_files_in_the_stores_folders(site):
    settings = {"runtime.store": str(store := site.root / "data")}
    site.clean(settings=settings)
    own = [store / name for name in ("training/best.pt", "embeddings/may/all.parquet", "ingest/notes.txt")]
    for file in (*own, checkpoint := store / "training" / ("0a" * 10) / "checkpoint.safetensors"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("x")
    assert curation.gc(site.out, all_named=True) == (1, 1)
    assert all(file.exists() for file in own) and not checkpoint.exists()


def test_an_experiments_copy_borrows_the_sources_the_model_and_the_store(site, start, work):
    project = start(folder=".")
    project.run()
    project.publish("first")
    project.git("clone", ".", folder := site.root / ".dvc" / "tmp" / "exps" / "standalone" / "tmp1")
    (copy := Project(folder)).set({"merge.overrides": "others.csv"})
    (folder / "others.csv").write_text("verdict,a\nremove,Gus\n")
    assert config.read_yaml(folder / "params.yaml")["evolve"]["rounds"] == 4 and not (folder / "faces").exists()
    work.clear()
    copy.run()
    assert curation.Results(folder).summary["kept"] == 90 and not work.read and not work.embedded


def test_a_project_of_the_release_works_as_it_is_and_after_its_upgrade(site, start, tmp_path):
    project = start()
    for name in ("dvc", "params"):
        shutil.copy(Path(__file__).with_name("project-of-0.1.0") / f"{name}.txt", project.folder / f"{name}.yaml")
    project.dvc_config("cache", {})
    project.set({"sources": [str(site.faces)], "teacher.model": str(site.model), "merge.purity": 0.6})
    pipeline = config.read_yaml(project.folder / "dvc.yaml")
    pipeline["stages"]["mine"] = {"cmd": "true"}
    YAML().dump(pipeline, project.folder / "dvc.yaml")
    project.run(*(name for name in CLEANING if name != "shards"))
    assert all((project.folder / name).exists() for name in pipeline["stages"]["merge"]["deps"][:-1])
    assert len(site.export(project.folder)) == 98

    curation.upgrade(project.folder)

    params, stages = (config.read_yaml(project.folder / name) for name in ("params.yaml", "dvc.yaml"))
    assert (params["merge"]["purity"], params["extract"]["mirror"], params["evolve"]["rounds"]) == (0.6, True, 4)
    assert {"mine", "shards"} <= set(stages["stages"])
    project.run()
    project.dvc("commit", "shards", force=True)
    assert copies(project.folder / ".dvc" / "cache", site.photo(3, 0)) == copies(project.folder, site.photo(3, 0)) == 1

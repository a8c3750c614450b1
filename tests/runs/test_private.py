"""Faces stay private, and other people's files stay as they are."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import PureWindowsPath

import psutil
import pytest

import curation
from curation import CurationError, storage
from curation.cli import stage


def staged(folder):
    subprocess.run(["git", "add", "-A"], cwd=folder, check=True)
    return set(subprocess.check_output(["git", "ls-files"], cwd=folder, text=True).split())


def open_to_others(folder):
    """The files with faces or names that another user can reach."""
    files = (file for file in folder.rglob("*") if file.suffix in (".parquet", ".jpg", ".html", ".npz"))
    way = {file: [p for p in file.parents if p.is_relative_to(folder)] for file in files}
    return [file for file in way if file.stat().st_mode & 0o004 and all(p.stat().st_mode & 0o001 for p in way[file])]


@pytest.fixture
def repository(tmp_path):
    subprocess.run(["git", "init", "-q", folder := tmp_path / "repository"], check=True)
    (folder / "notes.txt").write_text("mine")
    before = os.umask(0o022)
    yield folder
    os.umask(before)


@pytest.mark.parametrize("out", ["run", "."])
def test_what_holds_faces_is_kept_from_git_and_from_other_users(site, repository, out):
    site.clean(repository / out)
    curation.embed(site.faces, site.model, repository / "embedded", settings={"runtime.store": repository / "shards"})
    curation.export(repository / out, "folder", repository / "exported")
    curation.export(repository / out, "parquet", repository / "clean faces.parquet")
    assert staged(repository) == {"notes.txt", ".gitignore"}
    assert open_to_others(repository) == []
    assert repository.stat().st_mode & 0o777 == 0o755


def test_a_setting_shares_them(site, repository):
    site.clean(repository / "run")
    site.clean(repository / "run", settings={"runtime.shared": True})
    curation.export(repository / "run", "folder", repository / "exported")
    assert {*repository.rglob("*.parquet"), *repository.rglob("*.jpg")} <= set(open_to_others(repository))
    assert staged(repository) == {"notes.txt"}


def test_the_photos_that_a_list_names_are_kept_from_git(site, monkeypatch):
    def listed():
        rows = (f"{file.relative_to(site.root)},{file.parent.name}" for file in site.root.glob("*/*/*.jpg"))
        (site.root / "list.csv").write_text("\n".join(["path,label", *rows]))

    listed()
    monkeypatch.chdir(curation.init(site.root, site.root / "list.csv"))
    assert not [name for name in staged(site.root) if name.endswith(".jpg")]
    shutil.copytree(site.faces, site.root / "more")
    listed()
    stage("fingerprint")
    assert not [name for name in staged(site.root) if name.endswith(".jpg")]


def test_sigterm_leaves_no_faces_in_temporary_folders(site, tmp_path):
    site.clean()
    (temporary := tmp_path / "temporary").mkdir()
    script = (
        "import curation, os, signal; from curation.models import loading\n"
        "loading.load = lambda _: os.kill(os.getpid(), signal.SIGTERM)\n"  # once the benchmark has been read
        "curation.leakage('run', 'faces')"
    )
    assert site.start(sys.executable, "-c", script, env={"TMPDIR": str(temporary)}).wait() in (-15, 143)
    assert list(temporary.rglob("*.parquet")) == []


def test_no_ray_process_outlives_a_killed_driver(site):
    script = (
        "import time; from curation.config import RuntimeSettings; from curation.runtime import cluster\n"
        "with cluster.connect(RuntimeSettings(cpus=1)):\n"
        "    import ray; ray.get(ray.remote(lambda: 0).remote()); print('up', flush=True); time.sleep(300)"
    )
    with site.start(sys.executable, "-c", script, stdout=subprocess.PIPE, text=True) as driver:
        assert driver.stdout.readline() == "up\n"
        started = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(signal.SIGKILL)

    def alive():
        return [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]

    deadline = time.monotonic() + 30
    while alive() and time.monotonic() < deadline:
        time.sleep(0.2)
    left = [" ".join(process.cmdline()[:3]) for process in alive()]
    for process in alive():
        process.kill()
    assert len(started) > 2 and left == []


@pytest.mark.parametrize("name", ["report.html", "summary.json", "curation.json", "evolve/notes.txt", "teacher/.env"])
def test_clean_replaces_no_file_of_the_users(site, name):
    (mine := site.out / name).parent.mkdir(parents=True)
    mine.write_text("{}")
    with pytest.raises(CurationError, match="did not write it"):
        site.clean()
    assert [file for file in site.out.rglob("*") if file.is_file() and file.stat().st_size] == [mine]


def test_train_replaces_its_own_model_and_no_other(site):
    settings = {"retrain.start_from": site.model}
    for steps in (1, 2):
        model = curation.train(site.faces, site.out, steps=steps, settings=settings)
    shutil.copy(site.model, model)
    with pytest.raises(CurationError, match=r"model.onnx would be replaced"):
        curation.train(site.faces, site.out, steps=1, settings=settings)
    assert model.read_bytes() == site.model.read_bytes()


def test_evaluate_replaces_its_own_scores_and_no_others(site):
    pairs = [
        f"Ada/Ada{n}.jpg {name}/{name}{n + 1}.jpg {int(name == 'Ada')}" for n in range(6) for name in ("Ada", "Bo")
    ]
    (site.root / "pairs.txt").write_text("\n".join(pairs))
    arguments = {"images": site.faces, "out": (scores := site.root / "metrics.json")}
    for _ in range(2):
        curation.evaluate(site.model, site.root / "pairs.txt", **arguments)
    scores.write_text('{"mine": 1}')
    with pytest.raises(CurationError, match="did not write it"):
        curation.evaluate(site.model, site.root / "pairs.txt", **arguments)


def test_a_persons_folder_is_not_taken_for_the_outputs(site):
    for out, settings in ((site.faces / "Ada", {}), (site.out, {"runtime.store": site.faces / "Ada"})):
        with pytest.raises(CurationError, match="would be left out"):
            site.clean(out, settings=settings)
    assert len(list((site.faces / "Ada").iterdir())) == 8
    assert site.clean(site.faces / "run").summary["images"] == 98


def test_a_windows_path_gives_a_valid_temporary_name(monkeypatch):
    class Windows(PureWindowsPath):
        expanduser = absolute = lambda self: self

    def opened(_, path, mode):
        raise InterruptedError(path)

    monkeypatch.setattr(storage, "Path", Windows)
    monkeypatch.setattr(storage.LocalFileSystem, "makedirs", lambda *_, **__: None)
    monkeypatch.setattr(storage.LocalFileSystem, "open", opened)
    with pytest.raises(InterruptedError) as attempt:
        storage.write_text(r"C:\faces\run\summary.json", "")
    assert PureWindowsPath(attempt.value.args[0]).parent == PureWindowsPath(r"C:\faces\run")

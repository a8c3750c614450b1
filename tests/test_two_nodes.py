"""A real Ray cluster of two nodes and an S3 server, all on loopback."""

import os
import shutil
import signal
import time
from dataclasses import replace
from pathlib import Path

import fsspec
import polars as pl
import pytest

import curation
from curation import CurationError
from curation.cleaning.model import shots
from curation.config import RuntimeSettings
from curation.data.sharding import put
from curation.data.shards import Manifest
from curation.models.hardware import usable_gpus
from curation.runs.deciding import Case
from curation.runtime import cluster, gpus
from curation.runtime.spread import _Actor, map_shards
from curation.stages import evolve


@pytest.fixture(scope="module")
def environment():
    with pytest.MonkeyPatch.context() as patch:
        yield patch


@pytest.fixture(scope="module")
def bucket(environment):
    from moto.server import ThreadedMotoServer

    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    account = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
    endpoint = {"ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()), "EC2_METADATA_DISABLED": "true"}
    for name, value in (account | endpoint).items():
        environment.setenv(f"AWS_{name}", value)
    environment.setenv("no_proxy", "127.0.0.1")
    fsspec.filesystem("s3").mkdir("faces")
    yield "s3://faces"
    server.stop()


@pytest.fixture(scope="module")
def runtime(environment, bucket, tmp_path_factory):
    """Joined, for all the tests here. The second node declares two GPUs, which PyTorch cannot use."""
    cluster.make_private_home(home := tmp_path_factory.mktemp("home"))
    for name, value in (cluster.LOCAL_ONLY | {"HOME": str(home)}).items():
        environment.setenv(name, value)
    from ray.cluster_utils import Cluster

    environment.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    environment.setenv("PYTHONPATH", str(Path(__file__).parents[1]))  # for the simulated GPU
    if usable_gpus():
        environment.setattr(cluster, "_has_cuda", lambda: False)
    nodes = Cluster(enable_token_auth=True)
    try:
        for cpus, declared in ((1, 0), (2, 2)):
            nodes.add_node(num_cpus=cpus, num_gpus=declared, node_ip_address="127.0.0.1", include_dashboard=False)
        with cluster.connect(settings := RuntimeSettings(address=nodes.address)) as resources:
            assert sorted(resources.nodes) == [(1, 0), (2, 0)] and len(resources.unusable) == 1
            yield settings
    finally:
        nodes.shutdown()


def test_a_cluster_on_s3_gives_the_label_map_of_one_process(
    runtime, bucket, demo_faces, untrained_model, tmp_path, monkeypatch
):
    fsspec.filesystem("s3").put(str(demo_faces / "faces"), f"{bucket}/faces", recursive=True)
    monkeypatch.setattr(shots, "JOB_IMAGES", 50)
    settings = {"ingest.shard_rows": 100, "extract.precision": "float32"}
    alone = curation.clean(demo_faces / "faces", tmp_path / "alone", model=untrained_model, settings=settings)
    settings |= {"runtime.address": runtime.address, "runtime.store": f"{bucket}/store", "runtime.workers": 2}
    spread = curation.clean(f"{bucket}/faces", tmp_path / "spread", model=untrained_model, settings=settings)

    decisions = ["source", "key", "label", "identity", "action", "reason", "subcenter"]
    assert spread.label_map.select(decisions).collect().equals(alone.label_map.select(decisions).collect())
    assert pl.read_parquet(spread.run.label_map)["subcenter"].n_unique() > 5
    assert not (tmp_path / "spread" / "store").exists()
    assert "data:image/webp" in spread.report.read_text()


def test_jobs_reach_both_nodes_and_outlive_a_killed_worker(runtime, tmp_path):
    def work(job):
        import ray

        if job == 3 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        (tmp_path / "nodes" / ray.get_runtime_context().get_node_id()).touch()
        deadline = time.monotonic() + 60
        while len(list((tmp_path / "nodes").iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.1)
        return job

    (tmp_path / "nodes").mkdir()
    assert sorted(map_shards(lambda: work, range(8), runtime, large=True)) == list(range(8))
    assert (tmp_path / "killed").exists()
    assert len(list((tmp_path / "nodes").iterdir())) == 2


@pytest.fixture
def gpus_used(runtime, monkeypatch, tmp_path_factory):
    """Makes the declared GPUs work, for the actors that Ray gives one. Gives those used since it was last called."""
    folder = tmp_path_factory.mktemp("gpus")

    class Host(gpus.Host):
        def call(self, *arguments):
            import ray

            if not (given := ray.get_gpu_ids()):
                return super().call(*arguments)
            from curation.runtime import gpus, searching
            from tests.simulated_gpu import simulated_gpu

            gpus.Host, searching.SHARED_PAIRS = Host, 500
            with simulated_gpu() as gpu:
                result = super().call(*arguments)
            if gpu.operations["mm"] + gpu.operations["convolution"]:
                (folder / str(*given)).touch()
            return result

    class Actor(Host, _Actor):
        pass

    def used():
        return [file.unlink() or file.name for file in sorted(folder.iterdir())]

    monkeypatch.setattr(gpus, "Host", Host)
    monkeypatch.setattr("curation.runtime.spread._Actor", Actor)
    monkeypatch.setattr(cluster, "_HAS_CUDA", dict.fromkeys(cluster._HAS_CUDA, True))
    return used


def test_evolve_runs_on_the_node_that_has_gpus_and_searches_on_both(runtime, gpus_used, clean_planted):
    alone = clean_planted(**{"runtime.device": "cpu"})
    decisions = alone.label_map.select("key", "label", "action", "reason").collect()
    there = replace(runtime, device="cuda")
    evolve.run(run := replace(alone.run, config=replace(alone.run.config, runtime=there)))
    assert gpus_used() == ["0", "1"]
    assert Case.of(run).outcome([]).label_map().select(decisions.columns).equals(decisions)


def test_extraction_and_evaluation_run_on_the_node_that_has_gpus(
    runtime, gpus_used, demo_faces, untrained_model, tmp_path
):
    here = {"extract.precision": "float32", "runtime.device": "cpu"}
    there = here | {"runtime.address": runtime.address, "runtime.device": "cuda", "runtime.workers": 1}
    for kind in ("probe", "gallery"):
        for number, person in enumerate(sorted((demo_faces / "faces").iterdir())[:4]):
            (folder := tmp_path / "benchmark" / kind / str(number)).mkdir(parents=True)
            shutil.copy(sorted(person.iterdir())[kind == "probe"], folder)

    embeddings = curation.embed(tmp_path / "benchmark" / "gallery", untrained_model, tmp_path / "out", settings=there)
    assert len(gpus_used()) == 1 and len(pl.read_parquet(embeddings)) == 4
    scores = curation.evaluate(untrained_model, tmp_path / "benchmark", settings=there)
    assert len(gpus_used()) == 1
    assert scores == curation.evaluate(untrained_model, tmp_path / "benchmark", settings=here)


def test_what_the_cluster_lacks_is_refused_before_any_work(runtime, demo_faces, tmp_path):
    settings = {"runtime.address": runtime.address, "runtime.device": "cuda"}
    with pytest.raises(CurationError, match="has no GPU"):
        curation.clean(demo_faces / "faces", tmp_path, settings=settings)
    settings |= {"runtime.device": "cpu", "runtime.store": "memory://only-the-driver-has-this"}
    with pytest.raises(CurationError, match="cannot see memory://"):
        curation.clean(demo_faces / "faces", tmp_path, settings=settings)
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


def test_a_mistyped_bucket_is_not_created(bucket, planted, tmp_path):
    with pytest.raises(CurationError, match="no bucket fases"):
        curation.clean(planted, tmp_path, settings={"runtime.store": "s3://fases/store"})
    assert fsspec.filesystem("s3").ls("", refresh=True) == ["faces"]


def test_labels_are_read_from_s3_without_the_images(bucket, monkeypatch):
    import s3fs

    images = [os.urandom(3700) for _ in range(2048)]
    rows = {"source": "faces", "key": [f"{n // 9}/{n}.jpg" for n in range(2048)], "label": "ann", "image": images}
    manifest = Manifest(f"{bucket}/labels", "images", (put(f"{bucket}/labels", pl.DataFrame(rows).to_arrow()),))
    fetched, fetch = [], s3fs.core._fetch_range
    monkeypatch.setattr(s3fs.core, "_fetch_range", lambda *a, **k: fetched.append(data := fetch(*a, **k)) or data)
    assert manifest.read(["source", "key", "label"])["key"].to_pylist() == rows["key"]
    assert 0 < sum(map(len, fetched)) < 0.05 * sum(map(len, images))

"""A real Ray cluster of two nodes and an S3 server, all on loopback."""

import os
import signal
import time

import fsspec
import polars as pl
import pytest

import curation
from curation import CurationError
from curation.cleaning.model import shots
from curation.config import RuntimeSettings
from curation.runtime import cluster
from curation.runtime.spread import map_shards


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
    """Joined, for all the tests here."""
    cluster.make_private_home(home := tmp_path_factory.mktemp("home"))
    for name, value in (cluster.LOCAL_ONLY | {"HOME": str(home)}).items():
        environment.setenv(name, value)
    from ray.cluster_utils import Cluster

    environment.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    nodes = Cluster(enable_token_auth=True)
    try:
        for _ in range(2):
            nodes.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
        with cluster.connect(settings := RuntimeSettings(address=nodes.address)) as resources:
            assert resources.nodes == ((1, 0), (1, 0))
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
    settings |= {"runtime.address": runtime.address, "runtime.store": f"{bucket}/store"}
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

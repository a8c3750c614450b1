"""Training on a GPU, simulated or real: the host does not wait in a step, and the result is the CPU's."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from curation import schema
from curation.errors import CurationError
from curation.heads.process_group import ProcessGroup
from curation.heads.settings import EslSettings, UrlSettings
from curation.models import backbones, loading
from curation.training import record
from curation.training.checkpoint import Checkpoint
from curation.training.job import Job
from curation.training.loop import Trainer, first_checkpoint
from curation.training.plan import make_plan
from curation.training.settings import TrainSettings
from curation.training.sources import Embeddings, ShardImages
from curation.training.trained import TrainedHead
from tests.simulated_gpu import simulated_gpu

ON_GPU = ProcessGroup(torch.device("cuda"))
TINY = TrainSettings(batch_size=12, steps=7, precision="float32", optimizer="sgd", learning_rate=0.01)  # 6 to an epoch
HEADS = {
    "plain": {"optimizer": "muon"},
    "evolving": {},
    "subcenter": {"loss": "curricularface", "sample_rate": 0.9, "noise_filter_cosine": 0.4},
    "skh": {"loss": "cosface"},
    "esl": {"loss": "arcface", "esl": EslSettings(produce_sigmas=0.5, start_cosine=-1, drop_cosine=-1)},
    "url": {"url": UrlSettings(groups=4, pair_share=0.15)},
}


@pytest.fixture
def start(tmp_path, write_shards, patterns):
    manifest = write_shards(tmp_path, patterns[0])

    def start(head, workers):
        torch.manual_seed(0)
        plan, model = make_plan(replace(TINY, head=head, **HEADS[head]), patterns[1]), backbones.build("small", 16, 16)
        first = first_checkpoint(model, 16, patterns[1], plan, {})
        return Trainer(model, ShardImages(manifest, 16, plan.settings), plan, first, workers)

    return start


@pytest.mark.parametrize("head", HEADS)
def test_a_step_makes_no_blocking_transfer_and_learns_what_the_cpu_does(start, head, tmp_path):
    waits, tuned = [], []
    with simulated_gpu() as gpu:
        trainer = start(head, ON_GPU)
        gpu.waits.clear()
        trainer.run(lambda: (waits.append(gpu.waits[:]), tuned.append(torch.backends.cudnn.benchmark)))
        trainer.checkpoint().save(tmp_path / "checkpoint")
    assert waits[4] == []  # the sixth step ends an epoch
    assert head in ("esl", "evolving") or len(waits[5]) == 3
    assert gpu.operations["convolution_backward"] and not gpu.host_values["convolution"] + gpu.host_values["mm"]
    assert all(tuned) and not torch.backends.cudnn.benchmark

    (alone := start(head, ProcessGroup())).run()
    expected, found = alone.checkpoint(), Checkpoint.load(tmp_path / "checkpoint")
    assert head != "esl" or len(found.position.events) == len(expected.position.events) > 0
    torch.testing.assert_close(
        *([s.position.curves, s.network, vars(s.centers), vars(s.images)] for s in (found, expected)),
        rtol=1e-3,
        atol=1e-3,
    )


@contextmanager
def refusing_to_wait():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("head", HEADS)
def test_cuda_itself_finds_no_wait_in_a_step(start, head):
    class EnoughError(Exception):
        pass

    def stop():
        if trainer.position.step == 5:
            raise EnoughError

    start(head, ON_GPU).run()  # cuDNN has chosen its algorithms
    trainer = start(head, ON_GPU)
    with refusing_to_wait(), pytest.raises(EnoughError):
        trainer.run(stop)


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_a_job_on_cuda_writes_a_model_that_has_learnt(compiled, tmp_path, write_shards, patterns):
    labels, manifest = patterns[1], write_shards(tmp_path, patterns[0])
    plan = make_plan(TrainSettings(backbone="small", batch_size=16, steps=30, compile=compiled), labels)
    job = Job(model := backbones.build("small", 16, 16), manifest, plan, str(tmp_path / "checkpoint"))
    first_checkpoint(model, 16, labels, plan, {}).save(job.checkpoint)
    job.work(ON_GPU, lambda step: None)
    job.publish(labels, np.arange(6), {}, out := tmp_path / "model")
    summary, head = schema.read_json(out / "training.json"), TrainedHead.load(out)
    assert (summary["device"], summary["steps"]) == ("cuda", 30) and head.cosines.mean() > 0.5
    features = loading.load(out)(ShardImages(manifest, 16, TINY).read(np.arange(72), None)[0]).detach().numpy()
    assert (head.center_labels[(features @ head.centers.T).argmax(1)] == labels).mean() > 0.95


@pytest.mark.parametrize("saves_at", [4, None])
def test_a_step_that_was_not_finite_is_found_soon_and_before_any_checkpoint(saves_at, monkeypatch):
    monkeypatch.setitem(record.UNREAD_STEPS, "cuda", 5)
    vectors, labels, network = np.eye(8).repeat(20, 0), np.arange(8).repeat(20), torch.nn.Identity()
    plan = make_plan(replace(TINY, steps=12), labels)

    def spoil():
        if trainer.position.step == 2:
            vectors[:] = np.nan
        if trainer.position.step == saves_at:
            trainer.checkpoint()

    with simulated_gpu(), pytest.raises(CurationError, match="update of step 3 "):
        trainer = Trainer(network, Embeddings(vectors), plan, first_checkpoint(network, 8, labels, plan, {}), ON_GPU)
        trainer.run(spoil)
    assert trainer.position.step == 4


def test_a_finished_job_leaves_nothing_on_the_gpu(tmp_path, write_shards, patterns):
    plan, model = make_plan(replace(TINY, steps=2), patterns[1]), backbones.build("small", 16, 16)
    job = Job(model, write_shards(tmp_path, patterns[0]), plan, str(tmp_path / "checkpoint"))
    first_checkpoint(model, 16, patterns[1], plan, {}).save(job.checkpoint)
    with simulated_gpu() as gpu:
        job.work(ON_GPU, lambda step: None)
    assert gpu.peak_bytes and not gpu.used_bytes and gpu.operations["empty_cache"]

"""Trains a small network under each head, as one worker of a workers: RANK SIZE FOLDER."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

from curation.heads.process_group import ProcessGroup
from curation.heads.settings import EslSettings, UrlSettings
from curation.training.loop import Trainer, first_checkpoint
from curation.training.plan import make_plan
from curation.training.settings import TrainSettings
from curation.training.sources import Embeddings

CASES = {
    "plain": {"loss": "adaface"},
    "one_label_sampled": {"loss": "cosface", "head": "skh", "sample_rate": 0.01, "batch_size": 4, "steps": 12},
    "subcenter": {"loss": "curricularface", "head": "subcenter", "sample_rate": 0.5, "noise_filter_cosine": 0.4},
    "skh": {"loss": "arcface", "head": "skh"},
    "esl": {"loss": "arcface", "head": "esl", "esl": EslSettings(produce_sigmas=1, merge_sigmas=0)},
    "evolving": {"head": "evolving"},
    "url": {"head": "url", "url": UrlSettings(groups=4)},
}


class Varied(Embeddings):
    def read(self, rows, seeds):
        inputs, _ = super().read(rows, seeds)
        return inputs, (inputs[:, :2] > 0).float()


def train(case, workers):
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(6), [150] + [25] * 5)
    inputs = random.normal(size=(6, 12))[person] + 0.4 * random.normal(size=(len(person), 12))
    labels = np.where((person == 1) & (np.arange(len(person)) % 2 == 0), 6, person)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(12, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 16))
    common = {"batch_size": 75, "epochs": 4, "learning_rate": 0.02, "freeze_batch_norm": True, "precision": "float32"}
    plan = make_plan(TrainSettings(**common | CASES[case]), labels)
    trainer = Trainer(network, Varied(inputs), plan, first_checkpoint(network, 16, labels, plan, {}), workers)
    trainer.run()
    return trainer.checkpoint()


if __name__ == "__main__":
    rank, size, folder = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", init_method=(folder / "meeting").as_uri(), rank=rank, world_size=size)
    for name in CASES:
        train(name, ProcessGroup(rank=rank, size=size)).save(folder / f"{name}-{rank}")
    torch.distributed.destroy_process_group()

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from curation.heads.process_group import ProcessGroup
from curation.training.checkpoint import Checkpoint

SCRIPT = str(Path(__file__).with_name("group_member.py"))
member = runpy.run_path(SCRIPT)


@pytest.fixture(scope="module")
def team_results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    workers = [subprocess.Popen([sys.executable, SCRIPT, rank, "2", folder], env=environment) for rank in "01"]
    try:
        assert [worker.wait(timeout=300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    return folder


@pytest.mark.parametrize("case", member["CASES"])
def test_two_workers_learn_what_one_does(team_results, case):
    def learnt(state):
        losses = [point["loss"] for point in state.position.curves]
        return losses, state.network, state.velocity, state.head, state.evolver, vars(state.centers), vars(state.images)

    def changes(state):
        return [(event["kind"], event["subcenter"], event["other_subcenter"]) for event in state.position.events]

    alone = member["train"](case, ProcessGroup())
    assert case != "esl" or {kind for kind, *_ in changes(alone)} == {"produce", "drop", "merge"}
    assert case != "evolving" or "merge" in {kind for kind, *_ in changes(alone)}
    for rank in "01":
        together = Checkpoint.load(team_results / f"{case}-{rank}")
        torch.testing.assert_close(learnt(together), learnt(alone), rtol=1e-3, atol=1e-3)
        assert changes(together) == changes(alone)

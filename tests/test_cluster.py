import pytest
import torch

from curation import CurationError
from curation.config import RuntimeSettings
from curation.models.hardware import choose_device
from curation.runtime import gpus
from curation.runtime.cluster import Pool, Resources, plan_pool
from curation.runtime.spread import map_shards


@pytest.mark.parametrize(
    ("nodes", "runtime", "pool"),
    [
        ([(1, 0)], {}, Pool(1, 1, 0)),
        ([(2, 0)], {}, Pool(2, 1, 0)),
        ([(64, 0)], {}, Pool(16, 4, 0)),
        ([(8, 0)], {"workers": 2}, Pool(2, 4, 0)),
        ([(3, 0), (3, 0)], {"workers": 3}, Pool(3, 1, 0)),
        ([(4, 0), (32, 4), (16, 4)], {}, Pool(8, 4, 1)),
        ([(2, 4)], {}, Pool(2, 1, 1)),
        ([(4, 1)], {"device": "cpu"}, Pool(4, 1, 0)),
    ],
)
def test_pools_fit_on_the_nodes(nodes, runtime, pool):
    assert plan_pool(Resources(tuple(nodes)), RuntimeSettings(**runtime), gpu=True) == pool


@pytest.mark.parametrize(
    ("nodes", "runtime", "message"),
    [([(2, 0)], {"device": "cuda"}, "no GPU"), ([(2, 0)], {"workers": 3}, "do not fit"), ([], {}, "do not fit")],
)
def test_a_pool_that_would_wait_for_ever_is_refused(nodes, runtime, message):
    with pytest.raises(CurationError, match=message):
        plan_pool(Resources(tuple(nodes)), RuntimeSettings(**runtime), gpu=True)


def test_a_node_whose_gpus_pytorch_cannot_use_is_refused_only_if_gpu_work_could_reach_it():
    mixed, alone = Resources(((4, 0), (4, 1)), ("10.0.0.7",)), Resources(((2, 0),), ("10.0.0.7",))
    with pytest.raises(CurationError, match=r"GPUs of the Ray node at 10\.0\.0\.7"):
        plan_pool(mixed, RuntimeSettings(), gpu=True)
    assert plan_pool(mixed, RuntimeSettings(device="cpu"), gpu=True) == Pool(8, 1, 0)
    assert plan_pool(alone, RuntimeSettings(), gpu=True) == Pool(2, 1, 0)


@pytest.mark.parametrize(
    ("available", "capability", "usable"), [(True, (8, 9), 2), (False, (8, 9), 0), (True, (7, 0), 0)]
)
def test_a_gpu_with_too_old_a_driver_or_chip_is_none(available, capability, usable, monkeypatch):
    answers = {"is_available": available, "device_count": 2, "get_device_capability": capability}
    for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_90a", "sm_120", "compute_120"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    assert gpus.count(RuntimeSettings()) == usable
    assert choose_device().type == ("cuda" if usable else "cpu")


def test_small_jobs_run_in_this_process():
    seen = []
    list(map_shards(lambda: seen.append, range(3), RuntimeSettings(), large=False))
    assert seen == [0, 1, 2]

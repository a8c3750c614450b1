import pytest

from curation import CurationError
from curation.config import RuntimeSettings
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


def test_small_jobs_run_in_this_process():
    seen = []
    list(map_shards(lambda: seen.append, range(3), RuntimeSettings(), large=False))
    assert seen == [0, 1, 2]

import os

import numpy as np
import pytest

from asd_convert.heads import Table
from asd_convert.heads.ensemble.fitting import tune
from asd_convert.heads.ensemble.optimizers import population_size, porcupine_search, random_search
from asd_convert.heads.ensemble.settings import EnsembleSettings


def bowl(point):
    return float(((point - 0.3) ** 2).sum())


@pytest.mark.parametrize("search", [porcupine_search, random_search])
@pytest.mark.parametrize("budget", [1, 7, 40])
def test_a_search_keeps_its_budget_and_returns_its_best(search, budget):
    seen = []
    point, value = search(
        lambda point: seen.append(point.copy()) or bowl(point), 3, budget, 6, np.random.default_rng(0)
    )
    assert len(seen) == budget
    assert 0 <= np.min(seen) <= np.max(seen) <= 1
    assert value == bowl(point) == min(map(bowl, seen))


def test_porcupines_converge_where_random_search_cannot():
    ours, blind = (
        [search(bowl, 5, 400, 10, np.random.default_rng(seed))[1] for seed in range(5)]
        for search in (porcupine_search, random_search)
    )
    assert np.median(ours) < np.median(blind) / 5


def test_the_population_shrinks_and_recovers():
    assert [population_size(20, spent, 100) for spent in (0, 25, 49, 50, 75)] == [20, 15, 10, 20, 15]


def test_a_dask_cluster_takes_the_candidates_over_and_finds_the_same(tmp_path):
    from distributed import LocalCluster

    from asd_convert.cli.building import cluster as use_cluster

    def fitness(point):
        (tmp_path / str(os.getpid())).touch()
        return float(((point - 0.3) ** 2).sum())

    rows = np.arange(90)
    features = (np.random.default_rng(0).normal(size=(90, 8)) + rows[:, None] % 2).astype(np.float32)
    tuning = ("hkelm", EnsembleSettings(budget=8), Table({"x": features}, rows % 2, ["a", "b"], rows % 3 == 0, rows), 0)
    with (
        LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster,
        use_cluster(cluster.scheduler_address),
    ):
        remote = porcupine_search(fitness, 3, 20, 6, np.random.default_rng(0))[1], tune(*tuning)[0]
    assert {path.name for path in tmp_path.iterdir()} - {str(os.getpid())}
    assert remote == (porcupine_search(bowl, 3, 20, 6, np.random.default_rng(0))[1], tune(*tuning)[0])

"""How a trial holds A changes none of its numbers."""

import tracemalloc

import numpy as np
import pytest

import fastlrmr as lr
from fastlrmr.simulation import _storage

GRID = {"n": 200, "q": 100, "rank": 2, "m": [60, 80], "nodes": 3, "poison": [None, "flip"]}
A_BYTES = 200 * 100 * 60 * 8


def assert_same(table, other):
    for name in table.keys() - {"seconds", "store"}:
        np.testing.assert_array_equal(table[name], other[name], name)


def test_an_a_that_does_not_fit_is_generated(monkeypatch):
    stored = lr.simulation.run(GRID, 2)
    assert stored["converged"].all()
    assert_same(stored, lr.simulation.run(GRID | {"store": True}, 2))
    monkeypatch.setattr(_storage, "_iterate_memory_limits", lambda: [A_BYTES])
    lr.simulation.run(GRID, 1)  # loads the kernels
    tracemalloc.start()
    generated = lr.simulation.run(GRID, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < A_BYTES / 2
    assert_same(stored, generated)


@pytest.mark.parametrize(("workers", "stored"), [(1, True), (2, False)])
def test_workers_share_the_memory(monkeypatch, workers, stored):
    monkeypatch.setattr(_storage, "_iterate_memory_limits", lambda: [3 * A_BYTES])
    store = _storage.Storage(workers).allocate_store(GRID | {"m": 60}, is_exposed=False)
    assert isinstance(store, np.ndarray) == stored


def test_this_machine_cannot_store_a_petabyte():
    sizes = dict.fromkeys("nqm", 50_000)
    assert _storage.Storage(1).allocate_store(sizes, is_exposed=False) is False


def test_a_problem_that_a_metric_keeps_is_not_overwritten():
    kept = []
    lr.simulation.run(
        GRID | {"m": 60, "poison": None}, 2, metrics={"k": lambda p, _: kept.append(p) or 0}
    )
    for p in kept:
        np.testing.assert_allclose(np.einsum("kmn,nk->mk", p.A, p.X), p.Y, atol=1e-12)
    assert len(kept) == 2


def test_make_problem_fills_a_given_array():
    room = np.empty((5, 4, 6))
    assert lr.make_problem(6, 5, 2, 4, store=room).A is room
    np.testing.assert_array_equal(room, lr.make_problem(6, 5, 2, 4).A)
    for wrong in (room[:4], room.astype("f"), np.asfortranarray(room), "yes"):
        with pytest.raises(ValueError, match="store must be"):
            lr.make_problem(6, 5, 2, 4, store=wrong)

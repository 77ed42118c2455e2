"""A size beyond the stated limits is rejected before memory is allocated for it."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import fastlrmr as lr
from fastlrmr._base import memory
from fastlrmr._data.entries import check_completion_size, load_entries

GRID = {"n": 10, "q": 10, "rank": 1, "m": 10}
M = np.ones((300, 300))
TALL = sparse.coo_array(([1.0], ([0], [0])), shape=(10**9, 100))
CALLS = {
    "rank": (lambda: lr.complete(M, 150), "rank must be at most 100 for 90000 entries"),
    "tall M": (lambda: lr.complete(TALL), "1000000000 x 100 matrix .* memory limit"),
    "wide M": (lambda: lr.complete(TALL.T), "100 x 1000000000 matrix .* memory limit"),
    "nodes": (lambda: lr.complete(M, 100, nodes=300), "on 300 node.* memory limit"),
    "stored A": (lambda: lr.make_problem(10**4, 10**4, 1, 10**3), "pass store=False"),
    "U": (lambda: lr.make_problem(10**9, 5, 2, 5, store=False), "lower those sizes"),
    "Y": (lambda: lr.make_problem(9, 10**9, 1, 5, completion=True), "lower those sizes"),
    "RandomDCT": (lambda: lr.operators.RandomDCT((10**6, 10, 10**6)), "lower its shape"),
    "cells": (
        lambda: lr.simulation.run(dict.fromkeys(GRID, range(1, 101))),
        "100,000,000 cells, but the limit is 1,000,000",
    ),
    "values": (lambda: lr.simulation.run(GRID | {"m": range(10**12)}), "m has more values"),
    "trials": (lambda: lr.simulation.run(GRID, 10**9), "lower trials"),
}


@pytest.fixture(autouse=True)
def limit_memory(monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 8 * 2**30)


@pytest.mark.parametrize(("call", "message"), CALLS.values(), ids=CALLS)
def test_an_excessive_size_is_rejected_before_allocation(call, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            call()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2**27


def test_the_rank_limit_grows_with_the_entries():
    entries = load_entries(np.ones((600, 600)))
    check_completion_size(entries, 150, 1)
    with pytest.raises(ValueError, match="at most 150"):
        check_completion_size(entries, 151, 1)


def test_a_cell_that_is_too_large_fails_alone():
    table = lr.simulation.run(GRID | {"q": [10, 2 * 10**9]}, 1)
    assert table["status"].tolist() == ["exact", "failed"]
    assert "memory limit" in table["failure"][1]

"""State does not pass between trials, and a checkpoint knows the parameters of its settings."""

import json
import shutil
import threading
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import fastlrmr as lr
from fastlrmr.aggregators import Bucketing, CenteredClipping, NearestNeighborMixing, TrimmedMean

BASE = {"n": 20, "q": 20, "rank": 1, "m": 40, "nodes": 5}
SAVED = Path(__file__).parents[1] / "released" / "0.1.0"


def scaled(factor):
    def rule(points):
        return factor * np.median(points, axis=0)

    return rule


def with_closure_state():
    count = 0

    def rule(points):
        nonlocal count
        count += 1
        return (1 - 0.5 / count) * points.mean(axis=0)

    return rule


class Locked:
    def __init__(self, factor):
        self.factor = factor
        self.calls = 0
        self.lock = threading.Lock()

    def __call__(self, points):
        self.calls += 1
        return (1 - self.factor / self.calls) * points.mean(axis=0)


def times(factor, points):
    return factor * points.mean(axis=0)


def defined(source, **scope):
    exec(source, scope := {"__name__": "study", **scope})
    return scope["rule"]


def config(factor):
    module = ModuleType("config")
    module.FACTOR = factor
    return module


@pytest.fixture
def path(tmp_path):
    return tmp_path / "grid.jsonl"


def test_state_changes_no_number_for_any_order_or_workers():
    rules = {
        "clipping": CenteredClipping(),
        "bucketing": Bucketing("mean"),
        "closure": with_closure_state(),
        "wrapped closure": NearestNeighborMixing(with_closure_state()),
        "global": defined(
            "def rule(p):\n global calls; calls += 1; return p.mean(0) * (1 - .5 / calls)", calls=0
        ),
        "object with a lock": Locked(0.5),
    }

    def errors(names, n_jobs=1):
        grid = BASE | {"aggregator": {name: rules[name] for name in names}, "attack": "alie"}
        table = lr.simulation.run(grid, 2, n_jobs=n_jobs)
        assert table["error"].max() < 1e-8
        return dict(zip(names, table["error"].reshape(-1, 2).tolist(), strict=True))

    forwards = errors(list(rules))
    assert errors(list(rules)[::-1]) == forwards
    assert rules.pop("object with a lock").calls == 0  # and a lock cannot go to a worker
    assert errors(list(rules), n_jobs=2).items() < forwards.items()


RULES = {
    "closure": scaled,
    "array in a closure": lambda x: scaled(np.array([x])),
    "default": lambda x: lambda points, factor=x: factor * points.mean(axis=0),
    "partial": lambda x: partial(times, x),
    "object": Locked,
    "method": lambda x: Locked(x).__call__,
    "ours": lambda x: NearestNeighborMixing(TrimmedMean(int(x))),
    "closure in ours": lambda x: Bucketing(scaled(x)),
    "code": lambda x: defined(f"def rule(points): return {x} * points.mean(0)"),
    "global": lambda x: defined("def rule(points): return X * points.mean(0)", X=x),
    "module": lambda x: defined("def rule(p): return c.FACTOR * p.mean(0)", c=config(x)),
    "class": lambda x: defined(
        f"class Rule:\n X = {x}\n def __call__(self, p): return self.X * p.mean(0)\nrule = Rule()"
    ),
}


@pytest.mark.parametrize("make", RULES.values(), ids=RULES)
def test_a_checkpoint_knows_the_parameters(make, path):
    def run(parameter):
        return lr.simulation.run(BASE | {"aggregator": {"a": make(parameter)}}, 1, checkpoint=path)

    first = run(1.0)
    text = path.read_text()
    assert first["error"][0] < 1e-8
    assert run(1.0)["seconds"] == first["seconds"]
    with pytest.raises(ValueError, match=r"different grid.*\(changed: setting aggregator\)"):
        run(0.9)
    assert path.read_text() == text


def test_another_process_resumes_with_metrics_and_traces(run_python):
    source = """
        import dataclasses, functools, numba, numpy as np, fastlrmr as lr

        @numba.njit
        def halve(x):
            return x / 2

        @dataclasses.dataclass
        class Rule:
            names: set
            rng: object = np.random.default_rng(0)

            @functools.cached_property
            def factor(self):
                return halve(len(self.names))

            def __call__(self, points):
                return self.factor * points.mean(axis=0)

        grid = dict(n=20, q=20, rank=1, m=40, nodes=4, aggregator={"a": Rule({"x", "y"})})
        metrics = {"size": lambda p, result: abs(result.U).max()}
        for U in range(2):  # a global that only shares its name with an attribute
            table = lr.simulation.run(grid, 1, metrics=metrics, trace=True, checkpoint="c.jsonl")
        print(table["status"], table)
    """
    first, second = (run_python(source, PYTHONHASHSEED=seed) for seed in "12")
    assert first.startswith("['exact']")
    assert first == second


def test_a_rule_that_was_used_alone_still_resumes(path):
    grid = BASE | {"aggregator": CenteredClipping()}
    first = lr.simulation.run(grid, 1, checkpoint=path)
    grid["aggregator"](np.ones((3, 2)))
    assert lr.simulation.run(grid, 1, checkpoint=path)["seconds"] == first["seconds"]


def test_a_checkpoint_refuses_what_it_cannot_read(path):
    factors = (1.0 for _ in range(10**6))
    grid = BASE | {"aggregator": lambda points: next(factors) * points.mean(axis=0)}
    with pytest.raises(ValueError, match=r"whether setting aggregator has changed.* generator"):
        lr.simulation.run(grid, 1, checkpoint=path)
    assert not path.exists()
    assert lr.simulation.run(grid, 1)["converged"].all()


OLD = {"n": 30, "q": 30, "rank": 2, "m": 40, "nodes": 4}
OLD |= {"attack": [None, "alie", lr.attacks.ReverseGradient(5)]}


def test_an_old_checkpoint_keeps_its_lines_and_says_which_rows_are_old(path):
    old = Path(shutil.copy(SAVED / "checkpoint.jsonl", path)).read_bytes()
    lr.simulation.run(OLD, 2, seed=3, checkpoint=path)
    assert path.read_bytes() == old
    options = {"seed": 3, "checkpoint": path, "metrics": {"one": lambda p, result: 1}}
    first, again = (lr.simulation.run(OLD, 3, **options) for _ in range(2))
    assert path.read_bytes().startswith(old)
    assert again["generator"].tolist() == ["numpy", "numpy", "philox"] * 3
    for name in ("bytes_sent", "one"):
        assert np.isnan(again[name]).tolist() == [True, True, False] * 3
    assert again["seconds"].tolist() == first["seconds"].tolist()


@pytest.mark.parametrize(("lines", "kept"), [(0, 0), (6, 5), (7, 6), (8, 6), (9, 6)])
def test_a_migration_that_is_cut_short_loses_no_whole_row(path, lines, kept):
    shutil.copy(SAVED / "checkpoint.jsonl", path)
    lr.simulation.run(OLD, 3, seed=3, checkpoint=path)
    written = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(written[:lines]) + written[lines][:-9])
    for _ in range(2):
        table = lr.simulation.run(OLD, 3, seed=3, checkpoint=path)
        assert (table["generator"] == "numpy").sum() == kept
    assert table["converged"].all()


def test_a_last_row_without_its_line_break_is_kept(path):
    path.write_bytes((SAVED / "checkpoint.jsonl").read_bytes().rstrip())
    for _ in range(2):
        table = lr.simulation.run(OLD, 3, seed=3, checkpoint=path)
        assert table["generator"].tolist() == ["numpy", "numpy", "philox"] * 3


def test_an_old_checkpoint_of_another_grid_is_refused(path):
    old = Path(shutil.copy(SAVED / "checkpoint.jsonl", path)).read_bytes()
    with pytest.raises(ValueError, match="different grid"):
        lr.simulation.run(OLD | {"m": 41}, 3, seed=3, checkpoint=path)
    assert path.read_bytes() == old


def test_an_old_checkpoint_of_functions_resumes_with_a_warning_and_then_knows_them(path):
    def run(factor, trials):
        grid = BASE | {"rank": [1, 99], "aggregator": scaled(factor), "dtype": np.float32}
        return lr.simulation.run(grid, trials, checkpoint=path)

    shutil.copy(SAVED / "checkpoint_of_a_closure.jsonl", path)
    header, *rows = map(json.loads, path.read_text().splitlines())
    with pytest.warns(UserWarning, match="knows aggregator only by name") as caught:
        table = run(1.0, 2)
    assert (caught[0].filename, len(rows)) == (__file__, 2)
    for cell, _, *saved in rows:
        np.testing.assert_equal([table[name][2 * cell] for name in header["columns"][2:]], saved)
    with pytest.raises(ValueError, match="changed: setting aggregator"):
        run(0.9, 2)

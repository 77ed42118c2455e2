"""Grids of trials: the table, the workers and the checkpoint."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastlrmr as lr

BASE = {"n": 20, "q": 20, "rank": 1, "m": 24, "nodes": 4}
GRID = BASE | {"attack": [None, "reverse_gradient"], "noise": [0, 0.01]}
PACKAGE_PARENT = Path(lr.__file__).parents[1]

KILLED_AT_THE_SEVENTH_SOLVE = f"""
import itertools, os, signal, sys
import fastlrmr as lr
from fastlrmr.simulation import _solvers

solves = itertools.count(1)

def recover(*args, **options):
    if next(solves) == 7:
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    return lr.recover(*args, **options)

_solvers.recover = recover
lr.simulation.run({GRID}, 3, checkpoint=sys.argv[1])
"""


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, cwd=PACKAGE_PARENT, capture_output=True, text=True, timeout=300)


def assert_same(table, other):
    frames = (pd.DataFrame(each).drop(columns="seconds") for each in (table, other))
    pd.testing.assert_frame_equal(*frames, check_exact=True)


@pytest.fixture(scope="module")
def table():
    table = lr.simulation.run(GRID, 3)
    assert table["converged"].all()
    return table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "grid.jsonl"


@pytest.fixture
def solves(monkeypatch):
    """The Y of each solve in this process."""
    seen = []

    def recover(A, Y, **options):
        seen.append(Y)
        return lr.recover(A, Y, **options)

    monkeypatch.setattr("fastlrmr.simulation._solvers.recover", recover)
    return seen


def test_each_row_can_be_reproduced_by_hand(table):
    frame = pd.DataFrame(table)
    assert frame.groupby(["attack", "noise"]).size().tolist() == [3] * 4
    for row in frame.itertuples():
        p = lr.make_problem(row.n, row.q, row.rank, row.m, noise=row.noise, seed=row.seed)
        adversary = None if row.attack == "none" else lr.Adversary(row.attack, [0])
        result = lr.recover(p.A, p.Y, 1, nodes=4, adversary=adversary, seed=row.seed)
        assert row.converged
        assert (row.error, row.n_iter) == (p.error(result), result.n_iter)
        assert (row.bytes_sent, row.generator) == (result.bytes_sent, "philox")
        assert (row.caught, row.falsely_accused) == (int(adversary is not None), 0)


def test_methods_share_problems_and_trials_do_not(solves):
    lr.simulation.run(BASE | {"method": ["auto", "altgdmin"], "max_iter": 2}, 2)
    assert [Y is solves[0] for Y in solves] == [True, True, False, False]
    assert not np.array_equal(solves[0], solves[2])


def test_a_cell_does_not_depend_on_the_rest_of_the_grid(table):
    alone = lr.simulation.run(BASE | {"attack": "reverse_gradient", "noise": 0.01}, 2)
    assert alone["error"].max() < 0.02  # NaN, from trials that failed, would compare equal
    np.testing.assert_array_equal(alone["error"], table["error"][9:11])
    assert lr.simulation.run(BASE, 1, seed=1)["error"][0] != table["error"][0]


def test_workers_give_the_same_table(table, path):
    assert_same(lr.simulation.run(GRID, 3, n_jobs=2, checkpoint=path), table)
    assert_same(lr.simulation.run(GRID, 3, checkpoint=path), table)


def test_labels_and_lists_of_grids():
    grids = [
        BASE | {"aggregator": {"mine": lambda points: points.mean(axis=0)}},
        BASE | {"m": np.array([30]), "attack": lr.attacks.Gaussian(5), "attackers": [(2,)]},
        BASE | {"solver_rank": "auto", "dtype": np.float64},
    ]
    table = lr.simulation.run(grids, 1)
    assert table["aggregator"].tolist() == ["mine", "none", "none"]
    assert table["attack"][1] == "Gaussian(scale=5)"
    assert (table["dtype"][2], table["caught"][1]) == ("float64", 1)
    assert table["converged"].all()
    assert table["error"].max() < 1e-8


def test_failing_trials_are_recorded_without_losing_the_rest():
    def broken(view):
        raise KeyError("oops")

    table = lr.simulation.run(BASE | {"rank": [99, 1], "attack": [broken, None]}, 1)
    assert table["status"].tolist() == ["failed"] * 3 + ["exact"]
    assert table["failure"][0].startswith("ValueError: rank must be")
    assert table["failure"][2:].tolist() == ["KeyError: 'oops'", ""]
    assert np.isnan(table["error"][:3]).all()


def test_nothing_is_printed_unless_asked(capfd):
    assert lr.simulation.run(BASE | {"max_iter": 1}, 2)["status"][0] == "max_iter"
    assert capfd.readouterr() == ("", "")
    lr.simulation.run(BASE, 2, progress=True)
    assert "2/2" in capfd.readouterr().err


def test_a_killed_grid_resumes_to_the_same_table(table, path, solves):
    killed = python(KILLED_AT_THE_SEVENTH_SOLVE, path)
    assert (killed.returncode != 0, killed.stderr) == (True, "")
    assert_same(lr.simulation.run(GRID, 3, checkpoint=path), table)
    assert len(solves) == 6


@pytest.mark.parametrize(
    ("kept", "rerun"), [(-1, 0), (-2, 1), (-30, 1), (20, 12), (0, 12), (None, 0)]
)
def test_a_torn_last_line_is_run_again(table, path, solves, kept, rerun):
    lr.simulation.run(GRID, 3, checkpoint=path)
    path.write_bytes(path.read_bytes()[:kept])
    assert_same(lr.simulation.run(GRID, 3, checkpoint=path), table)
    assert len(solves) == 12 + rerun
    assert len([json.loads(line) for line in path.read_text().splitlines()]) == 13


@pytest.mark.parametrize(("mark", "ending"), [(b"", b"\r\n"), (b"\xef\xbb\xbf", b"\n\n")])
def test_a_checkpoint_survives_an_editor(table, path, solves, mark, ending):
    lr.simulation.run(GRID, 2, checkpoint=path)
    path.write_bytes(mark + path.read_bytes().replace(b"\n", ending))
    for _ in range(2):
        assert_same(lr.simulation.run(GRID, 3, checkpoint=path), table)
    assert len(solves) == 12


def test_a_checkpoint_serves_more_or_fewer_trials(table, path, solves):
    first = lr.simulation.run(GRID, 1, checkpoint=path)
    assert_same(lr.simulation.run(GRID, 3, checkpoint=path), table)
    assert_same(lr.simulation.run(GRID, 1, checkpoint=path), first)
    assert len(solves) == 12


@pytest.mark.parametrize(
    ("edit", "change", "message"),
    [
        (lambda text: text[:-5], {"grid": BASE | {"m": 25}}, "different grid"),
        (lambda text: text, {"grid": BASE | {"m": {24: 25}}}, "different grid"),
        (lambda text: text, {"seed": 1}, "different grid or seed"),
        (lambda text: text.replace('"version": 3', '"version": 4'), {}, "format version 4"),
        (lambda text: text.replace("\n[0, 0", "\n[7, 0"), {}, "line 2 of .* is damaged"),
        (lambda text: text.replace("\n[0, 1", "\n?"), {}, "line 3 of .* is damaged"),
        (lambda text: text.replace("{}]", '{"round": 1}]'), {}, "line 2 of .* is damaged"),
        (lambda text: text, {"trace": True}, "changed: trace"),
        (lambda text: text, {"metrics": {"more": max}}, "changed: metrics"),
        (lambda text: "my notes", {}, "not a checkpoint"),
    ],
)
def test_a_foreign_file_is_refused_and_untouched(path, edit, change, message):
    call = {"grid": BASE, "trials": 2, "checkpoint": path}
    lr.simulation.run(**call)
    path.write_text(text := edit(path.read_text()), newline="\n")
    with pytest.raises(ValueError, match=message):
        lr.simulation.run(**call | change)
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (BASE | {"metod": "auto"}, "each setting must be one of.*'metod'"),
        (BASE | {"method": "fast"}, "method must be one of"),
        (BASE | {"attack": "rude"}, "attack must be"),
        (BASE | {"attack": "ones", "attackers": 0.3}, "attackers"),
        (BASE | {"seed": 1}, "each setting must be one of.*'seed'"),
        (BASE | {"participation": 2}, "participation must be"),
        (BASE | {"rounds": 5, "max_iter": 9}, "rounds sets max_iter"),
        (BASE | {"poison": "arsenic"}, "poison.* must be one of"),
        (BASE | {"size_spread": 0.5}, "size_spread must be a finite ratio"),
        (BASE | {"noise_spread": 3}, "multiplies noise"),
        ({"problem": lambda n: None}, "parameter `seed`"),
        ({"problem": lambda seed, width: None}, "lacks width"),
        ({"problem": lambda seed, error: None, "error": 1}, "has a column 'error'"),
        (BASE | {"m": []}, "one or more values"),
        (BASE | {"attack": [lambda view: 0, lambda view: 1]}, "dict from labels"),
        ({"n": 5, "q": 5}, "lacks rank, m"),
        ([], "grid must be a dict"),
    ],
)
def test_a_bad_grid_fails_before_any_trial(grid, message, path):
    with pytest.raises(ValueError, match=message):
        lr.simulation.run(grid, checkpoint=path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("module", "options", "extra"),
    [("joblib", {"n_jobs": 2}, "simulation"), ("tqdm.auto", {"progress": True}, "progress")],
)
def test_a_missing_extra_is_named(monkeypatch, module, options, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"fastlrmr\[{extra}\]"):
        lr.simulation.run(BASE, 1, **options)


def test_extras_are_imported_lazily():
    code = "import sys, fastlrmr as lr; lr.simulation.run, lr.plot.convergence; print(*sys.modules)"
    loaded = set(python(code).stdout.split())
    assert "fastlrmr.plot" in loaded
    assert not loaded & {"joblib", "tqdm", "matplotlib", "pandas"}

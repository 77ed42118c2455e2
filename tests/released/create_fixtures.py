"""Save every public object and file format of the installed version, for `test_released.py`.

    python tests/released/create_fixtures.py OUTPUT_DIRECTORY

Run it once for a release, with that release's code. Never regenerate a release's files.
"""

import pickle
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import scipy.sparse

import fastlrmr as lr
from fastlrmr import aggregators, attacks, operators
from fastlrmr._cli import main as run_command
from fastlrmr.estimators import MultiTaskRegressor


def create_problems():
    return {
        "dense": lr.make_problem(10, 12, 2, 24),
        "noisy": lr.make_problem(10, 12, 2, 24, noise=0.01),
        "float32": lr.make_problem(8, 10, 1, 12, dtype=np.float32),
        "complex": lr.make_problem(8, 10, 1, 12, dtype=np.complex128),
        "generated": lr.make_problem(10, 12, 2, 24, store=False),
        "magnitudes": lr.make_problem(8, 12, 1, 32, magnitudes=True),
        "completion": lr.make_problem(20, 30, 2, 14, completion=True),
    }


def create_results(problems):
    dense, adversary = problems["dense"], lr.Adversary("reverse_gradient", [1])
    results = {
        name: lr.recover(problem.A, problem.Y, magnitudes=problem.magnitudes)
        for name, problem in problems.items()
        if not problem.completion
    }
    return results | {
        "completion": lr.complete(problems["completion"].M),
        "attacked": lr.recover(dense.A, dense.Y, 2, nodes=4, adversary=adversary),
        "columns": lr.recover(dense.A, dense.Y, 2, nodes=2, split="columns"),
        "altgdmin": lr.recover(dense.A, dense.Y, 2, method="altgdmin"),
    }


def create_round(problem):
    """Return a round as the callback gets it, with its U."""
    rounds = []
    lr.recover(problem.A, problem.Y, 2, nodes=3, callback=rounds.append)
    return rounds[-1]


def create_adversaries():
    return {
        "named": {name: lr.Adversary(name, [1]) for name in attacks.ATTACKS},
        "objects": {name: lr.Adversary(attack, [1]) for name, attack in attacks.ATTACKS.items()},
        "configured": lr.Adversary(
            attacks.LittleIsEnough(tau=2.5), [3, 0], redraw=True, spare_start=True
        ),
    }


def create_operators(rng):
    """Return each operator with an input U and its product A_k U."""
    masks, coils = rng.random((12, 4, 4)) < 0.7, rng.normal(size=(2, 4, 4)) + 1j
    matrices = list(rng.normal(size=(12, 10, 8)))
    instances = {
        "Gaussian": operators.Gaussian((12, 10, 8), seed=3),
        "RandomDCT": operators.RandomDCT((12, 10, 16), seed=3),
        "MaskedFourier": operators.MaskedFourier(masks),
        "MaskedFourier with coils": operators.MaskedFourier(masks, coils=coils, centered=True),
        "PerColumn": operators.PerColumn([scipy.sparse.csr_array(matrices[0]), *matrices[1:]]),
    }
    records = {}
    for name, operator in instances.items():
        q, _, n = operator.shape
        U = rng.normal(size=(n, 1)).astype(operator.dtype)
        records[name] = operator, U, operator.forward(U, np.arange(q))
    return records


def create_aggregators(rng):
    """Return some points, and each rule, after one call, with the result of its next call."""
    points = rng.normal(size=(11, 4))
    rules = [
        aggregators.CAF(f=2),
        aggregators.AdaptiveClipping("geometric_median", f=2),
        aggregators.Bucketing(aggregators.CoordinateMedian(), s=2, seed=5),
        aggregators.Bulyan(f=1),
        aggregators.CenteredClipping(iterations=2),
        aggregators.CoordinateMedian(),
        aggregators.FilteredMean(),
        aggregators.GeometricMedian(),
        aggregators.Krum(f=2),
        aggregators.MeaMed(f=2),
        aggregators.Mean(),
        aggregators.MultiKrum(f=2, m=5),
        aggregators.NearestNeighborMixing(aggregators.TrimmedMean(f=1), f=2),
        aggregators.TrimmedMean(f=2),
    ]
    records = {}
    for rule in rules:
        rule(points)  # so that a stateful rule is saved with state
        records[type(rule).__name__] = rule, pickle.loads(pickle.dumps(rule))(points)
    return points, records


def create_pca_result(rng):
    """Return the result, some samples and their coordinates."""
    shards = 5 + rng.normal(size=(4, 30, 6)) * [9, 6, 1, 1, 1, 1]
    result = lr.federated_pca(shards, 2, center=True, adversary=lr.Adversary("orthogonal", [2]))
    return result, shards[0, :3], result.transform(shards[0, :3])


def create_estimator(rng):
    """Return the fitted model, its table as a dict of columns, y, and its predictions."""
    tasks, features = np.arange(180) % 12, rng.normal(size=(180, 3))
    y = features @ [1, 2, 3] * (1 + tasks / 12) + rng.normal(size=12)[tasks]
    y += 0.05 * rng.normal(size=180)
    columns = dict(zip("abc", features.T, strict=True))
    columns |= {"task": [f"task {task}" for task in tasks], "site": np.arange(180) // 60}
    model = MultiTaskRegressor("task", node="site").fit(pd.DataFrame(columns), y)
    return model, columns, y, model.predict(pd.DataFrame(columns))


def run_simulation(checkpoint_path):
    grid = {"n": 20, "q": 20, "rank": 1, "m": 40, "nodes": 4}
    grid["attack"] = ["alie", attacks.ReverseGradient(5)]
    grid["aggregator"] = aggregators.TrimmedMean(f=1)
    return lr.simulation.run(grid, trials=2, seed=3, trace=True, checkpoint=checkpoint_path)


def write_result_file(problem, output_path):
    with TemporaryDirectory() as directory:
        input_path = Path(directory, "input.npz")
        np.savez(input_path, A=problem.A, Y=problem.Y)
        assert run_command(["recover", str(input_path), "-o", str(output_path)]) == 0


def write_fixtures(output_directory):
    output_directory.mkdir()
    rng, problems = np.random.default_rng(0), create_problems()
    results = create_results(problems)
    objects = {
        "problems": problems,
        "results": results,
        "round": create_round(problems["dense"]),
        "prior": results["noisy"].prior,
        "statuses": {status.name: status for status in lr.Status},
        "adversaries": create_adversaries(),
        "operators": create_operators(rng),
        "aggregators": create_aggregators(rng),
        "pca": create_pca_result(rng),
        "estimator": create_estimator(rng),
        "simulation_table": run_simulation(output_directory / "checkpoint.jsonl"),
    }
    for name, value in objects.items():
        (output_directory / f"{name}.pickle").write_bytes(pickle.dumps(value, protocol=4))
    write_result_file(problems["dense"], output_directory / "result.npz")


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))

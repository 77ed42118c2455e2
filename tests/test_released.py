"""What users saved with a released version opens whole. `released/` holds such files."""

import dataclasses
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from benchmarks.random_problems import ATTACK_NAMES
from sklearn.base import clone

import fastlrmr as lr
from fastlrmr._cli import main

SAVED = Path(__file__).parent / "released" / "0.1.0"
SAVED_2F1C550 = SAVED.with_name("2f1c550")  # written by released/create_fixtures.py

# The largest relative error of a solve of each stored problem.
PROBLEM_TOLERANCES = {
    "dense": 1e-8,
    "noisy": 0.02,
    "float32": 1e-4,
    "complex": 1e-8,
    "generated": 1e-8,
    "magnitudes": 1e-8,
    "completion": 1e-8,
}


@pytest.fixture(scope="module")
def problem():
    return pickle.loads((SAVED / "problem.pickle").read_bytes())


def test_a_pickled_problem(problem):
    assert repr(problem) == "Problem(n=10, q=12, rank=2, m=24, dtype=float64)"
    np.testing.assert_allclose(np.einsum("kmn,nk->mk", problem.A, problem.X), problem.Y)


def test_a_pickled_result(problem):
    result = pickle.loads((SAVED / "result.pickle").read_bytes())
    assert "status=EXACT" in repr(result)
    assert (result.suspects, result.n_iter, result.history[-1].index) == ([1], 33, 33)
    assert problem.error(result.X) < 1e-9
    assert problem.error(result.estimate_columns(problem.A[:, :5], problem.Y[:5])) < 1e-8


def test_a_pickled_pca_result():
    result = pickle.loads((SAVED / "pca.pickle").read_bytes())
    assert repr(result) == "PCAResult(n=2, rank=1, nodes=3, suspects=[2])"
    assert abs(result.transform([3, 4])) == pytest.approx([5])
    assert np.isnan(result.explained_variance).all()


def check_result_file(saved_path, problem, tmp_path):
    np.savez(tmp_path / "in.npz", A=problem.A, Y=problem.Y)
    assert main(["recover", str(tmp_path / "in.npz"), "-o", str(tmp_path / "out.npz")]) == 0
    with np.load(saved_path) as old, np.load(tmp_path / "out.npz") as new:
        for name, array in old.items():
            assert (new[name].dtype.kind, new[name].shape) == (array.dtype.kind, array.shape)
        np.testing.assert_allclose(new["U"] @ new["B"], old["U"] @ old["B"], atol=1e-8)


def test_a_result_file_has_the_same_variables(problem, tmp_path):
    check_result_file(SAVED / "result.npz", problem, tmp_path)


def test_a_checkpoint_resumes_with_all_its_rows(tmp_path):
    path = shutil.copy(SAVED / "checkpoint.jsonl", tmp_path)
    header, *rows = map(json.loads, Path(path).read_text().splitlines())
    attacks = [None, "alie", lr.attacks.ReverseGradient(5)]
    grid = {"n": 30, "q": 30, "rank": 2, "m": 40, "nodes": 4, "attack": attacks}
    table = lr.simulation.run(grid, trials=3, seed=3, checkpoint=path)
    assert len(rows) == 6
    for cell, trial, *saved in rows:
        assert [table[name][3 * cell + trial] for name in header["columns"][2:]] == saved
    assert table["converged"].all()


def load_pickle(name):
    return pickle.loads((SAVED_2F1C550 / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize(("name", "tolerance"), PROBLEM_TOLERANCES.items())
def test_a_problem_of_2f1c550_can_be_solved(name, tolerance):
    problem = load_pickle("problems")[name]
    assert repr(problem).startswith(f"Problem(n={len(problem.U)}, ")
    if problem.completion:
        result = lr.complete(problem.M)
    else:
        result = lr.recover(problem.A, problem.Y, magnitudes=problem.magnitudes)
    assert problem.error(result) < tolerance


@pytest.mark.parametrize("name", [*PROBLEM_TOLERANCES, "attacked", "columns", "altgdmin"])
def test_a_result_of_2f1c550_keeps_its_attributes_and_methods(name):
    problem_name = name if name in PROBLEM_TOLERANCES else "dense"
    problem = load_pickle("problems")[problem_name]
    result = load_pickle("results")[name]
    tolerance = PROBLEM_TOLERANCES[problem_name]
    assert result.status is (lr.Status.NOISE_FLOOR if name == "noisy" else lr.Status.EXACT)
    assert repr(result).startswith(f"Result(status={result.status.name}, ")
    assert result.suspects == ([1] if name == "attacked" else [])
    assert result.undetermined_rows == result.undetermined_columns == []
    assert (result.rank, result.magnitudes) == (len(problem.B), problem.magnitudes)
    assert result.history[-1].index == result.n_iter
    assert problem.error(result) < tolerance
    np.testing.assert_allclose(result.predict([0, 5], [7, 2]), result.X[[0, 5], [7, 2]], rtol=1e-5)
    A = np.eye(len(problem.U))[problem.A] if problem.completion else problem.A
    assert problem.error(result.estimate_columns(A, problem.Y)) < tolerance
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).X, result.X)


@pytest.mark.parametrize("name", ["results", "problems", "round", "prior", "pca"])
def test_objects_of_2f1c550_have_every_current_field(name):
    stored = load_pickle(name)
    instances = stored.values() if isinstance(stored, dict) else [stored]
    for instance in [stored[0]] if name == "pca" else instances:
        fields = dataclasses.fields(instance)
        assert [field.name for field in fields if not hasattr(instance, field.name)] == []


def test_a_round_of_2f1c550():
    record = load_pickle("round")
    problem = load_pickle("problems")["dense"]
    assert isinstance(record, lr.Round)
    assert (record.rank, record.dropped) == (2, ())
    assert record.weights.sum() == pytest.approx(1)
    assert record.bytes_sent > 0
    assert lr.subspace_distance(record.U, problem.U) < 1e-8


def test_a_prior_of_2f1c550():
    prior = load_pickle("prior")
    problem = load_pickle("problems")["noisy"]
    assert isinstance(prior, lr.Prior)
    assert (prior.mean.shape, prior.factor.shape) == ((2,), (2, 2))
    assert prior.noise == pytest.approx(0.01 * problem.Y.std(), rel=0.3)


def test_every_status_of_2f1c550():
    statuses = load_pickle("statuses")
    assert len(statuses) == 8
    assert all(status is lr.Status[name] for name, status in statuses.items())


def test_a_pca_result_of_2f1c550():
    result, samples, expected = load_pickle("pca")
    assert repr(result) == "PCAResult(n=6, rank=2, nodes=4, suspects=[2])"
    assert 0.9 < result.explained_variance_ratio.sum() < 1
    np.testing.assert_allclose(result.transform(samples), expected)


@pytest.mark.parametrize("name", ATTACK_NAMES)
def test_an_adversary_of_2f1c550_attacks_alike_by_name_and_as_an_object(name):
    adversaries = load_pickle("adversaries")
    problem = load_pickle("problems")["dense"]
    named = adversaries["named"][name]
    with_object = adversaries["objects"][name]
    assert named == lr.Adversary(name, [1])
    assert repr(with_object) == repr(lr.Adversary(lr.attacks.ATTACKS[name], [1]))
    first, second = (
        lr.recover(problem.A, problem.Y, 2, nodes=4, adversary=adversary)
        for adversary in (named, with_object)
    )
    assert problem.error(first) < 1e-8
    np.testing.assert_array_equal(first.X, second.X)


def test_an_adversary_of_2f1c550_keeps_its_parameters():
    attack = lr.attacks.LittleIsEnough(tau=2.5)
    expected = lr.Adversary(attack, [0, 3], redraw=True, spare_start=True)
    assert load_pickle("adversaries")["configured"] == expected


@pytest.mark.parametrize(
    "name", ["Gaussian", "RandomDCT", "MaskedFourier", "MaskedFourier with coils", "PerColumn"]
)
def test_an_operator_of_2f1c550_applies_the_same_matrices(name):
    operator, U, products = load_pickle("operators")[name]
    q, m, _ = operator.shape
    np.testing.assert_allclose(operator.forward(U, np.arange(q)), products, atol=1e-12)
    lr.operators.check_adjoint(operator)
    B = np.linspace(1, 2, q)
    row_counts = getattr(operator, "row_counts", [m] * q)
    Y = [B[k] * products[k, : row_counts[k], 0] for k in range(q)]
    np.testing.assert_allclose(lr.recover(operator, Y, 1).X, U * B, atol=1e-7)


def test_aggregators_of_2f1c550_keep_their_parameters_and_state():
    points, records = load_pickle("aggregators")
    problem = load_pickle("problems")["dense"]
    assert len(records) == 14
    for name, (rule, expected) in records.items():
        assert type(rule) is getattr(lr.aggregators, name)
        np.testing.assert_allclose(rule(points), expected, atol=1e-8, err_msg=name)
    rule = records["NearestNeighborMixing"][0]
    assert problem.error(lr.recover(problem.A, problem.Y, 2, nodes=5, aggregator=rule)) < 1e-8


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_an_estimator_of_2f1c550_predicts_the_same_and_can_be_refitted():
    model, columns, y, expected = load_pickle("estimator")
    table = pd.DataFrame(columns)
    np.testing.assert_allclose(model.predict(table), expected)
    prior_mean = table[list("abc")] @ model.mean_coef_ + model.mean_intercept_
    np.testing.assert_allclose(model.predict(table.assign(task="unseen")), prior_mean)
    assert model.result_.converged
    with pytest.raises(ValueError, match="needs a refit"):
        model.predict(table, return_std=True)
    assert clone(model).fit(table, y).score(table, y) > 0.99


def test_a_simulation_table_of_2f1c550_expands_by_round():
    table = load_pickle("simulation_table")
    assert pd.DataFrame(table).groupby("attack")["converged"].sum().tolist() == [2, 2]
    assert len(lr.simulation.by_round(table)["round"]) == table["n_iter"].sum()


def test_a_checkpoint_of_2f1c550_resumes_with_all_its_rows(tmp_path):
    path = shutil.copy(SAVED_2F1C550 / "checkpoint.jsonl", tmp_path)
    assert json.loads(Path(path).read_text().splitlines()[0])["version"] == 2
    grid = {"n": 20, "q": 20, "rank": 1, "m": 40, "nodes": 4}
    grid["attack"] = ["alie", lr.attacks.ReverseGradient(5)]
    grid["aggregator"] = lr.aggregators.TrimmedMean(f=1)
    table = lr.simulation.run(grid, trials=3, seed=3, trace=True, checkpoint=path)
    restored = table["trial"] < 2
    for name, expected in load_pickle("simulation_table").items():  # "seconds" would show a rerun
        np.testing.assert_equal(table[name][restored].tolist(), expected.tolist(), err_msg=name)
    assert table["converged"].all()


def test_a_result_file_of_2f1c550_has_the_same_variables(tmp_path):
    check_result_file(SAVED_2F1C550 / "result.npz", load_pickle("problems")["dense"], tmp_path)

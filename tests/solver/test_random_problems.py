"""The random sweeps draw stable problems, and score results fairly."""

from types import SimpleNamespace

import numpy as np
import pytest
from benchmarks.problem_variants import VARIANTS, compute_measurements, compute_node_indices
from benchmarks.random_problems import (
    compute_oracle,
    draw,
    draw_wide,
    get_variant_name,
    score_result,
)
from hard_problems import HARD_SEEDS, load_hard_case


def draw_noiseless_cases(variant):
    """Return the variant's noiseless problems with Gaussian A among the first 200 seeds."""
    cases = (draw_wide(seed) for seed in range(200) if get_variant_name(seed) == variant)
    selected = [case for case in cases if "A Gaussian" in case.name and case.name.endswith("=0")]
    assert len(selected) >= 3
    return selected[:3]


def create_result(X, undetermined_rows=()):
    return SimpleNamespace(
        X=X,
        converged=True,
        residual=0.0,
        suspects=[],
        undetermined_rows=list(undetermined_rows),
        undetermined_columns=[],
    )


@pytest.mark.parametrize("seed", HARD_SEEDS)
def test_a_seed_still_draws_its_stored_problem(seed):
    stored = load_hard_case(seed)
    drawn = draw(seed)
    assert (stored.name, stored.options) == (drawn.name, drawn.options)
    for name in ("A", "Y", "U", "B", "honest"):
        np.testing.assert_allclose(getattr(stored, name), getattr(drawn, name), atol=1e-10)


@pytest.mark.parametrize("variant", VARIANTS)
def test_measurements_that_the_oracle_uses_follow_the_model(variant):
    for case in draw_noiseless_cases(variant):
        errors = (case.Y - compute_measurements(case.A, case.U @ case.B)).T
        assert abs(errors * ~case.excluded).max() < 1e-10


@pytest.mark.parametrize("variant", ["gross outliers", "moderate outliers"])
def test_the_oracle_excludes_outliers(variant):
    for case in draw_noiseless_cases(variant):
        assert compute_oracle(case)[0] < 1e-10
        assert compute_oracle(case._replace(excluded=np.False_))[0] > 1e-3


def test_the_oracle_takes_the_best_rank_of_a_decaying_spectrum():
    case = max(draw_noiseless_cases("decaying spectrum"), key=lambda case: len(case.oracle_ranks))
    lowest_rank_error = compute_oracle(case._replace(oracle_ranks=case.oracle_ranks[:1]))[0]
    assert 0 < compute_oracle(case)[0] < lowest_rank_error


def test_a_solved_result_may_list_only_the_features_that_a_minority_measures():
    case = draw_noiseless_cases("minority features")[0]
    X = case.U @ case.B
    oracle = compute_oracle(case)
    features = list(case.minority_features)
    node_indices = compute_node_indices(case.options, *case.honest.shape)
    measuring_nodes = np.unique(node_indices[case.A[..., features].any(axis=2)])
    assert 0 < 2 * len(measuring_nodes) < len(case.options["nodes"])
    X[features] = 0
    assert score_result(case, create_result(X, features), oracle)[0]["solved"]
    assert score_result(case, create_result(X), oracle)[0]["wrong"]
    assert not score_result(case, create_result(X, range(len(X))), oracle)[0]["solved"]

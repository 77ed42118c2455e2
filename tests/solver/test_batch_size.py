"""The schedule: batches grow at a noise floor, and shrink when the residual falls again."""

import numpy as np

import fastlrmr as lr

SIZES = {"n": 100, "q": 2000, "rank": 2, "m": 40}


def get_fractions(result):
    return np.diff([record.passes for record in result.history])


def test_an_exact_solve_reads_small_batches_until_its_last_round():
    p = lr.make_problem(**SIZES)
    result = lr.recover(p.A, p.Y, 2)
    fractions = get_fractions(result)
    assert result.status is lr.Status.EXACT
    assert np.median(fractions) < 0.2
    assert np.isclose(fractions[-1], 1)


def test_batches_grow_to_the_full_data_at_a_noise_floor():
    p = lr.make_problem(**SIZES, noise=0.05)
    result = lr.recover(p.A, p.Y, 2)
    fractions = get_fractions(result)
    assert result.status is lr.Status.NOISE_FLOOR
    assert fractions[0] < 0.2
    assert np.isclose(fractions[-1], 1)
    assert result.passes < 7


def test_a_tall_matrix_needs_no_identifiability_rounds():
    """Single columns have more unknowns than rows, but every direction has enough columns."""
    p = lr.make_problem(n=1000, q=100, rank=2, m=100, seed=1)
    result = lr.recover(p.A, p.Y, 2)
    assert result.status is lr.Status.EXACT
    assert not any(record.is_trial for record in result.history)

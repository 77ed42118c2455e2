"""The mixed model's algebra, against dense formulas on the covariance of all of y."""

import numpy as np
import pytest

from fastlrmr._backends.tables import compute_row_variances
from fastlrmr._data.tables import Table, standardize_table
from fastlrmr._models.mixed.design import create_design
from fastlrmr._models.mixed.diagnostics import create_partition, diagnose_fit
from fastlrmr._models.mixed.posterior import Parameters, compute_posterior, get_posterior_factors
from fastlrmr._models.mixed.rounds import Iterate, descend
from fastlrmr._models.mixed.steps import compute_step
from fastlrmr._node.tables import TableNode
from fastlrmr._solver.context import SolveContext
from fastlrmr._solver.options import Options


class DenseProblem:
    """A small weighted table, whose last row is left out of the fit."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.tasks = np.append(np.arange(8), rng.integers(8, size=52))
        self.sites = np.zeros(60, int)
        weights = rng.uniform(0.5, 2, 60)
        y = rng.normal(size=60) + 2 * rng.normal(size=8)[self.tasks]
        table = Table(rng.normal(size=(60, 3)), y, self.tasks, self.sites, weights)
        standard = standardize_table(table, True)
        self.context = SolveContext(TableNode(table, standard), Options())
        self.design = create_design(self.context, self.tasks, np.arange(60) < 59, True)
        values = standard.values * np.sqrt(weights)[:, None]
        self.A = values[:, :-1] @ self.design.rows.transform
        self.y = values[:, -1]
        self.parameters = Parameters(rng.normal(size=(4, 2)), rng.normal(size=4), 0.7, 0)

    def compute_covariance(self, basis, noise):
        is_same_task = self.tasks[:, None] == self.tasks
        return is_same_task * (self.A @ basis @ basis.T @ self.A.T) + noise**2 * np.eye(60)

    def compute_deviance(self, basis, noise):
        A = self.A[:59]
        covariance = self.compute_covariance(basis, noise)[:59, :59]
        precision = np.linalg.inv(covariance)
        information = A.T @ precision @ A
        residuals = self.y[:59] - A @ np.linalg.solve(information, A.T @ precision @ self.y[:59])
        determinants = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1]
        return determinants + residuals @ precision @ residuals

    def differentiate_deviance(self, basis, noise):
        steps = 1e-5 * np.eye(basis.size).reshape(-1, *basis.shape)
        differences = [
            self.compute_deviance(basis + step, noise) - self.compute_deviance(basis - step, noise)
            for step in steps
        ]
        return np.reshape(differences, basis.shape) / 2e-5

    def predict_row(self, row):
        """Return the error and the variance of a row's prediction from the other fitted rows."""
        others = np.setdiff1d(np.arange(59), row)
        covariance = self.compute_covariance(self.parameters.basis, self.parameters.noise)
        covariance += 1e6 * self.A @ self.A.T  # a flat prior on the mean
        gains = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, row])
        variance = covariance[row, row] - gains @ covariance[others, row]
        return self.y[row] - gains @ self.y[others], variance


@pytest.fixture(params=range(2))
def problem(request):
    return DenseProblem(request.param)


def test_the_deviance_and_its_gradient_are_those_of_restricted_likelihood(problem):
    basis, _, noise, _ = problem.parameters
    posterior = compute_posterior(problem.context, problem.design, problem.parameters)
    assert posterior.deviance == pytest.approx(problem.compute_deviance(basis, noise))
    expected = problem.differentiate_deviance(basis, noise)
    np.testing.assert_allclose(-2 * posterior.gradient, expected, atol=1e-5)


def test_a_descent_ends_at_a_minimum_of_the_deviance(problem):
    start = problem.parameters._replace(basis=problem.design.intercept, fixed_count=1)
    basis, _, noise, _ = descend(problem.context, problem.design, start).posterior.parameters
    scales = [(1.05, 1), (0.95, 1), (1, 1.02), (1, 0.98)]
    neighbors = [problem.compute_deviance(a * basis, b * noise) for a, b in scales]
    assert problem.compute_deviance(basis, noise) < min(neighbors)


def test_residuals_and_variances_are_those_of_leaving_a_row_out(problem):
    context = problem.context
    posterior = compute_posterior(context, problem.design, problem.parameters)
    iterate = Iterate(problem.design, posterior, compute_step(problem.design, posterior))
    partition = create_partition(problem.tasks, problem.sites, np.ones(1, bool))
    diagnosis = diagnose_fit(context, iterate, partition, problem.design.rows.mask)
    errors, variances = np.transpose([problem.predict_row(row) for row in range(60)])
    noise = problem.parameters.noise
    np.testing.assert_allclose(diagnosis.residuals / noise, errors / variances**0.5, atol=1e-4)
    factors = get_posterior_factors(posterior, diagnosis.fits)
    fitted_variances = sum(compute_row_variances(problem.A, factors, problem.tasks))
    assert fitted_variances[59] + noise**2 == pytest.approx(variances[59], rel=1e-4)

"""The bank of filters, against weighted least squares."""

import numpy as np
import pytest

from fastlrmr._base.linalg import gaussian
from fastlrmr._config import SolverConfig
from fastlrmr._models.tracking.filters import FilterBank, Measurement

CONFIG = SolverConfig(max_filter_deviance=np.inf)


@pytest.mark.parametrize("dtype", [float, complex])
def test_each_filter_is_a_discounted_least_squares_fit(dtype):
    rng = np.random.default_rng(0)
    U = np.zeros((5, 2), dtype)
    filters = FilterBank.create(U, np.zeros((2, 2)), CONFIG)
    observations = gaussian(rng, (6, 5, 2), dtype)
    factors = gaussian(rng, (6, 2, 3), dtype)
    informations = factors @ factors.conj().swapaxes(1, 2)
    for observation, information in zip(observations, informations, strict=True):
        error = U - observation
        filters, move = filters.update(
            Measurement(error, error[None], information, np.zeros(2)), CONFIG
        )
        U = U + move
    assert not filters.offsets[filters.best_index].any()
    for offset, length in zip(filters.offsets, filters.memory_lengths, strict=True):
        weighted = informations * ((1 - 1 / length) ** np.arange(6)[::-1])[:, None, None]
        expected = (observations @ weighted).sum(axis=0) @ np.linalg.inv(weighted.sum(axis=0))
        np.testing.assert_allclose(U + offset, expected, atol=1e-10)


def test_a_minority_of_nodes_cannot_select_the_filter():
    offsets = np.array([-1.0, 0.0]).reshape(2, 1, 1)  # the first filter has removed an error of 1
    filters = FilterBank(offsets, np.ones((2, 1, 1)), np.zeros(2))
    node_errors = np.array([1, 1, 1, -1e6, -1e6]).reshape(5, 1, 1)
    measurement = Measurement(np.zeros((1, 1)), node_errors, np.ones((1, 1)), np.zeros(1))
    assert filters.update(measurement, CONFIG)[0].best_index == 0

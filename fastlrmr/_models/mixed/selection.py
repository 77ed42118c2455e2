"""Choose the sites, the rows and the directions of a fit. Each is tested on a fit to the others."""

import numpy as np

from ..._base.types import Array
from ..._protocol.tables import TableSurveyRequest
from ..._solver.context import SolveContext
from .design import Design, create_design, query_table
from .diagnostics import Diagnosis, Partition, create_partition, diagnose_fit
from .outliers import RowScreen, find_inlier_rows, screen_rows
from .rank import add_directions, fit_intercepts
from .rounds import Iterate, convert_parameters, descend
from .sites import (
    find_dominant_sites,
    is_fit_harmed,
    measure_site_excess,
    screen_sites,
    select_trusted_sites,
)


class FitSelector:
    def __init__(
        self, context: SolveContext, tasks: Array, sites: Array, has_intercept: bool
    ) -> None:
        self._context = context
        self._config = context.config
        self._tasks = tasks
        self._sites = sites
        self._has_intercept = has_intercept
        self._survey = query_table(context, TableSurveyRequest(int(sites.max()) + 1))

    def select_fit(self) -> Diagnosis:
        """Alternate between a fit to the trusted sites and a test of all sites."""
        config = self._config
        trusted_sites = screen_sites(self._survey["site_energies"], config)
        if len(trusted_sites) <= 2:  # there is no majority
            return self._fit_rows(trusted_sites)
        # A direction can absorb false slopes, so the first test has none, and is provisional.
        partition, screen = self._screen_rows(trusted_sites)
        iterate = fit_intercepts(self._context, self._create_design(partition, screen.inlier_mask))
        diagnosis = diagnose_fit(self._context, iterate, partition, screen.inlier_mask)
        excess = np.where(trusted_sites, measure_site_excess(diagnosis, config), np.inf)
        trusted_sites = select_trusted_sites(excess, 1.0)
        diagnosis = self._fit_rows(trusted_sites)
        is_banned = np.zeros_like(trusted_sites)
        for _ in range(config.max_pooling_count):
            excess = np.where(is_banned, np.inf, measure_site_excess(diagnosis, config))
            trusted_sites = select_trusted_sites(excess, config.site_variance_ratio)
            is_changed = trusted_sites != diagnosis.partition.trusted_sites
            if not is_changed.any():
                break
            candidate = self._fit_rows(trusted_sites)
            # A site of high leverage has small residuals, so only the other sites show the harm.
            is_doubtful = (excess > 1) | find_dominant_sites(diagnosis, config)
            is_doubtful &= is_changed & trusted_sites
            fits = (diagnosis.iterate, candidate.iterate)
            if is_doubtful.any() and is_fit_harmed(self._context, *fits, is_doubtful.sum()):
                is_banned |= is_doubtful
            else:
                diagnosis = candidate
        return diagnosis

    def _screen_rows(self, trusted_sites: Array) -> tuple[Partition, RowScreen]:
        partition = create_partition(self._tasks, self._sites, trusted_sites)
        deviations = (self._survey["target_deviations"], self._survey["feature_deviations"])
        return partition, screen_rows(*deviations, partition, self._config)

    def _create_design(self, partition: Partition, inlier_mask: Array) -> Design:
        mask = inlier_mask & partition.trusted_rows
        return create_design(self._context, self._tasks, mask, self._has_intercept)

    def _fit_rows(self, trusted_sites: Array) -> Diagnosis:
        """Alternate between a fit to the inliers and a test of all rows, until a mask repeats."""
        partition, screen = self._screen_rows(trusted_sites)
        inlier_mask = screen.inlier_mask
        iterate = None
        tried_masks: set[bytes] = set()
        while len(tried_masks) < self._config.max_refit_count:
            iterate = self._refit(self._create_design(partition, inlier_mask), iterate)
            diagnosis = diagnose_fit(self._context, iterate, partition, inlier_mask)
            tried_masks.add(inlier_mask.tobytes())
            inlier_mask = find_inlier_rows(diagnosis, screen, self._config)
            if inlier_mask.tobytes() in tried_masks:
                break
        return diagnosis

    def _refit(self, design: Design, previous: Iterate | None) -> Iterate:
        """Keep the directions of the previous fit, unless the new rows change the noise level."""
        context = self._context
        shapes = (design.size, design.intercept.shape)
        if previous and shapes == (previous.design.size, previous.design.intercept.shape):
            start = convert_parameters(previous, design)
            iterate = descend(context, design, start)
            noise_ratio = iterate.posterior.parameters.noise / start.noise
            if abs(noise_ratio - 1) < self._config.noise_tolerance:
                return iterate
        return add_directions(context, fit_intercepts(context, design))

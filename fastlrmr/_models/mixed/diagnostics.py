"""Fit every task and every excluded site at the learned parameters, and studentise the rows.

A site that is not trusted has no part in the parameters. Each of its blocks, the rows that it has
of one task, is fitted together with that task's trusted rows. So all sites are measured alike.
"""

from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from ..._protocol.tables import GroupProductRequest, RowResidualRequest
from ..._solver.context import SolveContext
from .design import query_table
from .posterior import GroupFits, fit_groups, get_posterior_factors
from .rounds import Iterate

_MIN_VARIANCE = 1e-9  # of a residual, over the noise's; that of a row of leverage 1 is rounding


class Partition(NamedTuple):
    """The first q groups are the tasks' trusted rows. The others are the untrusted blocks."""

    tasks: Array  # (N,)
    sites: Array  # (N,)
    trusted_sites: Array  # (L,) a mask
    groups: Array  # (N,)
    group_tasks: Array  # (groups,)

    @property
    def trusted_rows(self) -> Array:
        return self.trusted_sites[self.sites]


class Diagnosis(NamedTuple):
    iterate: Iterate
    partition: Partition
    inlier_mask: Array  # (N,) the rows that are not outliers, at any site
    products: Array  # (groups, r + 1, p) as in a GroupProductRequest
    fits: GroupFits
    residuals: Array  # (N,) each has the variance of the noise, if the model holds
    site_scores: Array  # (L, p)
    site_leverages: Array  # (L,) relative to the sum over the trusted sites


def create_partition(tasks: Array, sites: Array, trusted_sites: Array) -> Partition:
    task_count = tasks.max() + 1
    is_untrusted = ~trusted_sites[sites]
    blocks, indices = np.unique((sites * task_count + tasks)[is_untrusted], return_inverse=True)
    groups = tasks.copy()
    groups[is_untrusted] = task_count + indices
    group_tasks = np.concatenate([np.arange(task_count), blocks % task_count])
    return Partition(tasks, sites, trusted_sites, groups, group_tasks)


def diagnose_fit(
    context: SolveContext, iterate: Iterate, partition: Partition, inlier_mask: Array
) -> Diagnosis:
    design, posterior, _ = iterate
    basis, mean, _, _ = posterior.parameters
    task_count = context.layout.q
    rows = design.rows._replace(
        mask=inlier_mask, groups=partition.groups, group_count=len(partition.group_tasks)
    )
    products = query_table(context, GroupProductRequest(rows, basis, mean))["products"]
    products[task_count:] += products[partition.group_tasks[task_count:]]
    fits = fit_groups(context, products, posterior.parameters)
    request = RowResidualRequest(
        rows=rows,
        coefficients=mean + fits.effects @ basis.T,
        factors=get_posterior_factors(posterior, fits),
        inverse=design.inverse,
        site_count=len(partition.trusted_sites),
    )
    reply = query_table(context, request)
    # An estimate reduces the residual of a row that it was fitted to, and adds to any other.
    fitted_variances = np.where(inlier_mask, -1, 1) * reply["local_variances"]
    fitted_variances += np.where(design.rows.mask, -1, 1) * reply["mean_variances"]
    variances = np.maximum(1 + fitted_variances / posterior.parameters.noise**2, _MIN_VARIANCE)
    return Diagnosis(
        iterate=iterate,
        partition=partition,
        inlier_mask=inlier_mask,
        products=products,
        fits=fits,
        residuals=np.where(reply["unmeasured"], 0, reply["residuals"] / np.sqrt(variances)),
        site_scores=reply["site_scores"],
        site_leverages=reply["site_leverages"] / np.trace(design.gram),
    )

"""Every tuned number of the solver. The table in docs/method.md gives the source of each."""

from dataclasses import dataclass

MAX_BYZANTINE_FRACTION = 0.3  # of the nodes: the most that the defaults are designed to tolerate


@dataclass(frozen=True)
class SolverConfig:
    """The constants of the default method. Servers and nodes must use the same values."""

    # The likelihood.
    outlier_sigmas: float = 4.0  # Gaussian noise exceeds this once in 16,000 rows
    trimming_sigmas: float = 0.8  # in the high-breakdown stage: about the 60% best rows keep weight
    max_refit_count: int = 12  # of one robust fit
    block_variance_ratio: float = 4.0  # a block's variance over the expected, before it is clipped
    misfit_ratio: float = 100.0  # the same ratio, above which a column is reported
    max_overfit: float = 0.5  # the most of the residual's degrees of freedom that U may absorb
    rounding_ratio: float = 16.0  # times the precision: the least noise level and the least tol
    default_tolerance: float = 1e-10  # the relative residual of an exact fit
    inexact_ratio: float = 1e3  # times tol: a relative residual that no part of an exact fit has

    # Units and whitening.
    sample_row_count: int = 32  # rows from which a node estimates the scale of its A
    gain_steps: int = 8  # per octave: so coarse that a standard Gaussian A has a gain of exactly 1
    max_alignment_ratio: float = 1.5  # on the moments of their angles: about 7 standard deviations
    isotropy_probe_count: int = 4
    isotropy_rows_per_feature: int = 4
    isotropy_decrease_ratio: float = 0.6  # of the predicted decrease, which the test must achieve
    miss_probability: float = 1e-3  # that a random test misses what it looks for
    sketch_rows_per_feature: int = 16  # the whitened condition number is then under 3
    min_sketch_entries: int = 262_144  # so that the covariance of a small table is exact
    max_covariance_entries: int = 33_554_432  # in all nodes' covariances
    max_covariance_size: int = 2048
    principal_count: int = 32  # directions that are whitened beyond those two limits
    reference_node_count: int = 16  # one of so many random nodes is almost surely honest
    power_iteration_count: int = 4

    # The batch size.
    round_cost: float = 1e6  # the fixed time of a round, in entries of A that are swept
    block_cost: float = 600.0  # the same of a block
    max_step_variance: float = 1.0
    batch_growth: float = 4.0
    batch_variance_ratio: float = (
        0.5  # over the noise variance: a larger one loses weight in a step
    )
    sufficient_decrease_ratio: float = 0.25  # of the predicted decrease of the log residual
    local_rows_per_rank: float = 4.0  # with fewer, even a mini-batch shares the coefficients

    # The step.
    memory_size: int = 10  # secant pairs of L-BFGS
    winsor_ratio: float = 3.0  # median absolute deviations, at which a node's moments are clipped
    max_share_ratio: float = 1.5  # of the median shard, so that 30% of nodes hold under half
    weight_tolerance: float = 0.25  # a smaller change of the node weights ends the pooling
    max_pooling_count: int = 4  # alternations between the shared coefficients and the node weights

    # The rank.
    probe_shrinkage: float = 0.02  # the part of a probe's coefficient that enters the fit
    probe_margin: float = 4.0  # is added to the probe count in the threshold's sampling term
    min_probe_rounds: int = 3
    regrowth_ratio: float = 0.75  # a clear fall in the residual, as before a pruned rank may grow

    # Termination.
    step_tolerance: float = 0.04  # the squared step over its variance, at a noise floor
    anisotropic_step_tolerance: float = 1e-3  # the same where the curvature may be low
    noise_tolerance: float = 0.1  # the relative change of the noise level, at a noise floor
    min_stalled_rounds: int = 6  # full-batch rounds with no new minimum of the residual
    max_descent_rounds: int = 150  # after these, a descent is compared with other candidates

    # Model selection and identifiability.
    min_oversampling_ratio: float = 2.45  # measurements per unknown; with fewer, minima multiply
    max_edge_fraction: float = 0.15  # of the residual, that the top direction of noise may hold
    min_trial_oversampling: float = 1.25  # of a trial at a higher rank
    trial_rank_increase: int = 3
    restart_count: int = 3
    selection_margin: float = 0.25  # times the step variance, in the objective
    distinct_fraction: float = 0.1  # of X's energy, outside the subspace of another solution
    common_step_ratio: float = 0.1  # of a step's variance: a larger common part was cancelled
    flat_curvature: float = 3e-5  # beside the usual 1
    singular_eigenvalue: float = 1e-6  # of a column's Gram matrix, to which a row adds about 1
    visible_drift: float = 2e-3  # of a perturbation: a smaller move of a row or a column is none

    # Magnitudes.
    magnitude_start_products: int = 6  # blocks of the Krylov space in the initialisation
    magnitude_start_rows: float = 3.2  # times n r^2: a direction is then twice as strong as needed
    phase_start_count: int = 4  # random starts for a column that fits badly, in a round
    phase_refit_count: int = 64  # perturbations of such a column's phases, at the end
    ample_magnitudes_per_rank: int = 8  # with more, a second minimum is far worse than the first
    decisive_deviance: float = 9.0  # odds of 90 to 1
    min_magnitudes_per_unknown: float = 10.0  # of U; with fewer, descents begin to fail

    # Matrix completion.
    initial_completion_rank: int = 8  # surplus directions vanish faster than missing ones are added
    warmup_rounds: int = 5  # of power iteration on new directions, before any may vanish
    new_direction_fraction: float = 0.3  # of the noise variance: the least that those share
    min_prior_variance: float = 1e-4  # of the noise in an entry; zero would be absorbing
    max_alternation_rate: float = 0.7  # of the noise level in a round, while it is error in U
    uneven_rate_ratio: float = 1.25  # on that rate, since some rows have few entries
    max_prior_fraction: float = 0.1  # of U's unknowns; with more, the prior makes a fit unique
    max_row_count_ratio: float = 4.0  # a node's entries in a row, over the median node's plus one
    max_row_leverage: float = 0.25  # on one direction; above it, a lower rank is tried
    max_contamination: float = 0.15  # with more, an inexact fit may be a local minimum
    safe_entries_per_unknown: float = 7.0  # with more, a local minimum is rare

    # Tracking.
    tracking_filter_count: int = 13  # the longest memory is then 1025 batches
    max_filter_deviance: float = 36.0  # the lead that a filter must make up, to replace the best
    noise_memory: float = 30.0  # residual degrees of freedom in the average of the noise level
    prior_memory: float = 10.0  # columns for each direction, in the average of the prior
    probe_memory: float = 2.0  # columns for each feature, in the search for a new direction
    short_block_dof: float = 4.0  # a fit of b that leaves fewer needs a longer search
    alarm_duration: float = 2.0  # in searches: a rise of the residual that lasts so long is noise
    jump_ratio: float = 1.5  # on the expected residual, above which a jump is tested for
    max_step_excess: float = 1.2  # one step's squared error over a solve's, before a solve is run

    # Tables: the mixed model.
    direction_penalty: float = 3.0  # the deviance that a direction must save for each parameter
    trial_horizon: float = 20.0  # steps of the predicted decrease, in which a trial must win
    mixed_step_tolerance: float = 1e-3  # the predicted fall in deviance for each parameter
    min_noise_fraction: float = 1e-12  # the least noise variance, over a task's sum of y^2
    outlier_gap_ratio: float = 4.0  # between consecutive sorted residuals, above which all are cut
    max_outlier_fraction: float = 0.1  # of the rows, above such a gap
    max_row_energy_fraction: float = 0.3  # of the squared residuals, that one row may hold
    task_test_level: float = 0.05  # the chance that outliers pass for an unusual task, in a table
    max_tail_ratio: float = 2.0  # between the two tails of y; with more, the target is skewed
    tail_balance_sigmas: float = 3.0  # of the sign test on the residuals' tails
    site_variance_ratio: float = 4.0  # a site's statistic over the most that chance explains
    max_site_harm: float = 0.1  # the rise in deviance, for each trusted row, that a site may cause

    # Suspects.
    outlier_distance_ratio: float = 2.0  # times the typical error of a reply
    gross_distance_ratio: float = 10.0  # the same, where one round is proof
    min_reply_entries: int = 100  # with so few, an honest squared error may be twice the typical
    structure_threshold: float = 1.25  # times the top eigenvalue that noise gives
    unexplained_residual: float = 0.9  # a relative residual at which the fit explains nothing


CONFIG = SolverConfig()

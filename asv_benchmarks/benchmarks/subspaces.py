"""Subspace distance, subspace median and federated PCA, beside their NumPy and SciPy peers."""

import time
import timeit

import numpy as np
import scipy.linalg
from threadpoolctl import threadpool_limits

import fastlrmr as lr

from .common import TINY, best_time, cases
from .median import compute_numpy_median


def sizes(shape):
    return [int(size) for size in shape.split("x")]


def measure_peer_time(function):
    """With one BLAS thread or with all, whichever suits the peer better."""
    with threadpool_limits(1):
        serial = best_time(function)
    return min(serial, best_time(function))


def compute_numpy_subspace_median(bases):
    """The published rule, on explicit projectors."""
    bases = np.linalg.qr(bases)[0]
    projectors = (bases @ bases.swapaxes(1, 2)).reshape(len(bases), -1)
    median = compute_numpy_median(projectors, tolerance=1e-3)  # enough to tell which is nearest
    return bases[(projectors @ median).argmax()]


def compute_numpy_pca(shards, rank):
    """Subspace-Median with `eigh`, and with node 0 sending ones."""
    bases = np.stack([np.linalg.eigh(shard.T @ shard)[1][:, -rank:] for shard in shards])
    bases[0] = 1
    return compute_numpy_subspace_median(bases)


class Distance:
    params = (["30x2"] if TINY else ["100x2", "1000x60", "5000x20"], [True, False])
    param_names = ["shape", "orthonormal"]

    def setup(self, shape, orthonormal):
        n, rank = sizes(shape)
        rng = np.random.default_rng(0)
        U, away = np.split(np.linalg.qr(rng.standard_normal((n, 2 * rank)))[0], 2, axis=1)
        mixing = np.eye(rank) if orthonormal else rng.standard_normal((rank, rank))
        self.U = U @ mixing
        self.V = (U + 1e-10 * away) @ mixing

    def time_distance(self, shape, orthonormal):
        lr.subspace_distance(self.U, self.V)

    def peakmem_distance(self, shape, orthonormal):
        lr.subspace_distance(self.U, self.V)

    def track_error(self, shape, orthonormal):
        return abs(lr.subspace_distance(self.U, self.V) - 1e-10)

    def track_speedup_over_scipy(self, shape, orthonormal):
        ours = best_time(lambda: lr.subspace_distance(self.U, self.V))
        return measure_peer_time(lambda: scipy.linalg.subspace_angles(self.U, self.V)) / ours

    track_error.unit = "sine"
    track_speedup_over_scipy.unit = "times"


class SubspaceMedian:
    params = (["5x30x2"] if TINY else ["10x1000x4", "100x200x3"], ["agreeing", "nearest"])
    param_names = ["shape", "rule"]

    def setup(self, shape, rule):
        count, n, rank = sizes(shape)
        rng = np.random.default_rng(0)
        self.U = rng.standard_normal((n, rank))
        self.bases = self.U + 0.1 * rng.standard_normal((count, n, rank))
        self.bases[: 3 * count // 10] = rng.standard_normal((n, rank))

    def time_median(self, shape, rule):
        lr.subspace_median(self.bases, rule=rule)

    def peakmem_median(self, shape, rule):
        lr.subspace_median(self.bases, rule=rule)

    def track_error(self, shape, rule):
        return lr.subspace_distance(self.U, lr.subspace_median(self.bases, rule=rule))

    def track_speedup_over_numpy(self, shape, rule):
        ours = best_time(lambda: lr.subspace_median(self.bases, rule=rule))
        return measure_peer_time(lambda: compute_numpy_subspace_median(self.bases)) / ours

    track_error.unit = "sine"
    track_speedup_over_numpy.unit = "times"


class FederatedPCA:
    """The published case: three nodes, of which one attacks."""

    params = (["rank r+1", "full"], ["auto", "subspace_median"])
    param_names = ["spectrum", "method"]

    def setup(self, spectrum, method):
        n, self.rank, samples = (50, 3, 30) if TINY else (1000, 60, 600)
        rng = np.random.default_rng(0)
        rest = np.arange(n - self.rank)
        values = np.r_[[15] * self.rank, 1 - rest / n if spectrum == "full" else rest == 0]
        axes = np.linalg.qr(rng.standard_normal((n, n)))[0]
        self.shards = rng.standard_normal((3, samples, n)) @ (axes * values**0.5).T
        self.U = axes[:, : self.rank]

    def solve(self, method, **options):
        adversary = lr.Adversary("ones", nodes=[0])
        return lr.federated_pca(
            self.shards, self.rank, method=method, adversary=adversary, **options
        ).U

    def time_pca(self, spectrum, method):
        self.solve(method)

    def time_centred_pca(self, spectrum, method):
        self.solve(method, center=True)

    def peakmem_pca(self, spectrum, method):
        self.solve(method)

    def track_error(self, spectrum, method):
        return lr.subspace_distance(self.U, self.solve(method))

    def track_error_under_mimic_over_pooled(self, spectrum, method):
        mimic = lr.Adversary("mimic", nodes=[0])
        attacked = lr.federated_pca(self.shards, self.rank, method=method, adversary=mimic)
        pooled = lr.federated_pca([np.vstack(self.shards[1:])], self.rank)
        return lr.subspace_distance(self.U, attacked.U) / lr.subspace_distance(self.U, pooled.U)

    def track_speedup_over_numpy(self, spectrum, method):
        ours = best_time(lambda: self.solve(method))
        return measure_peer_time(lambda: compute_numpy_pca(self.shards, self.rank)) / ours

    track_error.unit = "sine"
    track_speedup_over_numpy.unit = "times"


class SmallShards:
    """100 honest shards of 10 samples, with three strong components among 20."""

    params = cases([None, 10])
    param_names = ["groups"]

    def track_largest_bias_of_variance(self, groups):
        """The relative bias, against the pooled samples, of the worst component."""

        def bias(seed):
            shards = np.random.default_rng(seed).normal(size=(100, 10, 20)) * [8, 6, 4, *[1] * 17]
            found = lr.federated_pca(shards, 3, groups=groups).explained_variance
            return found / lr.federated_pca([np.vstack(shards)], 3).explained_variance - 1

        return float(max(np.mean([bias(seed) for seed in cases(range(10))], axis=0), key=abs))


class UnequalMeans:
    """Shards of 100 samples with n = 20, whose means differ along one to three directions."""

    params = (cases([10, 3, 40]), cases([1, 2, 3]))
    param_names = ["nodes", "directions"]

    def measure_errors(self, nodes, directions, adversary=None):
        """Return the distance from the honest shards' pooled components, for each of 50 seeds."""
        errors = []
        rank = directions + 1
        for seed in cases(range(50)):
            rng = np.random.default_rng(seed)
            shards = rng.normal(size=(nodes, 100, 20))
            shards[..., directions : directions + 2] *= [3, 2]
            shards[..., :directions] += rng.normal(0, 8, (nodes, 1, directions))
            honest = shards[len(adversary.nodes) :] if adversary else shards
            expected = lr.federated_pca([np.vstack(honest)], rank, center=True).U
            result = lr.federated_pca(shards, rank, center=True, adversary=adversary)
            errors.append(lr.subspace_distance(expected, result.U))
        return np.array(errors)

    def track_median_error(self, nodes, directions):
        return float(np.median(self.measure_errors(nodes, directions)))

    def track_fraction_of_wrong_subspaces(self, nodes, directions):
        return float(np.mean(self.measure_errors(nodes, directions) > 0.3))

    def track_fraction_of_wrong_subspaces_under_attack(self, nodes, directions):
        """30% of the nodes send a mean that is 1 deviation along the spread, and 2 across it."""

        def shift_mean(view):
            if view.kind != "mean":
                return view.own
            shift = np.r_[1, np.zeros(18), 2][:, None]
            return view.mean + shift * view.honest[:, 0].std()

        adversary = lr.Adversary(shift_mean, range(round(0.3 * nodes)))
        return float(np.mean(self.measure_errors(nodes, directions, adversary) > 0.3))


class ManyShards:
    """Shards of 20 samples at rank 3."""

    params = cases([30, 200, 1000])
    param_names = ["n"]

    def track_time_for_ten_times_the_nodes(self, n):
        """From 100 to 1000 nodes, in CPU time."""

        def measure_time(nodes):
            shards = np.random.default_rng(0).normal(size=(nodes, 20, n))
            shards[..., :3] *= n**0.5
            timer = timeit.Timer(
                lambda: lr.federated_pca(shards, 3, n_threads=1), timer=time.process_time
            )
            return float(np.median(timer.repeat(5, 1)))

        return measure_time(20 if TINY else 1000) / measure_time(2 if TINY else 100)

    track_time_for_ten_times_the_nodes.unit = "times"

"""The geometric median: time, memory and error, beside hdmedians and a NumPy Weiszfeld."""

import numpy as np

from fastlrmr import geometric_median

from .common import best_time, cases

SHAPES = cases(["10x2400", "100x10000", "20x1000000", "10000x3"])


def compute_numpy_median(points, tolerance=1e-10):
    """Weiszfeld's iteration, as a skilled NumPy user would write it."""
    median = points.mean(axis=0)
    for _ in range(1000):
        offsets = points - median
        pulls = 1 / np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        step = pulls @ offsets / pulls.sum()
        median += step
        if np.linalg.norm(step) * pulls.mean() < tolerance:
            break
    return median


def compute_gradient_norm(points, median):
    """The length of the mean unit vector to the points, which is zero at the true median."""
    offsets = points - median
    return float(np.linalg.norm(1 / np.linalg.norm(offsets, axis=1) @ offsets) / len(points))


def draw_gaussian_points(shape):
    return np.random.default_rng(0).standard_normal([int(size) for size in shape.split("x")])


class Median:
    params = SHAPES
    param_names = ["shape"]

    def setup(self, shape):
        self.points = draw_gaussian_points(shape)

    def time_median(self, shape):
        geometric_median(self.points)

    def peakmem_median(self, shape):
        geometric_median(self.points)

    def track_error(self, shape):
        return compute_gradient_norm(self.points, geometric_median(self.points))

    def track_speedup_over_numpy(self, shape):
        ours = best_time(lambda: geometric_median(self.points))
        return best_time(lambda: compute_numpy_median(self.points)) / ours

    track_error.unit = "net pull"
    track_speedup_over_numpy.unit = "times"


class MedianAgainstHdmedians:
    params = SHAPES
    param_names = ["shape"]

    def setup(self, shape):
        try:
            from hdmedians import geomedian
        except ImportError:
            raise NotImplementedError("hdmedians is not installed") from None
        self.peer = geomedian
        self.points = draw_gaussian_points(shape)

    def track_speedup(self, shape):
        """Against whichever memory layout suits hdmedians better."""
        ours = best_time(lambda: geometric_median(self.points))
        columns = np.ascontiguousarray(self.points.T)
        by_rows = best_time(lambda: self.peer(self.points, axis=0))
        by_columns = best_time(lambda: self.peer(columns, axis=1))
        return min(by_rows, by_columns) / ours

    def track_hdmedians_error(self, shape):
        return compute_gradient_norm(self.points, np.asarray(self.peer(self.points, axis=0)))

    track_speedup.unit = "times"
    track_hdmedians_error.unit = "net pull"

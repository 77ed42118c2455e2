"""The aggregators alone, beside ByzFL, and the filter's growth with the number of nodes."""

import numpy as np

import fastlrmr as lr
from fastlrmr import aggregators as ours
from fastlrmr._base.linalg import orthonormal
from fastlrmr.aggregators._bases import mean_of_agreeing, nearest_to_median
from fastlrmr.aggregators._spread import Spread

from .common import TINY, best_time, cases, clock, extra_bytes, optional, ratio

SHAPES = ["20x100"] if TINY else ["20x100000", "200x2000"]


def then(first, second):
    return lambda points: second(first(points))


# Our rule for f liars, and that of ByzFL, whose module is `b`.
RULES = {
    "Mean": (lambda f: ours.Mean(), lambda b, f: b.Average()),
    "CoordinateMedian": (lambda f: ours.CoordinateMedian(), lambda b, f: b.Median()),
    "TrimmedMean": (ours.TrimmedMean, lambda b, f: b.TrMean(f)),
    "MeaMed": (ours.MeaMed, lambda b, f: b.Meamed(f)),
    "GeometricMedian": (lambda f: ours.GeometricMedian(), lambda b, f: b.GeometricMedian()),
    "Krum": (ours.Krum, lambda b, f: b.Krum(f)),
    "MultiKrum": (ours.MultiKrum, lambda b, f: b.MultiKrum(f)),
    "CenteredClipping": (
        lambda f: ours.CenteredClipping(10.0),
        lambda b, f: b.CenteredClipping(tau=10.0),
    ),
    "CAF": (ours.CAF, lambda b, f: b.CAF(f)),
    "NearestNeighborMixing": (
        lambda f: ours.NearestNeighborMixing(ours.TrimmedMean(f), f),
        lambda b, f: then(b.NNM(f), b.TrMean(f)),
    ),
    "Bucketing": (
        lambda f: ours.Bucketing(ours.CoordinateMedian(), 2),
        lambda b, f: then(b.Bucketing(2), b.Median()),
    ),
    "AdaptiveClipping": (
        lambda f: ours.AdaptiveClipping(ours.TrimmedMean(f), f),
        lambda b, f: then(b.ARC(f), b.TrMean(f)),
    ),
    "Bulyan": (ours.Bulyan, None),
    "FilteredMean": (lambda f: ours.FilteredMean(), None),
}


def with_liars(shape):
    """Return Gaussian points of which a fifth are shifted, and how many that is."""
    points = np.random.default_rng(0).standard_normal([int(size) for size in shape.split("x")])
    points[: len(points) // 5] += 3
    return points, len(points) // 5


class Alone:
    params = (cases(RULES), SHAPES)
    param_names = ["rule", "shape"]

    def setup(self, name, shape):
        self.points, f = with_liars(shape)
        self.rule = RULES[name][0](f)
        self.rule(self.points)

    def time_rule(self, name, shape):
        self.rule(self.points)


class AgainstByzFL:
    params = (cases(name for name, (_, peer) in RULES.items() if peer), SHAPES)
    param_names = ["rule", "shape"]

    def setup(self, name, shape):
        byzfl = optional("byzfl")
        self.points, f = with_liars(shape)
        self.rule, self.peer = RULES[name][0](f), RULES[name][1](byzfl, f)

    def track_speedup(self, name, shape):
        def theirs():
            if name != "AdaptiveClipping":
                return best_time(lambda: self.peer(self.points))
            # ByzFL clips its input in place.
            return best_time(lambda: self.peer(self.points.copy())) - best_time(self.points.copy)

        return ratio(theirs, clock(lambda: self.rule(self.points)))

    def track_difference(self, name, shape):
        return float(abs(self.rule(self.points) - self.peer(self.points)).max())

    track_speedup.unit = "times"
    track_difference.unit = "largest entry"


def bases_of(nodes):
    """Return noisy bases of one subspace, but for a quarter that are near another."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((2, 50, 3))[(np.arange(nodes) < nodes // 4).astype(int)]
    return orthonormal(centres + 0.3 * rng.standard_normal(centres.shape))


def job(part, nodes):
    if part == "solve":
        p, liars = lr.make_problem(50, 10 * nodes, 3, 30, seed=1), range(nodes // 4)
        adversary = lr.Adversary("reverse_gradient", liars)
        return lambda: lr.recover(p.A, p.Y, 3, nodes=nodes, split="columns", adversary=adversary)
    bases, shares = bases_of(nodes), np.ones(nodes)
    return {
        "weights": lambda: Spread.of(bases.reshape(nodes, -1), shares).weights(),
        "common": lambda: Spread.of(bases.reshape(nodes, -1), shares).common(),
        "mean_of_agreeing": lambda: mean_of_agreeing(bases, shares),
        "nearest_to_median": lambda: nearest_to_median(bases),
    }[part]


class TenTimesTheNodes:
    params = (
        cases(["weights", "common", "mean_of_agreeing", "nearest_to_median", "solve"]),
        cases([100, 1000]),
    )
    param_names = ["part", "from nodes"]
    timeout = 300

    def setup(self, part, nodes):
        self.few, self.many = job(part, nodes), job(part, 10 * nodes)
        self.few()

    def track_time(self, part, nodes):
        return best_time(self.many) / best_time(self.few)

    def track_memory(self, part, nodes):
        return extra_bytes(self.many) / extra_bytes(self.few)

    track_time.unit = track_memory.unit = "times"


class StateDicts:
    """The time on 20 state dicts of 50 float32 layers, over that on their stacked rows."""

    params = cases(["Mean", "TrimmedMean", "Krum"])
    param_names = ["rule"]
    unit = "ratio"

    def track_time_ratio(self, name):
        rule = getattr(ours, name)()
        layers = np.random.default_rng(0).standard_normal((20, 50, 4 if TINY else 4000), np.float32)
        states = [{f"layer{index}": layer for index, layer in enumerate(own)} for own in layers]
        rows = layers.reshape(len(layers), -1)
        return ratio(clock(lambda: rule(states)), clock(lambda: rule(rows)))

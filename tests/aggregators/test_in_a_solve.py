"""Rules as the aggregator of a solve: their weights, and state that cannot leak."""

import threading
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

import fastlrmr as lr
from fastlrmr import aggregators as ag
from fastlrmr._protocol.transport import Reply
from fastlrmr.aggregators._rules import Aggregator

LAYOUT = SimpleNamespace(
    node_count=12,
    shard_sizes=np.arange(10, 22),
    assign_groups=lambda count: np.arange(12) * count // 12,
)


@cache
def problem():
    return lr.make_problem(n=40, q=60, rank=2, m=180, seed=1)


def solve(aggregator, attack="reverse_gradient", **options):
    adversary = lr.Adversary(attack, [1, 6])
    p = problem()
    return lr.recover(p.A, p.Y, 2, nodes=12, aggregator=aggregator, adversary=adversary, **options)


def reply(seed=0):
    """Complex replies from all but nodes 2 and 3, which are one of six groups."""
    values = np.random.default_rng(seed).standard_normal((10, 9, 4)).view(complex)
    return Reply(values, np.delete(np.arange(12), [2, 3]))


class Smoothed:
    """A user's rule with state."""

    def __init__(self):
        self.last = 0
        self.calls = 0

    def __call__(self, points):
        self.calls += 1
        self.last = 0.99 * np.median(points, axis=0) + 0.01 * self.last
        return self.last


class Louder:
    """A user's attack with state."""

    size = 0.0

    def __call__(self, view):
        self.size += 0.05
        return view.mean + self.size * view.deviation


STATEFUL = pytest.mark.parametrize(
    "make",
    [
        ag.CenteredClipping,
        Smoothed,
        lambda: Smoothed().__call__,
        lambda: ag.Bucketing("geometric_median"),
        lambda: ag.NearestNeighborMixing(Smoothed()),
        lambda: ag.AdaptiveClipping(ag.CenteredClipping()),
    ],
)


@pytest.mark.parametrize("attack", ["reverse_gradient", "nan", lr.attacks.Constant(1e50)])
@pytest.mark.parametrize(
    "rule",
    [
        ag.MultiKrum(2),
        ag.Bulyan(2),
        ag.MeaMed(2),
        ag.CAF(2),
        ag.CenteredClipping(),
        ag.NearestNeighborMixing(ag.TrimmedMean(2), 2),
        ag.Bucketing(ag.CoordinateMedian(), 2),
        ag.AdaptiveClipping(ag.GeometricMedian(), 2),
    ],
    ids=repr,
)
def test_each_rule_recovers_x_under_attack(rule, attack):
    result = solve(rule, attack)
    assert result.status is lr.Status.EXACT
    assert problem().error(result.X) < 1e-8


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("filtered_mean", ag.FilteredMean()),
        ("geometric_median", ag.GeometricMedian()),
        ("mean", ag.Mean()),
        ("krum", ag.Krum(4)),
        ("coordinate_median", ag.CoordinateMedian()),
        ("trimmed_mean", ag.TrimmedMean(3)),
    ],
)
def test_a_name_is_its_object(name, rule):
    named, built = (Aggregator(each, LAYOUT)(reply()).value for each in (name, rule))
    np.testing.assert_array_equal(named, built)


@pytest.mark.parametrize("groups", [None, 6])
@pytest.mark.parametrize(
    "rule",
    [
        *["mean", "filtered_mean", "geometric_median", "krum"],
        *[ag.MultiKrum(), ag.CAF(), ag.NearestNeighborMixing("krum")],
        *[ag.Bucketing("geometric_median"), ag.AdaptiveClipping("mean")],
    ],
    ids=repr,
)
def test_the_reported_weights_give_the_value(rule, groups):
    value, weights, _ = Aggregator(rule, LAYOUT, groups)(reply())
    assert not weights[[2, 3]].any()
    np.testing.assert_allclose(value, np.tensordot(weights[reply().nodes], reply().values, 1))
    clips = isinstance(rule, ag.AdaptiveClipping)
    assert 0.8 < weights.sum() < 1 if clips else weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("rule", ["mean", ag.Bucketing("mean", 3)])
def test_means_of_groups_and_buckets_keep_the_shares_of_the_data(rule):
    shares = LAYOUT.shard_sizes[reply().nodes]
    weights = Aggregator(rule, LAYOUT, 6)(reply()).weights[reply().nodes]
    np.testing.assert_allclose(weights, shares / shares.sum())


@pytest.mark.parametrize("rule", [ag.MeaMed(), ag.CenteredClipping(), ag.Bucketing(ag.Bulyan())])
def test_other_rules_report_no_weights(rule):
    assert np.isnan(Aggregator(rule, LAYOUT)(reply()).weights[reply().nodes]).all()


@STATEFUL
def test_a_probe_foretells_the_call_and_leaves_no_trace(make):
    probed = Aggregator(make(), LAYOUT)
    plain = Aggregator(make(), LAYOUT)
    values = []
    for _ in range(3):
        probed.probe(reply(1))
        foretold = probed.probe(reply()).value
        values.append(plain(reply()).value)
        np.testing.assert_array_equal([foretold, probed(reply()).value], 2 * values[-1:])
    assert not np.array_equal(values[0], values[1])


@STATEFUL
@pytest.mark.parametrize("method", ["auto", "altgdmin"])
def test_neither_an_earlier_solve_nor_an_attacks_probes_change_a_solve(make, method):
    def probing(view):
        view.aggregate(3 * view.own)
        return -view.own

    rule = make()
    first, again, probed = (
        solve(rule, attack, method=method, callback=lambda record: record.index >= 5).U
        for attack in (lambda view: -view.own, lambda view: -view.own, probing)
    )
    np.testing.assert_array_equal(again, first)
    np.testing.assert_array_equal(probed, first)


def test_a_built_in_rule_resets_its_state_even_if_it_was_called_alone():
    used = ag.Bucketing(ag.CenteredClipping())
    used(np.ones((12, 80)))
    np.testing.assert_array_equal(solve(used).U, solve(ag.Bucketing(ag.CenteredClipping())).U)


def test_the_callers_objects_are_left_as_they_were():
    rule = Smoothed()
    attack = Louder()
    np.testing.assert_array_equal(solve(rule, attack).U, solve(rule, attack).U)
    assert (rule.calls, attack.size) == (0, 0)


def test_a_subclass_is_called_as_its_author_wrote_it():
    class Halved(ag.CoordinateMedian):
        def __call__(self, points):
            return super().__call__(points) / 2

    halved, whole = (Aggregator(rule, LAYOUT)(reply()) for rule in (Halved(), "coordinate_median"))
    np.testing.assert_array_equal(2 * halved.value, whole.value)


def test_a_closure_still_hears_every_round():
    heard = []
    result = solve(lambda points: heard.append(len(points)) or np.median(points, axis=0))
    assert set(heard) == {12}
    assert len(heard) == len(result.history) - 1  # the last round finds an exact fit, with no step


def test_an_object_that_cannot_be_copied_is_used_with_a_warning():
    rule = Smoothed()
    rule.lock = threading.Lock()
    with pytest.warns(RuntimeWarning, match="cannot be copied") as caught:
        result = solve(rule, "cancel")
    assert len(caught) == 1
    assert rule.calls > len(result.history)


def test_f_is_checked_against_the_nodes_or_their_groups():
    with pytest.raises(ValueError, match="at most f = 5 Byzantine points among 12"):
        solve(ag.Krum(6))
    with pytest.raises(ValueError, match="at most f = 1 Byzantine points among 4"):
        solve(ag.Krum(2), groups=4)

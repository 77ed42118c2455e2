"""What a grid can vary and measure: problems, metrics, traces, unlike nodes and poison."""

from types import SimpleNamespace

import numpy as np
import pytest

import fastlrmr as lr
from fastlrmr.simulation._scenario import Scenario

BASE = {"n": 20, "q": 24, "rank": 1, "m": 40, "nodes": 4}
SPLITS = pytest.mark.parametrize(("split", "axis"), [("rows", 0), ("columns", 1)])


def noise_in(p):
    return p.Y - np.einsum("kmn,nk->mk", p.A, p.X)


def test_a_factory_gets_the_settings_that_it_names():
    def wide(seed, width, rank):
        return lr.make_problem(20, width, rank, 30, seed=seed)

    grid = {"problem": wide, "width": [20, 30], "rank": 2, "nodes": 3}
    table = lr.simulation.run(grid, 1, metrics={"q": lambda p, result: result.B.shape[1]})
    assert (table["q"].tolist(), table["generator"].tolist()) == ([20, 30], ["custom"] * 2)
    assert table["error"].max() < 1e-8


def test_a_factory_with_kwargs_gets_those_of_make_problem_and_the_unknown():
    seen = []

    def factory(**settings):
        seen.append(set(settings))
        return lr.make_problem(20, 24, 1, 40)

    lr.simulation.run(BASE | {"problem": factory, "mine": 1, "attack": "ones"}, 1)
    assert seen == [{"n", "q", "rank", "m", "mine", "seed"}]


def test_factories_of_one_name_do_not_share_problems():
    def of_rank(rank):
        return lambda seed: lr.make_problem(20, 24, rank, 40, seed=seed)

    table = lr.simulation.run({"problem": {"one": of_rank(1), "two": of_rank(2)}}, 1)
    assert table["found_rank"].tolist() == [1, 2]


def test_a_problem_needs_no_truth_but_must_have_data():
    p = lr.make_problem(20, 24, 1, 40)
    factories = {"data": lambda seed: SimpleNamespace(A=p.A, Y=p.Y), "pair": lambda seed: (1, 2)}
    table = lr.simulation.run({"problem": factories}, 1, trace=True)
    assert table["status"].tolist() == ["exact", "failed"]
    assert np.isnan([table["error"], table["distance"]]).all()
    assert "object with A and Y; got a tuple" in table["failure"][1]
    assert set(lr.simulation.by_round(table)["problem"]) == {"data"}


def test_a_metric_that_raises_does_not_lose_the_solve():
    metrics = {"bad": lambda p, result: 1 / 0, "good": lambda p, result: result.rank}
    table = lr.simulation.run(BASE, 1, metrics=metrics)
    assert (table["status"][0], table["good"][0]) == ("exact", 1)
    assert np.isnan(table["bad"][0])
    assert table["failure"][0].startswith("metric 'bad': ZeroDivisionError")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": [max]}, "metrics must be a dict"),
        ({"metrics": {"error": max}}, "has a column 'error'"),
        ({"trace": {"m": max}}, "has a column 'm'"),
        ({"trace": "yes"}, "trace, unless it is a bool"),
    ],
)
def test_bad_metrics_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        lr.simulation.run(BASE, 1, **options)


def test_participation_reaches_the_solver():
    table = lr.simulation.run(BASE | {"participation": [1, 0.5]}, 1)
    p = lr.make_problem(20, 24, 1, 40, seed=table["seed"][1])
    result = lr.recover(p.A, p.Y, 1, nodes=4, participation=0.5, seed=table["seed"][1])
    assert table["error"][0] != table["error"][1] == p.error(result) < 1e-8


def test_a_trace_is_what_a_callback_sees():
    table = lr.simulation.run(BASE, 1, trace={"first": lambda p, record: record.weights[0]})
    rounds = lr.simulation.by_round(table)
    seen = []
    p = lr.make_problem(20, 24, 1, 40, seed=table["seed"][0])
    lr.recover(p.A, p.Y, 1, nodes=4, seed=table["seed"][0], callback=seen.append)
    assert rounds["distance"].tolist() == [lr.subspace_distance(p.U, each.U) for each in seen]
    assert rounds["bytes_sent"].tolist() == [each.bytes_sent for each in seen]
    assert rounds["first"].tolist() == [each.weights[0] for each in seen]
    assert rounds["distance"][-1] < 1e-8
    with pytest.raises(ValueError, match="pass trace=True"):
        lr.simulation.by_round(lr.simulation.run(BASE, 1))


def test_a_trace_keeps_the_users_callback():
    table = lr.simulation.run(BASE | {"callback": lambda record: record.index == 3}, 1, trace=True)
    assert (table["status"][0], table["trace"][0]["round"].tolist()) == ("stopped", [1, 2, 3])


def test_every_trace_has_the_fixed_number_of_rounds():
    table = lr.simulation.run(BASE | {"noise": 0.01, "rounds": [2, 90]}, 1, trace=True)
    assert table["status"].tolist() == ["max_iter", "noise_floor"]
    assert [trace["round"].tolist() for trace in table["trace"]] == [[1, 2], [*range(1, 91)]]
    assert len(set(table["trace"][1]["distance"][table["n_iter"][1] - 1 :])) == 1


@SPLITS
def test_noise_grows_from_the_first_node_to_the_last(split, axis):
    p = lr.make_problem(5, 150, 1, 150, noise=0.01)
    unlike, _ = Scenario(noise=0.01, noise_spread=9).apply(p, 3, split, 0)
    levels = [part.std() / p.Y.std() for part in np.split(noise_in(unlike), 3, axis)]
    np.testing.assert_allclose(levels, [0.01, 0.03, 0.09], rtol=0.05)


@SPLITS
@pytest.mark.parametrize("dtype", [float, np.complex64])
def test_each_node_has_its_own_feature_scales(split, axis, dtype):
    p = lr.make_problem(8, 12, 1, 12, noise=0.1, dtype=dtype)
    unlike, _ = Scenario(scale_spread=10).apply(p, 2, split, 0)
    first, second = (part.reshape(-1, 8) for part in np.split(abs(unlike.A / p.A), 2, 1 - axis))
    for scales in (first, second):
        assert scales.std(axis=0).max() < 1e-5
        assert scales.max() / scales.min() == pytest.approx(10, rel=1e-5)
    assert not np.allclose(first, second)
    np.testing.assert_allclose(noise_in(unlike), noise_in(p), atol=1e-5)


def test_sizes_grow_and_none_is_empty():
    p = lr.make_problem(5, 14, 1, 70)
    assert Scenario(size_spread=4).apply(p, 3, "rows", 0)[1] == [10, 20, 40]
    assert Scenario(size_spread=1e6).apply(p, 3, "columns", 0)[1] == [1, 1, 12]


@SPLITS
def test_poison_changes_only_the_attackers_measurements(split, axis):
    p = lr.make_problem(5, 9, 1, 9)
    poisoned, _ = Scenario(poison=lambda y, rng: 2 * y, poisoned=(1,)).apply(p, [2, 3, 4], split, 0)
    assert (poisoned.Y / p.Y).mean(axis=1 - axis).tolist() == [1, 1, 2, 2, 2, 1, 1, 1, 1]


def test_the_default_survives_poison_and_unlike_nodes():
    table = lr.simulation.run(
        BASE | {"poison": ["shuffle", "noise", "flip"], "attackers": [[2]]}, 1
    )
    assert table["error"].max() < 1e-8
    assert (table["caught"].tolist(), table["falsely_accused"].sum()) == ([1, 1, 1], 0)
    spreads = {"noise": 0.001, "noise_spread": 3, "scale_spread": 3, "size_spread": 3}
    assert lr.simulation.run(BASE | spreads, 2)["error"].max() < 0.01


def test_poison_beyond_the_nodes_is_explained():
    table = lr.simulation.run(BASE | {"poison": "flip", "attackers": [[4]]}, 1)
    assert "node 4 is poisoned, but there are 4" in table["failure"][0]

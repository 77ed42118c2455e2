"""The rules on the updates of neural networks: structures, formats and weights."""

from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import fastlrmr as lr
from fastlrmr import aggregators

WRAPPERS = ("AdaptiveClipping", "Bucketing", "NearestNeighborMixing")
WEIGHTED_RULES = ("Mean", "FilteredMean", "GeometricMedian")
CLIENT_COUNT = 7
SAMPLE_COUNTS = np.array([10, 12, 8, 14, 9, 11, 13])


def create_rule(name, inner_rule="coordinate_median"):
    return getattr(aggregators, name)(*[inner_rule] * (name in WRAPPERS))


def create_rows(width=10):
    return np.random.default_rng(0).normal(1, 0.1, (CLIENT_COUNT, width))


def create_state_dicts():
    return [
        OrderedDict(weight=row[:6].reshape(2, 3), count=np.array(2**60 + index), bias=row[6:])
        for index, row in enumerate(create_rows())
    ]


@pytest.mark.parametrize("name", aggregators.__all__)
def test_every_structure_gives_the_result_of_its_flat_rows(name):
    rows = create_rows()
    expected = create_rule(name)(rows)

    stacked = create_rule(name)(rows.reshape(-1, 2, 5))
    np.testing.assert_allclose(stacked, expected.reshape(2, 5))

    weight, bias = create_rule(name)([[row[:6].reshape(2, 3), row[6:]] for row in rows])
    np.testing.assert_allclose(weight, expected[:6].reshape(2, 3))
    np.testing.assert_allclose(bias, expected[6:])

    state = create_rule(name)(create_state_dicts())
    assert type(state) is OrderedDict
    assert list(state) == ["weight", "count", "bias"]
    np.testing.assert_allclose(np.r_[state["weight"].ravel(), state["bias"]], expected)
    assert state["count"] == 2**60 + 3  # which a float cannot hold


def test_nested_containers_and_formats_are_kept():
    Pair = namedtuple("Pair", "first second")
    updates = [
        {
            "pair": Pair(np.full(2, value, np.float32), np.full(3, 1j * value, np.complex64)),
            "list": [value, 2],
            "scalar": np.float16(value),
            "mask": np.array([True, value > 5]),
            "step": 3,
            "gradient": None,
        }
        for value in (1, 2.0, 6)
    ]
    result = aggregators.Mean()(updates)
    assert type(result["pair"]) is Pair
    np.testing.assert_array_equal(result["pair"].first, np.full(2, 3, np.float32), strict=True)
    np.testing.assert_array_equal(result["pair"].second, np.full(3, 3j, np.complex64), strict=True)
    np.testing.assert_array_equal(result["mask"], np.array([True, False]), strict=True)
    assert (result["list"], result["step"], result["gradient"]) == ([3, 2], 3, None)
    assert (type(result["scalar"]), type(result["step"])) == (np.float16, int)
    assert updates[0]["list"] == [1, 2]


def test_only_an_array_of_rows_or_of_integers_changes_its_dtype():
    mean = aggregators.Mean()
    assert mean(np.ones((3, 2, 2), np.float32)).dtype == np.float32
    assert mean(np.ones((3, 2), np.float32)).dtype == np.float64
    assert mean([[[1]], [[2]]]).tolist() == [[1.5]]


def test_updates_with_only_integer_layers_are_aggregated_and_rounded():
    (layer,) = aggregators.Mean()([[np.array([value], np.int8)] for value in (0, 1, 10)])
    np.testing.assert_array_equal(layer, np.array([4], np.int8), strict=True)


def test_one_client_cannot_set_a_buffer_the_precision_or_the_key_order():
    updates = create_state_dicts()
    expected = aggregators.Krum()(updates[1:])
    updates[0] = {
        "bias": np.full(4, np.nan, np.float16),
        "count": np.array(-1, np.int8),
        "weight": updates[0]["weight"],
    }
    result = aggregators.Krum()(updates)
    assert list(result) == list(expected)
    np.testing.assert_array_equal(result["bias"], expected["bias"], strict=True)
    assert result["count"] == 2**60 + 3


@pytest.mark.parametrize("client_index", [0, 4])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bias": np.zeros(5)}, r"\['bias'\] is real with shape \(5,\), .* shape \(4,\)"),
        ({"bias": np.zeros(4, int)}, r"\['bias'\] is integer"),
        ({"bias": None}, r"\['bias'\] is missing"),
        ({"extra": np.zeros(1)}, r"\['extra'\] is real .* is missing"),
        ({"bias": "text"}, r"\['bias'\] must hold numbers"),
    ],
)
def test_a_malformed_client_is_named(client_index, change, message):
    updates = create_state_dicts()
    updates[client_index].update(change)
    with pytest.raises(ValueError, match=f"client {client_index}'s update{message}"):
        aggregators.Mean()(updates)


def test_other_malformed_input_is_refused():
    mean = aggregators.Mean()
    with pytest.raises(ValueError, match=r"client 0's update is of shape \(3,\)"):
        mean([np.ones(3), np.ones(2), np.ones(2)])
    with pytest.raises(ValueError, match=r"clients \[2\] differ"):
        mean([*create_state_dicts()[:2], None])
    with pytest.raises(ValueError, match="one mapping"):
        mean(create_state_dicts()[0])
    with pytest.raises(ValueError, match="no numbers"):
        mean([{}, {}])


def test_weights_match_their_definitions():
    rows = create_rows()
    expected_mean = np.average(rows, 0, SAMPLE_COUNTS)
    for rule in aggregators.Mean(), aggregators.Bucketing("mean"):
        np.testing.assert_allclose(rule(rows, weights=SAMPLE_COUNTS), expected_mean)
    expected_median = lr.geometric_median(rows.repeat(SAMPLE_COUNTS, axis=0))
    for rule in aggregators.GeometricMedian(), aggregators.Bucketing("geometric_median", s=1):
        np.testing.assert_allclose(rule(rows, weights=SAMPLE_COUNTS), expected_median)


def test_the_filter_follows_weights_up_to_its_cap():
    rows = np.eye(CLIENT_COUNT, 200)
    weights = aggregators.FilteredMean()(rows, weights=[1, 1, 1, 1, 1, 1.2, 1e9])
    assert weights[5] == pytest.approx(1.2 * weights[0])
    assert weights[6] <= 1.5001 * weights[0]


@pytest.mark.parametrize("name", [*WEIGHTED_RULES, *WRAPPERS])
def test_a_client_with_no_weight_or_no_finite_update_is_left_out(name):
    rows = create_rows()
    expected = create_rule(name, "mean")(rows[2:], weights=SAMPLE_COUNTS[2:])
    rows[0] = 1e9
    rows[1, 0] = np.nan
    actual = create_rule(name, "mean")(rows, weights=[0, *SAMPLE_COUNTS[1:]])
    np.testing.assert_allclose(actual, expected)


@pytest.mark.parametrize("name", sorted({*aggregators.__all__} - {*WEIGHTED_RULES}))
def test_a_rule_without_weights_refuses_them(name):
    refusing_name = "CoordinateMedian" if name in WRAPPERS else name
    with pytest.raises(ValueError, match=f"{refusing_name} defines no weights"):
        create_rule(name)(create_rows(), weights=SAMPLE_COUNTS)


def test_bad_weights_are_refused():
    with pytest.raises(ValueError, match=r"shape \(7,\)"):
        aggregators.Mean()(create_rows(), weights=[1, 2])
    with pytest.raises(ValueError, match=r"weights\[1\] is negative"):
        aggregators.Mean()([[1], [2]], weights=[1, -1])
    with pytest.raises(ValueError, match="no finite point with a positive weight"):
        aggregators.Mean()([[1], [np.nan]], weights=[0, 1])
    with pytest.raises(ValueError, match="takes no weights"):
        aggregators.Bucketing(lambda rows: rows[0])([[1], [2]], weights=[1, 1])


def test_pytorch_is_not_imported(run_python):
    code = (
        "import sys, numpy as np, fastlrmr as lr\n"
        "lr.aggregators.Mean()([{'weight': np.ones(2)}])\n"
        "print('torch' in sys.modules)"
    )
    assert run_python(code).strip() == "False"

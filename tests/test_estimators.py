import pickle

import numpy as np
import pandas as pd
import pytest
from benchmarks.estimator import simulate_table
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastlrmr as lr
from fastlrmr.estimators import MultiTaskRegressor

FEATURES = ["a", "b", "c", "d"]
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": (
        "a weight is a precision, which the test for outliers tells from a repeated sample"
    ),
}


@parametrize_with_checks([MultiTaskRegressor()], expected_failed_checks=lambda _: EXCEPTIONS)
def test_passes_scikit_learns_checks(estimator, check):
    check(estimator)


def draw(samples=3000, tasks=60, noise=0.3, seed=0):
    """Tasks differ in their intercept, and in one direction of their slopes."""
    rng = np.random.default_rng(seed)
    task = rng.integers(tasks, size=samples)
    X = rng.standard_normal((samples, 4))
    slopes = np.array([1.0, -2, 0, 1]) + np.outer(rng.standard_normal(tasks), [0, 1, 1, 0])
    intercepts = 50 + 2 * rng.standard_normal(tasks)
    y = np.einsum("ij,ij->i", X, slopes[task]) + intercepts[task]
    table = pd.DataFrame(X, columns=FEATURES).assign(school=[f"s{k:03}" for k in task])
    return table, y + noise * rng.standard_normal(samples), slopes, intercepts


def test_finds_each_tasks_model_and_the_subspace():
    table, y, slopes, intercepts = draw()
    model = MultiTaskRegressor("school").fit(table, y)
    assert model.tasks_.tolist() == sorted(set(table.school))
    assert abs(model.coef_ - slopes).max() < 0.15
    assert abs(model.intercept_ - intercepts).max() < 0.2
    assert lr.subspace_distance(model.components_[:2].T, np.linalg.svd(slopes)[2][:2].T) < 0.02
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(table), model.predict(table))


def test_a_new_task_gets_the_prior_mean():
    table, y, slopes, intercepts = draw()
    predicted = MultiTaskRegressor("school").fit(table, y).predict(table.assign(school="new"))
    expected = table[FEATURES] @ slopes.mean(axis=0) + intercepts.mean()
    assert abs(predicted - expected).max() < 0.15


def test_units_offsets_and_collinear_features_change_nothing():
    table, y, _, _ = draw()
    plain = MultiTaskRegressor("school").fit(table, y).predict(table)
    table = table.assign(a=2000 + 1e4 * table.a, b=table.b / 1e6, e=table.c + table.d, f=7.0, g=0)
    other = MultiTaskRegressor("school").fit(table, 1e3 * y - 5).predict(table)
    assert abs((other + 5) / 1e3 - plain).max() < 0.1


def test_an_array_gives_the_same_as_a_table():
    table, y, _, _ = draw(500)
    expected = MultiTaskRegressor("school").fit(table, y).predict(table)
    coded = table.assign(school=table.school.str[1:].astype(int)).to_numpy()
    for X in (table.to_numpy(), table.to_numpy().tolist(), coded):
        np.testing.assert_allclose(MultiTaskRegressor(-1).fit(X, y).predict(X), expected)


def test_works_in_a_pipeline_under_cross_validation():
    table, y, _, _ = draw(600)
    table["kind"] = np.where(table.a > 0, "high", "low")
    columns = make_column_transformer(
        (StandardScaler(), FEATURES),
        (OneHotEncoder(sparse_output=False), ["kind"]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    pipeline = make_pipeline(columns, MultiTaskRegressor("school"))
    assert cross_val_score(pipeline, table, y, cv=KFold(4)).min() > 0.97


def test_weights_are_precisions():
    table, y, slopes, _ = draw(noise=0)
    deviations = np.random.default_rng(1).choice([0.02, 1.0], len(y), p=[0.3, 0.7])
    y = y + deviations * np.random.default_rng(2).standard_normal(len(y))
    fits = [MultiTaskRegressor("school").fit(table, y, w) for w in (None, deviations**-2)]
    plain, weighted = (np.linalg.norm(fit.coef_ - slopes) for fit in fits)
    assert weighted < plain / 10
    kept = np.arange(len(y)) % 3 > 0
    without = MultiTaskRegressor("school").fit(table[kept], y[kept], np.ones(kept.sum()))
    zeroed = MultiTaskRegressor("school").fit(table, np.where(kept, y, 1e9), kept * 1.0)
    np.testing.assert_allclose(zeroed.coef_, without.coef_)


@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.parametrize("size", [5, 1e9])
def test_a_node_with_false_data_is_named_and_harms_no_other(nested, size):
    table, y, _, _ = draw(6000)
    site = table.school.str[1:].astype(int) if nested else np.arange(len(y))
    table["site"] = np.array(list("vwxyz"))[site % 5]
    bad = (table.site == "x").to_numpy()
    told = np.where(bad, 50 + size * np.random.default_rng(1).standard_normal(len(y)), y)
    model = MultiTaskRegressor("school", node="site").fit(table, told)
    assert model.suspects_ == ["x"]
    assert (model.predict(table) - y)[~bad].std() < 0.31


@pytest.mark.parametrize("options", [{"rank": 3}, {"fit_intercept": False}], ids=str)
def test_options(options):
    table, y, _, _ = draw()
    model = MultiTaskRegressor("school", **options).fit(table.assign(one=1), y)
    assert model.result_.rank == 3
    assert model.score(table.assign(one=1), y) > 0.99
    assert model.intercept_.any() == ("rank" in options)


def test_tasks_of_one_sample_are_fitted():
    table, y, _, _ = draw(1500, tasks=1000)
    model = MultiTaskRegressor("school").fit(table[:1000], y[:1000])
    pooled = MultiTaskRegressor().fit(table[FEATURES][:1000], y[:1000])
    baseline = pooled.score(table[FEATURES][1000:], y[1000:])
    assert model.score(table[1000:], y[1000:]) > baseline + 0.05


def test_fit_intercept_must_be_a_boolean():
    with pytest.raises(ValueError, match="fit_intercept must be True or False"):
        MultiTaskRegressor("school", fit_intercept="no").fit(*draw(100)[:2])


@pytest.mark.parametrize(
    ("task", "change", "message"),
    [
        ("class", {}, "task='class' is no column of X"),
        (True, {}, "task=True is no column"),
        (9, {}, "task=9 is no column"),
        ("school", {"school": ["s", None] * 50}, "task is missing in row 1"),
        ("school", {"a": np.nan}, "column 'a' is nan in row 0"),
        ("school", {"b": np.inf}, "column 'b' is inf in row 0"),
        ("school", {"a": ["u", None] * 50}, "column 'a' is missing in row 1"),
        ("school", {"a": pd.array([True, None] * 50)}, "column 'a' is missing in row 1"),
        ("school", {"a": ["n/a", *range(99)]}, "column 'a' holds mostly numbers, but also .'n/a'"),
        ("school", {"a": [f"id {row}" for row in range(100)]}, "column 'a' has 100 levels"),
        ("school", {"a": pd.date_range("2020", periods=100)}, "column 'a' has dtype datetime"),
    ],
)
def test_bad_input_is_refused(task, change, message):
    table, y, _, _ = draw(100)
    with pytest.raises(ValueError, match=message):
        MultiTaskRegressor(task).fit(table.assign(**change), y)


def test_categorical_and_string_columns_equal_their_indicators():
    table, y, _, _ = draw(600)
    rng = np.random.default_rng(1)
    table["children"] = rng.choice(["0", "1", "2", "3+"], 600)
    table["size"] = pd.Categorical(
        rng.choice(["small", "large"], 600), ["small", "medium", "large"]
    )
    y = y + 2 * (table["size"] == "large") - (table.children == "3+")
    model = MultiTaskRegressor("school").fit(table, y)
    names = [*FEATURES, "children=1", "children=2", "children=3+", "size=large"]
    assert model.coef_names_.tolist() == names
    encoded = pd.get_dummies(table, columns=["children", "size"], prefix_sep="=")
    expected = MultiTaskRegressor("school").fit(encoded[[*names, "school"]], y)
    np.testing.assert_allclose(model.coef_, expected.coef_)
    with pytest.warns(UserWarning, match="column 'size' has levels that fit did not see"):
        predictions = model.predict(table.assign(size="medium"))
    assert predictions.mean() == pytest.approx(model.predict(table).mean(), abs=0.02)


def test_a_task_label_of_another_type_is_refused():
    table, y, _, _ = draw(200)
    table["school"] = table.school.str[1:].astype(int)
    rows = [list(row) for row in zip(table.school.to_numpy(), table.a, strict=True)]
    assert len(MultiTaskRegressor(0).fit(rows, y).tasks_) == table.school.nunique()
    model = MultiTaskRegressor("school").fit(table, y)
    with pytest.raises(ValueError, match=r"'school' has the str '\d+', but fit saw the int"):
        model.predict(table.astype({"school": str}))


def test_a_failed_refit_changes_nothing():
    table, y, _, _ = draw(200)
    model = MultiTaskRegressor("school").fit(table, y)
    model.set_params(rank=50)
    expected = pickle.dumps(model)
    with pytest.raises(ValueError, match="rank must be at most"):
        model.fit(table.drop(columns="a").assign(school=table.school + "x"), y)
    assert pickle.dumps(model) == expected


@pytest.mark.parametrize(
    "create_selector",
    [SelectFromModel, lambda model: RFE(model, n_features_to_select=2)],
    ids=["SelectFromModel", "RFE"],
)
def test_feature_selectors_are_right_or_refused(create_selector):
    X = np.random.default_rng(0).normal(size=(200, 4))
    y = 3 * X[:, 1] - 3 * X[:, 3] + np.random.default_rng(1).normal(size=200)
    assert create_selector(MultiTaskRegressor()).fit(X, y).get_support(True).tolist() == [1, 3]
    X[:, 0] = np.arange(200) % 10
    with pytest.raises(ValueError, match="coef_ does not match the columns of X"):
        create_selector(MultiTaskRegressor(0)).fit(X, y).get_support()


def test_exact_data_is_fitted_exactly():
    table, y, slopes, _ = draw(900, noise=0)
    model = MultiTaskRegressor("school").fit(table, y)
    assert model.result_.status is lr.Status.EXACT
    np.testing.assert_allclose(model.coef_, slopes, atol=1e-7)


def test_a_rank_that_is_too_low_is_kept_and_reported():
    table, y, _, _ = draw(900)
    model = MultiTaskRegressor("school", rank=2).fit(table, y)
    assert model.result_.status is lr.Status.RANK_TOO_LOW
    assert model.result_.rank == np.linalg.matrix_rank(model.coef_) == 2


def test_more_features_than_samples_are_interpolated_beside_the_task_intercepts():
    rng = np.random.default_rng(0)
    tasks = np.arange(120) % 6
    X = np.column_stack([tasks, rng.normal(size=(120, 300))])
    y = 5.0 * tasks + X[:, 1]
    model = MultiTaskRegressor(0).fit(X[:60], y[:60])
    assert model.result_.status is lr.Status.UNCONFIRMED
    assert model.score(X[:60], y[:60]) > 0.9999
    assert model.score(X[60:], y[60:]) > 0.9


def test_only_undetermined_coefficients_have_infinite_errors():
    table, y, _, _ = draw(300)
    table = table.assign(e=table.c - table.d)
    model = MultiTaskRegressor("school").fit(table, y)
    assert np.isinf(model.mean_coef_stderr_).tolist() == [False, False, True, True, True]
    assert model.result_.undetermined_rows == [2, 3, 4]
    assert model.mean_intercept_stderr_ < 1
    assert model.predict(table, return_std=True)[1].max() < 3


def test_intervals_cover_coefficients_and_new_observations():
    """The third feature is constant within tasks, and a fifth of the test rows are of new tasks."""
    covered_terms = []
    covered_rows = []
    for seed in range(40):
        X, y = simulate_table(seed, 50, 800)
        is_training = (np.arange(800) < 600) & (X["task"] >= 10)
        model = MultiTaskRegressor("task").fit(X[is_training], y[is_training])
        errors = np.append(model.mean_coef_ - 1, model.mean_intercept_)
        limits = 1.96 * np.append(model.mean_coef_stderr_, model.mean_intercept_stderr_)
        covered_terms.append(abs(errors) < limits)
        mean, std = model.predict(X[600:], return_std=True)
        covered_rows.append(abs(y[600:] - mean) < 1.96 * std)
    assert 0.9 < np.mean(covered_terms) < 0.99
    assert 0.935 < np.mean(covered_rows) < 0.965


TARGETS = {
    "rare binary": lambda rng, means: rng.random(len(means)) < 0.02 * means,
    "binary": lambda rng, means: rng.random(len(means)) < 0.12 * means,
    "count": lambda rng, means: rng.poisson(means),
    "skewed": lambda rng, means: means * rng.lognormal(size=len(means)),
    "zero-inflated": lambda rng, means: rng.exponential(means) * (rng.random(len(means)) < 0.1),
}


@pytest.mark.parametrize("kind", TARGETS)
def test_predictions_keep_the_mean_of_any_target_despite_a_gross_error(kind):
    table, signal, _, _ = draw(1500)
    y = TARGETS[kind](np.random.default_rng(1), np.exp((signal - 50) / 8)).astype(float)
    model = MultiTaskRegressor("school").fit(table, np.append(1e6, y[1:]))
    assert model.predict(table).mean() == pytest.approx(y.mean(), rel=0.02)


CONTAMINATIONS = {
    "one moderate error": lambda rng, table, y: (table, y + 8 * (np.arange(len(y)) == 0)),
    "a sentinel": lambda rng, table, y: (table, np.where(rng.random(len(y)) < 0.05, 9999, y)),
    "heavy tails": lambda rng, table, y: (
        table,
        y + (rng.random(len(y)) < 0.05) * rng.normal(0, 30, len(y)),
    ),
    "a false feature": lambda rng, table, y: (table.assign(a=np.append(1e9, table.a[1:])), y),
}


@pytest.mark.parametrize("task_count", [30, 300])
@pytest.mark.parametrize("kind", CONTAMINATIONS)
def test_gross_errors_do_little_harm(kind, task_count):
    table, y, _, _ = draw(1500, task_count)
    expected = draw(1500, task_count, noise=0)[1]
    errors = [
        np.mean(abs(MultiTaskRegressor("school").fit(*data).predict(table) - expected))
        for data in ((table, y), CONTAMINATIONS[kind](np.random.default_rng(1), table, y))
    ]
    assert errors[1] < 1.25 * errors[0]


def test_an_unusual_task_and_a_rare_large_effect_are_no_outliers():
    table, y, _, _ = draw(1500)
    table["rare"] = np.arange(1500) % 40 == 0
    y = y + 500 * table.rare + 200 * (table.school == "s007")
    assert abs(MultiTaskRegressor("school").fit(table, y).predict(table) - y).max() < 1.5


@pytest.mark.parametrize("site_count", [3, 20, 400])
def test_honest_sites_that_share_tasks_change_nothing(site_count):
    table, y, _, _ = draw(1200, 200)
    sites = np.random.default_rng(1).integers(site_count, size=1200)
    model = MultiTaskRegressor("school", node="site").fit(table.assign(site=sites), y)
    assert model.suspects_ == []
    np.testing.assert_allclose(model.coef_, MultiTaskRegressor("school").fit(table, y).coef_)


CORRUPTIONS = {
    "shifted target": lambda rng, table, y: (table, y + 1000),
    "negated target": lambda rng, table, y: (table, 100 - y),
    "inflated noise": lambda rng, table, y: (table, y + rng.normal(0, 2, len(y))),
    "shuffled feature": lambda rng, table, y: (table.assign(b=rng.permutation(table.b)), y),
    "inflated feature": lambda rng, table, y: (table.assign(a=1e6 * table.a), y),
    "high leverage": lambda rng, table, y: (table.assign(c=100 * table.c), y),
}


@pytest.mark.parametrize("is_nested", [True, False])
@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_three_corrupt_sites_of_ten_are_named_and_have_no_influence(kind, is_nested):
    table, y, _, _ = draw()
    table["site"] = (table.school.str[1:].astype(int) if is_nested else np.arange(len(y))) % 10
    is_honest = (table.site >= 3).to_numpy()
    honest_table = table[is_honest]
    false_table, false_y = CORRUPTIONS[kind](
        np.random.default_rng(1), table[~is_honest], y[~is_honest]
    )
    model = MultiTaskRegressor("school", node="site")
    expected = model.fit(honest_table, y[is_honest]).predict(honest_table)
    model.fit(pd.concat([honest_table, false_table]), np.append(y[is_honest], false_y))
    assert model.suspects_ == [0, 1, 2]
    np.testing.assert_allclose(model.predict(honest_table), expected, atol=0.01)


def test_a_suspect_still_decides_the_tasks_that_only_it_holds():
    table, y, _, _ = draw()
    table["site"] = table.school.str[1:].astype(int) % 5
    y = y + 100 * (table.site == 0)
    model = MultiTaskRegressor("school", node="site").fit(table, y)
    assert model.suspects_ == [0]
    assert model.mean_intercept_ == pytest.approx(50, abs=1)
    assert (model.predict(table) - y)[table.site == 0].std() < 0.31


def test_small_sites_with_gross_data_are_named():
    table, y, _, _ = draw(120, 15)
    table["site"] = np.arange(len(y)) % 10
    model = MultiTaskRegressor("school", node="site").fit(table, y + 1000 * (table.site < 3))
    assert model.suspects_ == [0, 1, 2]


def test_a_corrupt_site_with_most_of_the_rows_is_outvoted():
    table, y, _, _ = draw()
    table["site"] = np.maximum(np.arange(len(y)) % 20 - 15, 0)
    model = MultiTaskRegressor("school", node="site").fit(table, y + 3 * (table.site == 0))
    assert model.suspects_ == [0]

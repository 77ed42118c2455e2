import pickle
import warnings
from functools import cache

import numpy as np
import pytest
from oracles import error

import fastlrmr as lr

ATTACKED = [1, 4, 7]
GROSS = ["reverse_gradient", "ones", "alternating", "orthogonal", "gaussian", "zero", "nan", "inf"]

SURVEY_KINDS = ["scale", "gain", "features", "dispersion", "gram_product"]
MOMENT_KINDS = ["probe", "spread", "gram", "score", "loss", "noise", "dof", "penalty", "leverage"]


@cache
def problem(condition=1, noise=0.0):
    return lr.make_problem(n=100, q=120, rank=3, m=160, condition=condition, noise=noise, seed=5)


def attacked(p, attack, attackers=ATTACKED, redraw=False, **options):
    adversary = lr.Adversary(attack, attackers, redraw=redraw)
    return lr.recover(p.A, p.Y, len(p.B), nodes=10, adversary=adversary, **options)


@pytest.mark.parametrize(
    ("condition", "options"), [(1, {}), (10, {}), (10, {"redraw": True}), (3, {"split": "columns"})]
)
@pytest.mark.parametrize("attack", lr.attacks.ATTACKS)
def test_every_attack_ends_in_the_right_answer(attack, condition, options):
    result = attacked(problem(condition), attack, **options)
    assert result.status is lr.Status.EXACT
    assert problem(condition).error(result.X) < 1e-8
    assert result.passes <= 60
    if not options:
        assert set(result.suspects) <= set(ATTACKED)
        assert result.suspects == ATTACKED or attack not in GROSS


@pytest.mark.parametrize("condition", [1, 10])
@pytest.mark.parametrize("attack", lr.attacks.ATTACKS)
def test_with_noise_the_error_stays_near_that_of_the_honest_rows(attack, condition):
    p = problem(condition, 0.05)
    honest = ~np.isin(np.arange(160) // 16, ATTACKED)
    best = p.error(lr.recover(p.A[:, honest], p.Y[honest], 3).X)
    result = attacked(p, attack)
    assert result.status is lr.Status.NOISE_FLOOR
    assert p.error(result.X) <= (1.25 if attack in GROSS else 2) * best


@pytest.mark.parametrize("poison", ["another X", "noise", "huge", "nearly X"])
def test_poisoned_data(poison):
    p, other = problem(), lr.make_problem(n=100, q=120, rank=3, m=1, seed=9).X
    Y, rng = p.Y.copy(), np.random.default_rng(0)
    Y[:48] = {
        "another X": np.einsum("kmn,nk->mk", p.A[:, :48], other),
        "noise": rng.standard_normal((48, 120)),
        "huge": 1e300 * Y[:48],
        "nearly X": np.einsum("kmn,nk->mk", p.A[:, :48], p.X + 1e-5 * other),
    }[poison]
    result = lr.recover(p.A, Y, nodes=10)
    assert p.error(result.X) < 1e-8
    assert result.suspects == [0, 1, 2]


@pytest.mark.parametrize("attackers", [3, 4])
@pytest.mark.parametrize("rows", [6, 7])
@pytest.mark.parametrize("attack", ["cancel", "false_floor", "zero"])
def test_on_scarce_exact_data_a_wrong_answer_is_never_called_converged(attack, rows, attackers):
    p = lr.make_problem(n=80, q=80, rank=4, m=10 * rows, condition=3, seed=rows)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lr.ConvergenceWarning)
        result = attacked(p, attack, range(attackers), max_iter=200)
    assert p.error(result.X) < 1e-7 or not result.converged
    assert result.converged or attackers > 3  # beyond 30%, a stall is allowed


def test_a_fit_that_the_honest_nodes_cannot_vouch_for_is_unconfirmed():
    p = lr.make_problem(n=40, q=40, rank=2, m=27)  # each of 9 nodes has half of what fixes U
    with pytest.warns(lr.ConvergenceWarning, match="too few measurements"):
        result = lr.recover(
            p.A, p.Y, 2, nodes=9, init=p.U, adversary=lr.Adversary("ones", range(4))
        )
    assert result.status is lr.Status.UNCONFIRMED


@pytest.mark.parametrize("seed", range(120, 136))
def test_a_node_that_is_right_in_half_of_the_columns_spoils_none(seed):
    """At rank 1, the factor that `alie` sends fits every positive b."""
    problem = lr.make_problem(20, 20, 1, 40, seed=seed)
    adversary = lr.Adversary("alie", nodes=[0])
    assert problem.error(lr.recover(problem.A, problem.Y, nodes=5, adversary=adversary).X) < 1e-8


def test_eight_rows_a_node_are_enough():
    p = lr.make_problem(n=200, q=200, rank=4, m=80, seed=3)
    assert p.error(attacked(p, "reverse_gradient").X) < 1e-8


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e308, -1e308, 1e50, 1e-300])
@pytest.mark.parametrize(
    "aggregator",
    [
        None,
        "geometric_median",
        "krum",
        "coordinate_median",
        "trimmed_mean",
        lambda x: np.median(x, 0),
    ],
)
def test_robust_aggregators_survive_extreme_numbers(aggregator, value):
    result = attacked(problem(), lr.attacks.Constant(value), aggregator=aggregator)
    assert problem().error(result.X) < 1e-8


@pytest.mark.parametrize("seed", [13, 14, 22, 27])
def test_krum_goes_on_after_it_picks_a_zero_in_a_whole_round(seed):
    p = lr.make_problem(n=100, q=120, rank=3, m=160, condition=1, seed=seed)
    assert p.error(attacked(p, "zero", aggregator="krum").X) < 1e-8


@pytest.mark.parametrize("lie", [np.nan, 1e308, np.zeros((2, 2, 2, 2)), "text", None])
def test_unusable_answers_are_dropped_and_recorded_even_before_a_plain_mean(lie):
    result = attacked(problem(), lambda view: lie, aggregator="mean")
    assert problem().error(result.X) < 1e-8
    assert {record.dropped for record in result.history} == {tuple(ATTACKED)}
    assert not result.history[0].weights[ATTACKED].any()


@pytest.mark.parametrize("factor", [0.0, 1e-30, 1e30])
@pytest.mark.parametrize(
    "kind",
    [*SURVEY_KINDS, *MOMENT_KINDS, "row_counts"],
)
def test_no_side_number_steers_the_solve(kind, factor):
    p = problem(10)
    result = attacked(p, lambda view: view.own * (factor if view.kind == kind else 1))
    assert p.error(result.X) < 1e-8
    assert result.passes < 1.5 * lr.recover(p.A, p.Y, 3, nodes=10).passes


def test_without_a_usable_majority_the_result_says_so():
    with pytest.warns(lr.ConvergenceWarning, match="unusable"):
        result = attacked(problem(), "nan", range(5))
    assert result.status is lr.Status.TOO_FEW_NODES
    assert result.suspects == [0, 1, 2, 3, 4]


def test_the_node_with_most_of_the_rows_may_lie():
    p, adversary = problem(), lr.Adversary("cancel", [0])
    assert p.error(lr.recover(p.A, p.Y, 3, nodes=[100, 20, 20, 20], adversary=adversary).X) < 1e-8


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("seed", range(8))
def test_no_honest_node_is_suspected(seed, split):
    p = lr.make_problem(n=60, q=90, rank=3, m=90, noise=0.05 * (seed % 2), seed=seed)
    assert lr.recover(p.A, p.Y, 3, nodes=[8, 12, 20, 10, 40], split=split).suspects == []


def test_the_adversary_is_called_for_every_array_and_can_spare_the_start():
    def kinds(**options):
        seen = set()

        def listen(view):
            assert view.own.shape[1:] == view.honest.shape[1:]
            seen.add((view.kind, view.round > 0))
            return view.own

        lr.recover(
            problem().A, problem().Y, 3, nodes=4, adversary=lr.Adversary(listen, [2], **options)
        )
        return seen

    later = {(kind, True) for kind in ["gradient", *MOMENT_KINDS, "factors", "row_counts"]}
    assert kinds(spare_start=True) <= later <= kinds(spare_start=True) | {("probe", True)}
    assert kinds() >= kinds(spare_start=True) | {(kind, False) for kind in SURVEY_KINDS}


def test_redrawn_attackers_change_from_round_to_round():
    dropped = [record.dropped for record in attacked(problem(), "nan", redraw=True).history]
    assert {len(nodes) for nodes in dropped} == {3}
    assert len(set(dropped)) > 5


def view_of(honest):
    return lr.attacks.View(
        honest, honest[:2] + 1, "gradient", 1, None, np.random.default_rng(0), None
    )


def test_published_attacks_send_what_they_are_defined_to():
    honest = np.random.default_rng(0).standard_normal((5, 6, 2))
    mu, sigma = honest.mean(0), honest.std(0, ddof=1)
    everyone = np.vstack([honest, honest[:2] + 1])

    def sent(name):
        return lr.attacks.ATTACKS[name](view_of(honest))

    assert error(sent("reverse_gradient"), -10 * everyone.mean(0)) < 1e-14
    assert error(sent("alie"), mu + 1.5 * sigma) < 1e-14
    assert error(sent("sign_flip"), -mu) < 1e-14
    assert abs(np.vdot(sent("orthogonal"), mu)) < 1e-12
    assert sent("alternating")[:2].tolist() == [[1000, -1000], [-1000, 1000]]
    diameter = max(np.linalg.norm(a - b) for a in honest for b in honest)
    assert max(np.linalg.norm(sent("min_max") - a) for a in honest) == pytest.approx(diameter)


def test_mimic_goes_on_when_few_honest_nodes_answer():
    result = attacked(problem(), lr.attacks.Mimic(target=6), participation=0.8)
    assert problem().error(result.X) < 1e-8


@pytest.mark.parametrize(("attack", "name"), [("Adaptive", "tries"), ("Seesaw", "period")])
def test_a_count_that_cannot_work_is_refused_at_once(attack, name):
    with pytest.raises(ValueError, match=f"{name} must be an integer of at least"):
        getattr(lr.attacks, attack)(0)


def test_adversaries_pickle():
    for attack in ["alie", *lr.attacks.ATTACKS.values()]:
        adversary = lr.Adversary(attack, [1, 0], redraw=True)
        assert repr(pickle.loads(pickle.dumps(adversary))) == repr(adversary)


@pytest.mark.parametrize(
    ("attack", "nodes", "message"),
    [
        ("gossip", [0], "one of reverse_gradient"),
        (["alie"], [0], "one of reverse_gradient"),
        (lr.attacks.Mimic, [0], r"is a class; pass an object, such as Mimic\(\)"),
        ("alie", 2, "list distinct node indices"),
        ("alie", [1, 1], "distinct"),
        ("alie", [-1], "indices"),
        ("alie", [10], "only 10 node"),
        ("alie", range(10), "one honest node"),
    ],
)
def test_a_bad_adversary_is_refused(attack, nodes, message):
    with pytest.raises(ValueError, match=message):
        attacked(problem(), attack, nodes)


@pytest.mark.parametrize("attack", ["cancel", "false_floor"])
def test_liars_cannot_hide_a_weak_direction_from_the_rank_search(attack):
    for seed in range(25):
        p = lr.make_problem(40, 40, 2, 48, condition=10, seed=seed)
        assert p.error(lr.recover(p.A, p.Y, nodes=4, adversary=lr.Adversary(attack, [0])).X) < 1e-8


def test_no_honest_node_is_framed_by_a_copy_or_by_few_dimensions():
    for seed in range(10):
        p = lr.make_problem(8, 100, 4, 40, seed=seed)
        assert lr.recover(p.A, p.Y, 4, nodes=10, split="columns").suspects == []
        assert lr.recover(p.A, p.Y, 4, nodes=3, adversary=lr.Adversary("mimic", [0])).suspects == []


@pytest.mark.parametrize("attack", ["alie", "min_max"])
@pytest.mark.parametrize("seed", range(3))
def test_one_of_three_nodes_cannot_hold_the_shared_coefficients(attack, seed):
    p = lr.make_problem(100, 120, 2, 60, seed=seed)
    result = lr.recover(p.A, p.Y, 2, nodes=3, adversary=lr.Adversary(attack, [0]))
    assert p.error(result.X) < 1e-8
    assert result.passes < 40
